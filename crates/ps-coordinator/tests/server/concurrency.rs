//! Many threads at once.

use std::sync::Arc;
use std::thread;

use ps_coordinator::*;
use ps_worker::Client;

/// Long enough to be cut between three shards.
const LEN: usize = 100_003;
const KEYS: u64 = 50;

/// Every push lowers every value by 1, so a consistent pull shows minus its version everywhere.
fn assert_whole(weights: &[Weights]) {
    let version = weights[0].version.count();
    for table in weights {
        assert_eq!(table.version.count(), version);
        assert!(
            table.values.as_slice::<f32>().unwrap().iter().all(|&value| value == -(version as f32)),
            "half an update"
        );
    }
}

fn hammer(builder: ServerBuilder, pushes: u64) -> ParameterServerStats {
    let server = Arc::new(builder.shards(3).start().unwrap());
    let clients: Vec<_> = (0..8).map(|name| Client::join(server.clone(), name).unwrap()).collect();
    clients[0].create(TableSpec::dense("dense", vec![0.0_f32; LEN], Sgd::new(1.0))).unwrap();
    clients[0].create(TableSpec::rows("rows", 3, RowInit::Zeros, Sgd::new(1.0))).unwrap();
    let keys: Arc<[u64]> = (0..KEYS).collect();
    let reads = || [Read::dense("dense"), Read::rows("rows", keys.clone())];

    thread::scope(|scope| {
        for client in &clients {
            scope.spawn(|| {
                let (dense, rows) =
                    (Tensor::from(vec![1.0_f32; LEN]), Tensor::from(vec![1.0_f32; 3 * keys.len()]));
                for _ in 0..pushes {
                    let pulled = client.start_pull(Pull::new(reads())).wait().unwrap().weights;
                    assert_whole(&pulled);
                    let updates = [
                        client.update("dense", dense.clone(), pulled[0].version.clone()),
                        client.update(
                            "rows",
                            Gradients::rows(keys.clone(), rows.clone()),
                            pulled[1].version.clone(),
                        ),
                    ];
                    let pushed = client
                        .start_push(Push::new(client.step(), updates).then_pull(reads()))
                        .wait()
                        .unwrap();
                    assert_whole(&pushed.weights);
                    assert_eq!(pushed.weights[0].version, pushed.versions[0]);
                }
            });
        }
    });
    let last = clients[0].start_pull(Pull::new(reads())).wait().unwrap().weights;
    assert_whole(&last);
    let stats = server.stats().unwrap();
    assert_eq!((last[0].version.count(), stats.gradients_applied), (stats.version, 8 * pushes));
    stats
}

#[test]
fn no_pull_shows_half_an_update_and_no_push_is_lost_or_doubled() {
    assert_eq!(hammer(ParameterServer::builder(), 200).version, 1600);
}

#[test]
fn the_same_holds_in_sync_mode() {
    assert_eq!(
        hammer(ParameterServer::builder().consistency(Consistency::sync(8)), 100).version,
        100
    );
}

#[test]
fn the_smallest_queues_slow_things_down_but_never_deadlock() {
    let builder =
        ParameterServer::builder().limits(Limits::default().queue_requests(1).queue_bytes(1));
    assert_eq!(hammer(builder.clone(), 20).version, 160);
    assert_eq!(hammer(builder.consistency(Consistency::sync(8)), 20).version, 20);
}

#[test]
fn steady_state_reuses_the_callers_buffers() {
    let client = Client::join(ParameterServer::builder().shards(3).start().unwrap(), "a").unwrap();
    client.create(TableSpec::dense("w", vec![0.0_f32; LEN], Sgd::new(1.0))).unwrap();
    let (mut weights, mut gradient) =
        (client.pull("w").unwrap(), Tensor::zeros(DType::F32, &[LEN]));
    let addresses = [weights.values.as_bytes().as_ptr(), gradient.as_bytes().as_ptr()];
    for _ in 0..50 {
        gradient.as_mut_slice().unwrap().fill(1.0_f32);
        weights = client.push_pull("w", gradient.clone(), weights).unwrap();
        assert_eq!([weights.values.as_bytes().as_ptr(), gradient.as_bytes().as_ptr()], addresses);
    }
    assert_whole(&[weights]);
}
