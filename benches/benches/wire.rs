//! Pushes and pulls with the server in another process, over TCP on loopback and through shared memory.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use criterion::{BenchmarkId, Criterion, Throughput};
use ps_benches::{is_full_size, noise};
use ps_coordinator::{Consistency, ParameterServer, Push, Sgd, TableSpec, Tensor, Version};
use ps_net::{Remote, Service};
use ps_worker::Client;

/// Tells this program to be a server: async for 0, and otherwise sync for so many workers.
const SERVER: &str = "PARAMSERVE_BENCH_SERVER";

/// It ends when its standard input is closed.
struct Server(Child, String);

impl Server {
    fn start(workers: usize) -> Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .env(SERVER, workers.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let address = BufReader::new(child.stdout.take().context("no pipe")?)
            .lines()
            .next()
            .context("the server has ended")??;
        Ok(Self(child, address))
    }

    fn join(&self, name: usize, shares_memory: bool) -> Result<Client> {
        let remote = Remote::builder(&self.1).shared_memory(shares_memory).connect()?;
        ensure!(remote.uses_shared_memory() == shares_memory, "the server has not shared memory");
        Ok(Client::join(remote, name)?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

fn serve(workers: usize) -> Result<()> {
    let consistency = if workers == 0 { Consistency::Async } else { Consistency::sync(workers) };
    let service = Service::builder(ParameterServer::builder().consistency(consistency).start()?)
        .listen("127.0.0.1:0")?;
    println!("{}", service.address());
    Ok(io::read_to_string(io::stdin()).map(drop)?)
}

fn push_pull(criterion: &mut Criterion, shares_memory: bool) -> Result<()> {
    let name = if shares_memory { "wire/push_pull/shared memory" } else { "wire/push_pull/tcp" };
    let (server, mut group) = (Server::start(0)?, criterion.benchmark_group(name));
    let client = server.join(0, shares_memory)?;
    for power in [8, 20, 24] {
        let gradient = Tensor::from(noise(1, 1 << power));
        client.create(TableSpec::dense(power, gradient.clone(), Sgd::default()))?;
        let mut weights = client.pull(power).ok();
        group.throughput(Throughput::Bytes(8 << power)).bench_function(
            format!("2^{power}"),
            |bencher| {
                bencher.iter(|| {
                    weights = client
                        .push_pull(
                            power,
                            gradient.clone(),
                            weights.take().expect("the last push was applied"),
                        )
                        .ok()
                });
            },
        );
        ensure!(weights.is_some());
    }
    Ok(())
}

/// Each worker has a connection of its own, and pushes 256 values.
fn sync_step(criterion: &mut Criterion) -> Result<()> {
    let (mut group, gradient) =
        (criterion.benchmark_group("wire/sync_step"), Tensor::from(noise(1, 256)));
    for workers in [4, 16, 64, 256].into_iter().take(if is_full_size() { 4 } else { 2 }) {
        let server = Server::start(workers)?;
        let clients =
            (0..workers).map(|name| server.join(name, false)).collect::<Result<Vec<_>>>()?;
        clients[0].create(TableSpec::dense("w", gradient.clone(), Sgd::default()))?;
        let push = |client: &Client| {
            client.start_push(Push::new(
                client.step(),
                [client.update("w", gradient.clone(), Version::new(client.step().0))],
            ))
        };
        group.throughput(Throughput::Elements(workers as u64)).bench_function(
            BenchmarkId::from_parameter(workers),
            |bencher| {
                bencher.iter(|| {
                    assert!(
                        clients
                            .iter()
                            .map(push)
                            .collect::<Vec<_>>()
                            .into_iter()
                            .all(|ticket| ticket.wait().is_ok())
                    )
                });
            },
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    if let Ok(workers) = env::var(SERVER) {
        return serve(workers.parse()?);
    }
    let mut criterion = ps_benches::criterion();
    push_pull(&mut criterion, false)?;
    if cfg!(target_os = "linux") {
        push_pull(&mut criterion, true)?;
    }
    sync_step(&mut criterion)?;
    criterion.final_summary();
    Ok(())
}
