//! Sync steps on sharded tables against one thread's plain arithmetic.

use std::sync::Arc;
use std::thread;

use ps_coordinator::*;
use ps_worker::Client;

const WORKERS: u64 = 3;
const STEPS: u64 = 5;
const LEN: usize = 100_003;
const WIDTH: usize = 11;
const KEYS: u64 = 40;

fn noise(step: u64, worker: u64, len: usize) -> Vec<f32> {
    let seed = seed::derive(step, worker);
    (0..len as u64).map(|index| (seed::derive(seed, index) % 2001) as f32 / 1000.0 - 1.0).collect()
}

/// Overlapping between workers, with repeats, and leaving some rows out.
fn keys(step: u64, worker: u64) -> Vec<u64> {
    (0..20).map(|draw| seed::derive(seed::derive(step, worker), draw) % KEYS).collect()
}

fn on_the_server(optimizer: Optimizer, shards: usize) -> [Vec<f32>; 2] {
    let builder =
        ParameterServer::builder().shards(shards).consistency(Consistency::sync(WORKERS as usize));
    let server = Arc::new(builder.start().unwrap());
    thread::scope(|scope| {
        for worker in 0..WORKERS {
            let client = Client::join(server.clone(), worker as usize).unwrap();
            scope.spawn(move || {
                client.create(TableSpec::dense("dense", noise(99, 0, LEN), optimizer)).unwrap();
                client.create(TableSpec::rows("rows", WIDTH, RowInit::Zeros, optimizer)).unwrap();
                for step in 0..STEPS {
                    let rows = Gradients::rows(keys(step, worker), noise(step, worker, 20 * WIDTH));
                    let updates = [("dense", noise(step, worker, LEN).into()), ("rows", rows)];
                    let updates = updates.map(|(table, gradients)| {
                        client.update(table, gradients, Version::new(step))
                    });
                    client.start_push(Push::new(Step(step), updates)).wait().unwrap();
                }
            });
        }
    });
    let client = Client::join(server, "reader").unwrap();
    [client.pull("dense"), client.pull_rows("rows", (0..KEYS).collect::<Vec<_>>())]
        .map(|weights| weights.unwrap().values.into_vec().unwrap())
}

fn on_one_thread(optimizer: Optimizer) -> [Vec<f32>; 2] {
    let share = (1.0 / WORKERS as f64) as f32;
    let add = |sum: &mut [f32], scale: f32, values: &[f32]| {
        sum.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value)
    };
    let (mut dense, mut dense_state) = (noise(99, 0, LEN), optimizer.initial_state(LEN));
    let mut rows = vec![(vec![0.0; WIDTH], optimizer.initial_state(WIDTH)); KEYS as usize];
    for step in 0..STEPS {
        let kernel = Kernel::new(&optimizer, step + 1).unwrap();
        let mut mean = vec![0.0; LEN];
        (0..WORKERS).for_each(|worker| add(&mut mean, share, &noise(step, worker, LEN)));
        kernel.apply(&mut dense, &mut dense_state, &mean);

        for (key, (weights, state)) in (0..).zip(&mut rows) {
            let mut mean = None;
            for worker in (0..WORKERS).filter(|&worker| keys(step, worker).contains(&key)) {
                let (mut sum, gradients) = (vec![0.0; WIDTH], noise(step, worker, 20 * WIDTH));
                let own = keys(step, worker)
                    .into_iter()
                    .zip(gradients.chunks(WIDTH))
                    .filter(|(other, _)| *other == key);
                own.for_each(|(_, row)| add(&mut sum, 1.0, row));
                add(mean.get_or_insert([0.0; WIDTH]), share, &sum);
            }
            mean.map(|mean| kernel.apply(weights, state, &mean));
        }
    }
    [dense, rows.into_iter().flat_map(|(weights, _)| weights).collect()]
}

#[test]
fn sync_steps_equal_a_single_thread_bit_for_bit_with_any_number_of_shards() {
    for optimizer in [Sgd::new(0.1).into(), Adagrad::new(0.1).into(), Adam::new(0.1).into()] {
        let expected = on_one_thread(optimizer);
        for shards in [1, 3] {
            assert!(
                on_the_server(optimizer, shards) == expected,
                "{optimizer:?} on {shards} shards"
            );
        }
    }
}
