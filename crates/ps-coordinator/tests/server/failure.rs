//! Every wait ends, whatever goes wrong.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};
use ps_coordinator::advanced::{
    Backend, BackendError, Changes, CpuBackend, RecordBatch, Sink, Table, TableEdit, TableStep,
    ValidatedRead, ValidatedScan,
};
use ps_coordinator::*;
use ps_worker::Client;

/// A CPU backend that runs `before_step` first.
struct Rigged<F>(CpuBackend, F);

impl<F: FnMut() -> Result<(), BackendError> + Send> Backend for Rigged<F> {
    fn create(&mut self, table: &Arc<Table>, initial: Option<&Tensor>) -> Result<(), BackendError> {
        self.0.create(table, initial)
    }
    fn step(&mut self, step: &TableStep, fetches: &[&ValidatedRead]) -> Result<(), BackendError> {
        self.1()?;
        self.0.step(step, fetches)
    }
    fn finish(&mut self, fetches: &[&ValidatedRead]) -> Result<(), BackendError> {
        self.0.finish(fetches)
    }
    fn take_changes(&mut self, table: &Table) -> Result<Changes, BackendError> {
        self.0.take_changes(table)
    }
    fn save(&mut self, table: &Table, sink: &mut dyn Sink) -> Result<(), BackendError> {
        self.0.save(table, sink)
    }
    fn load(&mut self, table: &Table, piece: RecordBatch<'_>) -> Result<(), BackendError> {
        self.0.load(table, piece)
    }
    fn remove(&mut self, table: &Table) -> Result<(), BackendError> {
        self.0.remove(table)
    }
    fn keep(&mut self, table: &Table) -> Result<(), BackendError> {
        self.0.keep(table)
    }
    fn edit(&mut self, edit: &TableEdit) -> Result<(), BackendError> {
        self.0.edit(edit)
    }
    fn list(&mut self, listing: &ValidatedScan) -> Result<(), BackendError> {
        self.0.list(listing)
    }
}

fn rigged(
    builder: ServerBuilder,
    before_step: impl FnMut() -> Result<(), BackendError> + Clone + Send + 'static,
) -> Arc<ParameterServer> {
    let backend = |shard| {
        Ok(Box::new(Rigged(CpuBackend::new(shard, SimdLevel::best(), 0), before_step.clone())) as _)
    };
    Arc::new(builder.start_on(backend).unwrap())
}

fn join(server: &Arc<ParameterServer>, name: &str, timeout: Duration) -> Client {
    let client = Client::builder(server.clone()).timeout(timeout).join(name).unwrap();
    client.create(TableSpec::dense("w", vec![0.0_f32], Sgd::new(1.0))).unwrap();
    client
}

fn push(client: &Client) -> ps_worker::Ticket<Pushed> {
    // An earlier push's answer may move the client's step on at any moment.
    let update = client.update("w", vec![1.0_f32], Version::new(0));
    client.start_push(Push::new(update.step, [update]))
}

const LONG: Duration = Duration::from_mins(10);
const SHORT: Duration = Duration::from_millis(20);

#[test]
fn a_shard_that_fails_or_panics_stops_the_server_and_tells_every_waiter() {
    let faults: [fn() -> Result<(), BackendError>; 2] =
        [|| Err("lost the device".into()), || panic!("lost the device")];
    for fault in faults {
        let server =
            rigged(ParameterServer::builder().shards(2).consistency(Consistency::sync(1)), fault);
        let client = join(&server, "a", LONG);
        let held = client.start_pull(Pull::new([Read::dense("w")]).step(Step(5)));
        for error in [
            push(&client).wait().unwrap_err(),
            held.wait().unwrap_err(),
            client.pull("w").unwrap_err(),
        ] {
            assert!(
                matches!(&error, Error::Stopped { cause } if cause.contains("shard 0") && cause.contains("lost the device"))
            );
        }
    }
}

#[test]
fn a_slow_server_pushes_back_and_still_reports() {
    let (open, gate): (_, Receiver<()>) = bounded(0);
    let builder = ParameterServer::builder().limits(Limits::default().queue_requests(2));
    let server = rigged(builder, move || gate.recv().or(Ok(())));
    let client = join(&server, "a", SHORT);
    let admitted = [push(&client), push(&client)];
    assert!(matches!(push(&client).wait(), Err(Error::Busy { .. })));
    assert_eq!(client.stats().unwrap().gradients_applied, 2);

    drop(open);
    assert!(
        admitted.into_iter().all(|ticket| ticket.wait().is_ok()),
        "admitted work outlasts its timeout"
    );
    assert_eq!(client.pull("w").unwrap().values, Tensor::from(vec![-2.0_f32]));
}

#[test]
fn a_held_push_ends_at_its_deadline_or_at_shutdown() {
    let server =
        Arc::new(ParameterServer::builder().consistency(Consistency::sync(2)).start().unwrap());
    let (hasty, patient) = (join(&server, "hasty", SHORT), join(&server, "patient", LONG));
    assert!(
        push(&hasty)
            .wait()
            .unwrap_err()
            .to_string()
            .contains(r#"waited 0.02 s for worker "patient""#)
    );

    let held = push(&patient);
    server.shutdown();
    assert!(matches!(held.wait(), Err(Error::Stopped { .. })));
}

#[test]
fn a_dropped_client_leaves_at_once() {
    let server =
        Arc::new(ParameterServer::builder().consistency(Consistency::sync(2)).start().unwrap());
    let (stays, goes) = (join(&server, "stays", LONG), join(&server, "goes", LONG));
    let held = push(&stays);
    drop(goes);
    assert_eq!(held.wait().unwrap().next_step, Step(1));
}

#[test]
fn a_reply_that_panics_harms_nobody() {
    let server = ParameterServer::builder().start().unwrap();
    let call = Call::new(Caller::guest("careless"), Request::Stats, LONG);
    server.submit(call, Box::new(|_| panic!("a bug in the caller")));
    server.stats().unwrap();
}

#[test]
fn impossible_settings_are_refused() {
    let builder = ParameterServer::builder;
    for builder in [
        builder().shards(0),
        builder().shards(65),
        builder().consistency(Consistency::sync(0)),
        builder().limits(Limits::default().queue_requests(0)),
    ] {
        assert!(matches!(builder.start(), Err(Error::Invalid { .. })));
    }
}

#[test]
fn a_reply_may_make_the_next_request() {
    let (server, (done, answer)) =
        (Arc::new(ParameterServer::builder().start().unwrap()), bounded(1));
    let call = || Call::new(Caller::guest("chain"), Request::Stats, LONG);
    for _ in 0..100 {
        let (same, done) = (server.clone(), done.clone());
        let next = move |_| same.submit(call(), Box::new(move |result| drop(done.send(result))));
        server.submit(call(), Box::new(next));
        answer.recv_timeout(LONG).unwrap().unwrap();
    }
}

#[test]
fn requests_keep_their_order_whichever_thread_sequences_them() {
    let server = Arc::new(ParameterServer::builder().start().unwrap());
    std::thread::scope(|scope| {
        for name in ["a", "b", "c", "d"] {
            let client = join(&server, name, LONG);
            scope.spawn(move || {
                for _ in 0..100 {
                    let tickets = [(); 8].map(|()| push(&client));
                    assert!(
                        tickets
                            .map(|ticket| ticket.wait().unwrap().versions[0].count())
                            .is_sorted()
                    );
                }
            });
        }
    });
}
