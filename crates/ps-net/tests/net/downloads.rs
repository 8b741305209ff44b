//! What nodes in rounds download, and the memory that their answers take.

use std::io::{Read as _, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use ps_coordinator::{AveragingStrategy, ParameterServer, Rounds};
use ps_net::*;
use ps_worker::Client;

use crate::{front, listen};

const LEN: usize = 1 << 18;

fn noise(case: u64, scale: f32) -> Vec<f32> {
    let value = |index| scale * (seed::derive(case, index) as f32 / u64::MAX as f32 - 0.5);
    (0..LEN as u64).map(value).collect()
}

/// A connection to `address`, and the count of the bytes that it has received.
fn counted(address: &str) -> (Remote, Arc<AtomicUsize>) {
    let (listener, count) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicUsize>::default());
    let (own, received) = (listener.local_addr().unwrap(), count.clone());
    let mut server = TcpStream::connect(address).unwrap();
    thread::spawn(move || {
        let mut client = listener.accept().unwrap().0;
        let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
        thread::spawn(move || std::io::copy(&mut from, &mut to));
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = server.read(&mut buffer) {
            received.fetch_add(len, SeqCst);
            drop(client.write_all(&buffer[..len]));
        }
    });
    (Remote::builder(own.to_string()).shared_memory(false).connect().unwrap(), count)
}

#[test]
fn a_rounded_read_moves_only_the_change_and_gives_the_same_bits_by_every_route() {
    let (server, service) = front(ParameterServer::builder());
    let (_service, address) = listen(service);
    let local = Client::join(server.clone(), "local").unwrap();
    local.create(TableSpec::dense("big", noise(0, 1.0), Sgd::new(1.0))).unwrap();
    let (remote, received) = counted(&address);
    let reader = Client::reader(remote).unwrap();
    let read = |client: &Client| client.read(Read::dense("big").rounded()).unwrap();
    let bits_for_each_weight = || {
        received.store(0, SeqCst);
        assert_eq!(read(&reader), read(&local));
        8.0 * received.load(SeqCst) as f64 / LEN as f64
    };

    assert!(bits_for_each_weight() < 9.0);
    for case in 1..=10 {
        // The reader skips some versions.
        for _ in 0..=case % 2 {
            local.push("big", noise(case, 0.01), local.pull("big").unwrap().version).unwrap();
        }
        assert!(bits_for_each_weight() < 3.5);
    }
    assert!(bits_for_each_weight() < 0.05);

    // A new service has none of the weights that the client holds, as after a restart.
    let (first, first_address) = listen(Service::builder(server.clone()));
    let (_second, second_address) = listen(Service::builder(server));
    let remote = Arc::new(Remote::connect(first_address).unwrap());
    let moved = Client::reader(remote.clone()).unwrap();
    read(&moved);
    remote.redirect(second_address).unwrap();
    drop(first);
    local.push("big", noise(11, 0.01), local.pull("big").unwrap().version).unwrap();
    assert_eq!(read(&moved), read(&local));

    local.drop("big").unwrap();
    local.create(TableSpec::dense("big", vec![1.0_f64; 7], Sgd::new(1.0))).unwrap();
    assert_eq!(read(&reader), read(&local));
}

#[test]
fn a_round_needs_memory_for_each_update_and_for_one_answer() {
    const NODES: usize = 80;
    for strategy in [AveragingStrategy::Federated, AveragingStrategy::Median] {
        // Each update is 1 MiB, and requests may take 32 MiB beyond the limit.
        let mut limits = Limits::default();
        limits.memory_bytes = 80 << 20;
        let builder = ParameterServer::builder().limits(limits);
        let (server, service) = front(builder.consistency(Rounds::new(NODES, strategy)));
        server.create(TableSpec::dense("big", vec![0.0_f32; LEN], Sgd::new(1.0))).unwrap();
        let (_service, address) = listen(service);
        let connect = || Remote::builder(&address).shared_memory(false).connect().unwrap();
        let nodes: Vec<_> = (0..NODES).map(|node| Client::join(connect(), node).unwrap()).collect();
        let change = Tensor::from(vec![-1.0_f32; LEN]);
        let push = |node: &Client| {
            let update = node.update("big", change.clone(), Version::new(0));
            node.start_push(Push::new(Step(0), [update]).then_pull([Read::dense("big")]))
        };
        for ticket in nodes.iter().map(push).collect::<Vec<_>>() {
            let model = ticket.wait().unwrap().weights.remove(0).values;
            assert!(
                model.as_slice::<f32>().unwrap().iter().all(|value| (value - 1.0).abs() < 1e-5)
            );
        }
    }
}
