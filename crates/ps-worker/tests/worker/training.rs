//! Workers that train a small dense model.

use std::cell::Cell;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use ps_coordinator::ParameterServer;
use ps_worker::*;

/// `y = 3 x0 - 2 x1 + 0.5`
#[derive(Clone, Copy)]
struct Point {
    x: [f64; 2],
    y: f64,
}

fn points(range: std::ops::Range<u64>) -> Vec<Point> {
    let coordinate = |point, axis| (seed::derive(point, axis) % 200) as f64 / 100.0 - 1.0;
    range
        .map(|point| [0, 1].map(|axis| coordinate(point, axis)))
        .map(|x| Point { x, y: 3.0 * x[0] - 2.0 * x[1] + 0.5 })
        .collect()
}

#[derive(Debug, thiserror::Error)]
#[error("the line has snapped")]
struct Snapped;

/// Least squares. The `Cell` keeps it from being `Sync`.
struct Line {
    rate: f64,
    schedule: Option<Schedule>,
    calls: Cell<u32>,
    before_step: Box<dyn FnMut(u32) -> Result<(), Snapped> + Send>,
}

impl Line {
    fn with(before_step: impl FnMut(u32) -> Result<(), Snapped> + Send + 'static) -> Self {
        Self { rate: 0.1, schedule: None, calls: Cell::new(0), before_step: Box::new(before_step) }
    }
}

impl Model for Line {
    type Sample = Point;
    type Error = Snapped;

    fn tables(&self) -> Vec<TableSpec> {
        let table = |name, len| TableSpec::dense(name, vec![0.0_f64; len], Sgd::new(self.rate));
        vec![table("slope", 2), table("offset", 1), table("unused", 1)]
    }

    fn rates(&self, _: &TableName, step: Step) -> Rates {
        self.schedule.map_or(Rates::default(), |schedule| {
            Rates::default().learning_rate(schedule.rate(step))
        })
    }

    fn gradients(
        &mut self,
        batch: &Batch<Point>,
        tables: &mut [TableView],
    ) -> Result<f64, Snapped> {
        (self.before_step)(self.calls.replace(self.calls.get() + 1))?;
        let [slope, offset, _] = tables else { unreachable!() };
        let (slope, slope_gradient) = slope.weights_and_gradient::<f64>().unwrap();
        let (offset, offset_gradient) = offset.weights_and_gradient::<f64>().unwrap();
        let (mut loss, share) = (0.0, 1.0 / batch.len() as f64);
        for Point { x, y } in batch.samples() {
            let error = slope[0] * x[0] + slope[1] * x[1] + offset[0] - y;
            loss += share * error * error / 2.0;
            slope_gradient[0] += share * error * x[0];
            slope_gradient[1] += share * error * x[1];
            offset_gradient[0] += share * error;
        }
        Ok(loss)
    }
}

impl Sample for Point {
    type Model = Line;

    fn usual_model(_: &[Self]) -> Line {
        Line::with(|_| Ok(()))
    }
}

fn server(consistency: Consistency) -> Arc<ParameterServer> {
    Arc::new(ParameterServer::builder().consistency(consistency).start().unwrap())
}

fn modes(workers: usize) -> [Consistency; 4] {
    [
        Consistency::Async,
        Consistency::Bounded(0),
        Consistency::Bounded(2),
        Consistency::sync(workers),
    ]
}

fn config(name: impl Into<WorkerId>) -> WorkerConfig {
    WorkerConfig::new(name).batch_size(10).epochs(100)
}

fn line(server: &Arc<ParameterServer>) -> Vec<f64> {
    let client = Client::reader(server.clone()).unwrap();
    ["slope", "offset"]
        .into_iter()
        .flat_map(|table| client.pull(table).unwrap().values.into_vec::<f64>().unwrap())
        .collect()
}

fn assert_learned(server: &Arc<ParameterServer>) {
    let line = line(server);
    assert!(
        line.iter().zip([3.0, -2.0, 0.5]).all(|(found, truth)| (found - truth).abs() < 1e-3),
        "{line:?}"
    );
}

fn examples(losses: &[WorkerLoss]) -> usize {
    losses.iter().flat_map(|loss| &loss.steps).map(|step| step.examples).sum()
}

fn join_all(handles: impl IntoIterator<Item = WorkerHandle>) -> Vec<WorkerLoss> {
    handles
        .into_iter()
        .collect::<Vec<_>>()
        .into_iter()
        .map(|handle| handle.join().unwrap())
        .collect()
}

#[test]
fn workers_with_unequal_samples_of_their_own_each_finish_them() {
    for mode in modes(2) {
        let server = server(mode);
        let shares = [("a", 0..95), ("b", 95..120)];
        let losses =
            join_all(shares.map(|(name, share)| {
                Worker::new(config(name), server.clone(), points(share)).spawn()
            }));
        assert_eq!((losses[0].steps.len(), examples(&losses)), (1000, 12_000));
        assert!(losses[0].last().unwrap() < 1e-6);
        assert_learned(&server);
        assert_eq!(
            server.stats().unwrap().tables[2].version.count(),
            0,
            "a table without a gradient is not pushed"
        );
    }
}

#[test]
fn workers_of_one_job_split_each_epoch_between_them() {
    for mode in modes(3) {
        let server = server(mode);
        let losses = join_all((0..3).map(|name| {
            Worker::new(config(name).job("line"), server.clone(), points(0..95)).spawn()
        }));
        assert_eq!((examples(&losses), server.stats().unwrap().gradients_applied), (9500, 1000));
        assert_learned(&server);
    }
}

#[test]
fn a_sync_job_gives_the_same_bits_whoever_computes_it() {
    let lines = [1, 2, 5].map(|workers| {
        let server = server(Consistency::sync(3));
        join_all((0..workers).map(|name| {
            Worker::new(config(name).job("line").epochs(3), server.clone(), points(0..95)).spawn()
        }));
        line(&server)
    });
    assert!(lines[0] == lines[1] && lines[0] == lines[2], "{lines:?}");
}

#[test]
fn an_async_worker_fetches_the_next_weights_before_it_computes() {
    let server = server(Consistency::Async);
    let observed = server.clone();
    let model = Line::with(move |call| {
        assert_eq!(observed.stats().unwrap().weights_pulled, u64::from(call + 2).min(10));
        Ok(())
    });
    assert_eq!(
        Worker::with_model(config("a").epochs(1), server, points(0..100), model)
            .run()
            .unwrap()
            .steps
            .len(),
        10
    );
}

#[test]
fn a_worker_that_fails_or_panics_ends_the_job_with_its_cause() {
    let faults: [fn(u32) -> Result<(), Snapped>; 2] =
        [|_| Err(Snapped), |_| panic!("the line has snapped")];
    for (mode, fault) in modes(2).into_iter().flat_map(|mode| faults.map(|fault| (mode, fault))) {
        let server = server(mode);
        let endless = |name| config(name).job("line").epochs(u64::MAX);
        let healthy = Worker::new(endless("healthy"), server.clone(), points(0..95)).spawn();
        let error = Worker::with_model(endless("faulty"), server, points(0..95), Line::with(fault))
            .run()
            .unwrap_err();
        assert!(
            matches!(&error, WorkerError::Panicked(_))
                || matches!(&error, WorkerError::Model(own) if own.is::<Snapped>())
        );

        let echo = healthy.join().unwrap_err().to_string();
        assert!(
            echo.starts_with(r#"worker "faulty" stopped the job"#)
                && echo.ends_with("the line has snapped"),
            "{echo}"
        );
    }
}

#[test]
fn a_rate_that_is_too_high_ends_training_and_leaves_finite_weights() {
    for mode in modes(1) {
        let server = server(mode);
        let model = Line { rate: 1e6, ..Point::usual_model(&[]) };
        let error = Worker::with_model(config("a"), server.clone(), points(0..95), model)
            .run()
            .unwrap_err();
        assert!(error.to_string().contains("finite"), "{error}");
        assert!(line(&server).iter().all(|weight| weight.is_finite()));
    }
}

#[test]
fn stopping_a_worker_ends_its_wait_and_keeps_its_history() {
    let server = server(Consistency::sync(2));
    let absent = Client::join(server.clone(), "absent").unwrap();
    let (computing, step) = mpsc::channel();
    let model = Line::with(move |call| computing.send(call).map_err(|_| Snapped));
    let handle =
        Worker::with_model(config("a").timeout(limits::MAX_TIMEOUT), server, points(0..95), model)
            .spawn();
    absent.start_push(Push::new(Step(0), [])).wait().unwrap();
    assert_eq!(step.iter().nth(1), Some(1));
    handle.stop();
    assert_eq!(handle.join().unwrap().steps.len(), 1);
}

#[test]
fn a_handle_can_be_awaited() {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut handle = Worker::new(config("a"), server(Consistency::Async), points(0..95)).spawn();
    let loss = loop {
        match pin!(&mut handle).poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(loss) => break loss.unwrap(),
            Poll::Pending => thread::park(),
        }
    };
    assert_eq!(loss.steps.len(), 1000);
    assert!(handle.is_finished());
    assert!(handle.join().unwrap_err().to_string().contains("awaited already"));
}

#[test]
fn a_worker_with_other_samples_cannot_share_a_job() {
    let server = server(Consistency::Async);
    let (started, step) = mpsc::channel();
    let model = Line::with(move |_| started.send(()).map_err(|_| Snapped));
    let endless = |name| config(name).job("line").epochs(u64::MAX);
    let first = Worker::with_model(endless("a"), server.clone(), points(0..95), model).spawn();
    step.recv().unwrap();
    let error = Worker::new(endless("b"), server, points(0..50)).run().unwrap_err();
    assert!(matches!(error, WorkerError::Server(Error::JobConflict { .. })));
    first.stop();
    first.join().unwrap();
}

#[test]
fn a_worker_without_samples_finishes_and_one_without_a_batch_size_is_refused() {
    for config in [config("a"), config("a").job("nothing")] {
        assert!(
            Worker::new(config, server(Consistency::sync(1)), points(0..0))
                .run()
                .unwrap()
                .steps
                .is_empty()
        );
    }
    assert!(
        Worker::new(config("a").batch_size(0), server(Consistency::Async), points(0..9))
            .run()
            .is_err()
    );
}

#[test]
fn a_worker_clips_its_pushes_and_follows_its_models_schedule() {
    let server = server(Consistency::sync(1));
    let model =
        Line { schedule: Some(Schedule::constant(4.0).warm_up(2)), ..Point::usual_model(&[]) };
    let config = config("a").batch_size(95).epochs(2).max_norm(0.01);
    Worker::with_model(config, server.clone(), points(0..95), model).run().unwrap();
    // The two steps have rates 0 and 2.
    let distance = line(&server).iter().map(|weight| weight * weight).sum::<f64>().sqrt();
    assert!((distance - 0.02).abs() < 1e-6, "{distance}");
}
