//! Workers that train alone between rounds.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use ps_coordinator::ParameterServer;
use ps_worker::*;

/// Draws a dense weight and row 5 towards the mean of its samples, and counts its steps in a buffer.
struct Mean {
    optimizer: Optimizer,
    before_step: Box<dyn FnMut() + Send>,
}

impl Model for Mean {
    type Sample = f32;
    type Error = Error;

    fn tables(&self) -> Vec<TableSpec> {
        vec![
            TableSpec::dense("dense", vec![0.0_f64], self.optimizer),
            TableSpec::rows("rows", 1, RowInit::Zeros, self.optimizer),
            TableSpec::buffer("steps", vec![0_i64]),
        ]
    }

    fn rows(&mut self, _: &Batch<f32>, _: &TableName) -> Result<Vec<u64>> {
        Ok(vec![5, 2, 5])
    }

    fn gradients(&mut self, batch: &Batch<f32>, tables: &mut [TableView]) -> Result<f64> {
        (self.before_step)();
        let mean = batch.samples().sum::<f32>() / batch.len() as f32;
        let (rows, gradient) = tables[1].weights_and_gradient::<f32>()?;
        gradient.copy_from_slice(&[(rows[0] - mean) / 2.0, 0.0, (rows[2] - mean) / 2.0]);
        let (steps, next) = tables[2].weights_and_gradient::<i64>()?;
        next[0] = steps[0] + 1;
        let (weight, gradient) = tables[0].weights_and_gradient::<f64>()?;
        gradient[0] = weight[0] - f64::from(mean);
        Ok(gradient[0].abs())
    }
}

fn model() -> Mean {
    Mean { optimizer: Sgd::new(0.5).into(), before_step: Box::new(|| {}) }
}

fn server(rounds: Rounds) -> Arc<ParameterServer> {
    Arc::new(ParameterServer::builder().consistency(rounds).start().unwrap())
}

/// The dense weight, row 5 and the counter.
fn state(server: &Arc<ParameterServer>) -> (f64, f32, i64) {
    let reader = Client::reader(server.clone()).unwrap();
    let [dense, row, steps] = [Read::dense("dense"), Read::rows("rows", [5]), Read::dense("steps")]
        .map(|read| reader.read(read).unwrap().values);
    (dense.as_slice().unwrap()[0], row.as_slice().unwrap()[0], steps.as_slice().unwrap()[0])
}

/// One node whose only sample is 8.
fn alone(rounds: u64, config: WorkerConfig, model: Mean) -> (f64, f32, i64) {
    let server = server(Rounds::new(1, AveragingStrategy::Federated).max_rounds(rounds));
    Worker::with_model(config, server.clone(), vec![8.0], model).run().unwrap();
    state(&server)
}

#[test]
fn each_round_is_the_mean_of_local_training_weighted_by_data() {
    let server = server(Rounds::new(2, AveragingStrategy::Federated).max_rounds(2));
    let spawn = |(name, samples)| {
        Worker::with_model(WorkerConfig::new(name).local_steps(2), server.clone(), samples, model())
            .spawn()
    };
    for worker in [("a", vec![4.0; 3]), ("b", vec![20.0])].map(spawn) {
        assert!(worker.join().unwrap().steps.iter().map(|step| step.step.0).eq([0, 0, 1, 1]));
    }
    // Four steps, each half of the way to the weighted mean of 8.
    assert_eq!(state(&server), (7.5, 7.5, 4));
}

#[test]
fn the_proximal_term_pulls_towards_the_model_of_the_round() {
    // 0 -> 4, and then along (4 - 8) + 0.5 * (4 - 0).
    assert_eq!(alone(1, WorkerConfig::new("a").epochs(2).proximal(0.5), model()), (5.0, 5.0, 2));
}

#[test]
fn local_steps_are_clipped_by_the_norm_of_all_tables() {
    let (dense, row, _) = alone(1, WorkerConfig::new("a").max_norm(2_f64.sqrt()), model());
    assert!((dense - 0.5).abs() < 1e-6 && (row - 0.5).abs() < 1e-6);
}

#[test]
fn dense_optimizer_state_outlasts_a_round_and_that_of_rows_does_not() {
    let model = Mean { optimizer: Sgd::new(0.5).momentum(0.5).into(), ..model() };
    assert_eq!(alone(2, WorkerConfig::new("a"), model), (8.0, 6.0, 2));
}

#[test]
fn a_node_that_misses_its_round_does_the_same_batches_from_the_new_model() {
    let server =
        server(Rounds::new(2, AveragingStrategy::Federated).deadline(Duration::ZERO).max_rounds(2));
    let ((started, has_started), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
    let before_step = Box::new(move || _ = (started.send(()), resumed.recv()));
    let slow = Worker::with_model(
        WorkerConfig::new("slow"),
        server.clone(),
        vec![8.0],
        Mean { before_step, ..model() },
    )
    .spawn();
    has_started.recv().unwrap();
    let fast = Client::join(server.clone(), "fast").unwrap();
    fast.push("dense", vec![-4.0_f64], Version::new(0)).unwrap();
    fast.leave().unwrap();
    drop(resume);
    let history = slow.join().unwrap();
    assert_eq!(
        (history.refused, history.losses().collect(), state(&server)),
        (1, vec![4.0], (6.0, 4.0, 1))
    );
}

#[test]
fn a_node_that_panics_does_not_hold_up_the_others() {
    let server = server(Rounds::new(2, AveragingStrategy::Federated).max_rounds(2));
    let broken = Mean { before_step: Box::new(|| panic!("a flat battery")), ..model() };
    let broken =
        Worker::with_model(WorkerConfig::new("broken"), server.clone(), vec![0.0], broken).spawn();
    Worker::with_model(WorkerConfig::new("a"), server.clone(), vec![8.0], model()).run().unwrap();
    assert!(matches!(broken.join(), Err(WorkerError::Panicked(_))));
    assert_eq!(state(&server), (6.0, 6.0, 2));
}

#[test]
fn settings_that_the_servers_mode_would_ignore_are_refused() {
    let (config, rounds) = (|| WorkerConfig::new("a"), Rounds::new(1, Merge::default()).into());
    for (config, mode) in [
        (config().local_steps(2), Consistency::Async),
        (config().proximal(0.1), Consistency::sync(1)),
        (config().job("job"), rounds),
    ] {
        let server = ParameterServer::builder().consistency(mode).start().unwrap();
        let error = Worker::with_model(config, server, vec![1.0], model()).run().unwrap_err();
        assert!(error.to_string().contains("runs rounds"), "{error}");
    }
}

#[test]
fn ftrl_goes_on_from_the_merged_model_and_not_from_its_own() {
    // Each round moves the model only half as far as the node has come.
    let server = server(
        Rounds::new(1, AveragingStrategy::ExponentialMovingAverage { decay: 0.5 }).max_rounds(2),
    );
    let model = Mean { optimizer: Ftrl::new(1.0).into(), ..model() };
    Worker::with_model(WorkerConfig::new("a"), server.clone(), vec![8.0], model).run().unwrap();
    let (dense, row, _) = state(&server);
    assert!((dense - f64::from(row)).abs() < 1e-6, "{dense} {row}");
}
