//! Workers that are slow, go silent or die. Whatever happens, each batch is applied exactly once.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use ps_coordinator::{ParameterServer, ServerBuilder};
use ps_worker::*;

const LEASE: Duration = Duration::from_millis(200);
const SAMPLES: u64 = 24;
const EPOCHS: u64 = 2;

/// Raises the row of each sample that it sees by 1, after calling its closure.
struct Tally(Box<dyn FnMut() + Send>);

impl Model for Tally {
    type Sample = u64;
    type Error = Error;

    fn tables(&self) -> Vec<TableSpec> {
        vec![TableSpec::rows("tally", 1, RowInit::Zeros, Sgd::new(1.0))]
    }

    fn rows(&mut self, batch: &Batch<u64>, _: &TableName) -> Result<Vec<u64>> {
        Ok(batch.samples().copied().collect())
    }

    fn gradients(&mut self, _: &Batch<u64>, tables: &mut [TableView]) -> Result<f64> {
        self.0();
        tables[0].weights_and_gradient::<f32>()?.1.fill(-1.0);
        Ok(0.0)
    }
}

/// A connection that loses every call while it is cut, and lists the tasks of the applied pushes.
#[derive(Clone)]
struct Wire {
    server: Arc<ParameterServer>,
    is_cut: Arc<AtomicBool>,
    applied: Arc<Mutex<Vec<Task>>>,
}

impl Wire {
    fn new(server: &Arc<ParameterServer>) -> Self {
        Self { server: server.clone(), is_cut: Arc::default(), applied: Arc::default() }
    }

    /// One that adds to the same list, and is not cut with this one.
    fn branch(&self) -> Self {
        Self { is_cut: Arc::default(), ..self.clone() }
    }
}

impl Connection for Wire {
    fn submit(&self, call: Call, reply: Reply) {
        if self.is_cut.load(SeqCst) {
            return reply(Err(Error::unknown("the wire is cut")));
        }
        let task = if let Request::Push(push) = &call.request { push.task } else { None };
        let applied = self.applied.clone();
        let reply = move |answer: Result<Response>| {
            applied.lock().unwrap().extend(task.filter(|_| answer.is_ok()));
            reply(answer);
        };
        self.server.submit(call, Box::new(reply));
    }
}

fn modes() -> [ServerBuilder; 5] {
    let builder = ParameterServer::builder().lease(LEASE);
    let mode = |consistency| builder.clone().consistency(consistency);
    [
        mode(Consistency::Async),
        mode(Consistency::Async).max_staleness(0),
        mode(Consistency::Bounded(1)),
        mode(Consistency::sync(3)),
        mode(Consistency::quorum(3, 2, Duration::ZERO)),
    ]
}

fn spawn(
    name: &str,
    job: bool,
    server: impl Connection + 'static,
    compute: impl FnMut() + Send + 'static,
) -> WorkerHandle {
    let mut config = WorkerConfig::new(name).batch_size(1).epochs(EPOCHS);
    config.job = job.then(|| "tally".into());
    Worker::with_model(config, server, (0..SAMPLES).collect::<Vec<_>>(), Tally(Box::new(compute)))
        .spawn()
}

fn presence(server: &ParameterServer, name: &str) -> Option<Presence> {
    server
        .stats()
        .unwrap()
        .workers
        .iter()
        .find(|worker| worker.worker.as_str() == name)
        .map(|worker| worker.presence)
}

fn wait_until(condition: impl Fn() -> bool) {
    let happened = (0..60_000).any(|_| {
        thread::sleep(Duration::from_millis(1));
        condition()
    });
    assert!(happened);
}

/// Every row has had its share of each of `passes` passes, and no further push was applied.
fn assert_applied_once(server: &Arc<ParameterServer>, passes: u64) {
    let stats = server.stats().unwrap();
    assert_eq!(stats.gradients_applied, passes * SAMPLES);
    let rows = Client::reader(server.clone())
        .unwrap()
        .pull_rows("tally", (0..SAMPLES).collect::<Vec<_>>())
        .unwrap();
    // A sync step gives each of its up to three pushes a share.
    let expected =
        passes as f32 / if stats.consistency.is_sync() { 3.001 } else { 1.0 }..=passes as f32;
    assert!(
        rows.values.as_slice::<f32>().unwrap().iter().all(|row| expected.contains(row)),
        "{:?}",
        stats.consistency
    );
}

#[test]
fn the_others_finish_the_job_of_a_worker_that_dies_mid_step() {
    for builder in modes() {
        let server = Arc::new(builder.start().unwrap());
        let wire = Wire::new(&server);
        // All three are inside their first step when one dies.
        let barrier = Arc::new(Barrier::new(3));
        let meet = || {
            let mut barrier = Some(barrier.clone());
            move || _ = barrier.take().map(|barrier| barrier.wait())
        };
        let survivors = ["a", "b"].map(|name| spawn(name, true, wire.branch(), meet()));
        let (is_cut, mut meet) = (wire.is_cut.clone(), meet());
        let dead = spawn("dead", true, wire.clone(), move || {
            meet();
            is_cut.store(true, SeqCst);
        });
        assert!(matches!(dead.join(), Err(WorkerError::Server(Error::Unknown { .. }))));

        for survivor in survivors {
            survivor.join().unwrap();
        }
        let mut applied = wire.applied.lock().unwrap().clone();
        applied.sort_unstable();
        let every_task =
            (0..EPOCHS).flat_map(|stage| (0..SAMPLES).map(move |index| Task { stage, index }));
        assert!(applied.into_iter().eq(every_task));
        assert_applied_once(&server, EPOCHS);
    }
}

#[test]
fn an_evicted_worker_does_not_start_its_finished_job_again() {
    let server = Arc::new(ParameterServer::builder().lease(LEASE).start().unwrap());
    let wire = Wire::new(&server);
    let (is_cut, (entered, entry), (release, gate)) =
        (wire.is_cut.clone(), mpsc::channel(), mpsc::channel::<()>());
    let frozen = spawn("frozen", true, wire, move || {
        is_cut.store(true, SeqCst);
        let _ = (entered.send(()), gate.recv());
        is_cut.store(false, SeqCst);
    });
    entry.recv().unwrap();
    spawn("a", true, server.clone(), || {}).join().unwrap();
    let next = Client::join(server.clone(), "next").unwrap();
    next.start_job(JobSpec::new("another job", 1, [])).unwrap();

    drop(release);
    assert!(frozen.join().unwrap().steps.is_empty());
    assert_applied_once(&server, EPOCHS);
}

#[test]
fn a_worker_that_is_evicted_joins_again_and_loses_no_batch() {
    for (builder, job) in
        modes().into_iter().flat_map(|builder| [(builder.clone(), true), (builder, false)])
    {
        let server = Arc::new(builder.start().unwrap());
        let wire = Wire::new(&server);
        let (outage, (began, beginning)) = (wire.clone(), mpsc::channel());
        let mut began = Some(began);
        let frozen = spawn("frozen", job, wire, move || {
            if let Some(began) = began.take() {
                outage.is_cut.store(true, SeqCst);
                began.send(()).unwrap();
                wait_until(|| presence(&outage.server, "frozen") == Some(Presence::Evicted));
                outage.is_cut.store(false, SeqCst);
            }
        });
        beginning.recv().unwrap();
        for worker in ["a", "b"].map(|name| spawn(name, job, server.clone(), || {})) {
            worker.join().unwrap();
        }
        assert!(frozen.join().unwrap().rejoins >= 1);
        assert_applied_once(&server, if job { EPOCHS } else { 3 * EPOCHS });
    }
}

#[test]
fn heartbeats_go_on_while_a_worker_computes() {
    let server =
        Arc::new(ParameterServer::builder().lease(Duration::from_secs(2)).start().unwrap());
    let observed = server.clone();
    let mut is_first = true;
    let slow = spawn("slow", false, server, move || {
        if std::mem::take(&mut is_first) {
            // It computes for as long as it takes to evict one who joined later and has no heartbeat.
            let call = Call::new(
                Caller::member("silent", ClientId(1)),
                Request::Join { next_sequence: 0 },
                LEASE,
            );
            observed.submit(call, Box::new(drop));
            wait_until(|| presence(&observed, "silent") == Some(Presence::Evicted));
        }
    });
    assert_eq!(slow.join().unwrap().rejoins, 0);
}

#[test]
fn a_worker_that_has_been_replaced_does_not_take_the_job_with_it() {
    let server = Arc::new(ParameterServer::builder().start().unwrap());
    let ((entered, entry), (release, gate)) = (mpsc::channel(), mpsc::channel::<()>());
    let old = spawn("a", true, server.clone(), move || {
        let _ = (entered.send(()), gate.recv());
    });
    entry.recv().unwrap();
    let successor = Client::join(server.clone(), "a").unwrap();
    drop(release);
    assert!(matches!(old.join(), Err(WorkerError::Server(Error::Replaced { .. }))));
    drop(successor);
    spawn("a", true, server.clone(), || {}).join().unwrap();
    assert_applied_once(&server, EPOCHS);
}
