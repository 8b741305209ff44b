//! The GPU gives what the CPU gives.

use ps_coordinator::ParameterServer;
use ps_gpu::advanced::Workbench;
use ps_gpu::*;
use ps_worker::Client;

use crate::rig::{INIT, assert_agrees, join, noise, start, train, values};

#[test]
fn every_optimizer_agrees_after_100_steps() {
    let gpu = gpu!();
    for (name, optimizer) in Workbench::kernels() {
        let server = start(&gpu, ParameterServer::builder().shards(2));
        assert_agrees(name, &server, |server| {
            train(server, optimizer, &[0, 1, 3, 255, 256, 257, 4100], 100)
        });
    }
}

#[test]
fn a_table_beyond_one_binding_buffer_and_dispatch_agrees() {
    let server = start(&gpu!(), ParameterServer::builder().shards(1));
    assert_agrees("2^26 + 1", &server, |server| {
        train(server, Adagrad::new(0.1).into(), &[(1 << 26) + 1], 3)
    });
}

#[test]
fn a_row_table_grows_over_many_buffers() {
    let gpu = gpu!();
    for (width, optimizer) in
        [(1, Optimizer::from(RowwiseAdagrad::new(0.1))), (64, Adam::new(0.1).into())]
    {
        assert_agrees("growth", &start(&gpu, ParameterServer::builder().shards(1)), |server| {
            let client = join(server);
            let mut version =
                client.create(TableSpec::rows("rows", width, INIT, optimizer)).unwrap();
            for count in [10, 3000, 70_000] {
                let keys: Vec<u64> = (0..count).rev().collect();
                version = client
                    .push_rows("rows", keys, noise(count, count as usize * width), &version)
                    .unwrap();
            }
            values(client.pull_rows("rows", (0..70_010).collect::<Vec<_>>()))
        });
    }
}

#[test]
fn a_weighted_and_clipped_sync_step_with_its_own_rates_agrees() {
    let server =
        start(&gpu!(), ParameterServer::builder().shards(2).consistency(Consistency::sync(3)));
    assert_agrees("sync", &server, |server| {
        let clients = [0, 1, 2].map(|number| Client::join(server.clone(), number).unwrap());
        let sgd = Sgd::new(0.1).momentum(0.9);
        clients[0].create(TableSpec::dense("dense", noise(0, 70_001), sgd)).unwrap();
        clients[0].create(TableSpec::rows("rows", 4, INIT, sgd)).unwrap();
        clients[0].create(TableSpec::buffer("buffer", vec![0.0_f32; 3])).unwrap();
        let reads =
            [Read::dense("dense"), Read::rows("rows", [0, 1, 2, 3, 7]), Read::dense("buffer")];
        let mut seen = Vec::new();
        for step in 0..5 {
            let push = |(number, client): (u64, &Client)| {
                let (seed, version) = (10 * step + number, Version::new(step));
                let rates = Rates::default()
                    .learning_rate(0.5)
                    .weight_decay(0.1)
                    .momentum(0.2 * step as f64);
                let updates = [
                    client.update("dense", noise(seed, 70_001), &version).rates(rates),
                    client.update(
                        "rows",
                        Gradients::rows([7, number, 7], noise(seed, 12)),
                        &version,
                    ),
                    client.update("buffer", noise(seed, 3), &version),
                ];
                client.start_push(
                    Push::new(Step(step), updates)
                        .weight(1.0 + number as f64)
                        .max_norm(50.0)
                        .then_pull(reads.clone()),
                )
            };
            for ticket in (0..).zip(&clients).map(push).collect::<Vec<_>>() {
                seen.extend(
                    ticket
                        .wait()
                        .unwrap()
                        .weights
                        .into_iter()
                        .flat_map(|weights| values(Ok(weights))),
                );
            }
        }
        seen
    });
}

#[test]
fn edits_scans_and_kept_copies_agree() {
    assert_agrees("store", &start(&gpu!(), ParameterServer::builder().shards(2)), |server| {
        let (client, first) = (join(server), Version::new(0));
        client.create(TableSpec::rows("rows", 3, INIT, Adagrad::new(0.1))).unwrap();
        client.create(TableSpec::dense("dense", noise(0, 70_001), Adagrad::new(0.1))).unwrap();
        let step = |seed| {
            client.push_rows("rows", [1, 2, 3, 4, 5], noise(seed, 15), &first).unwrap();
            client.push("dense", noise(seed, 70_001), &first).unwrap();
        };
        step(1);
        client.start_job(JobSpec::new("job", 0, [])).unwrap();
        let Assignment::Review { task, .. } = client.lease().unwrap() else { panic!() };
        let mut verdict = Verdict::new(task, [], None);
        verdict.keep = vec!["rows".into(), "dense".into()];
        client.finish_review(verdict).unwrap();

        client.delete_rows("rows", [2, 4]).unwrap();
        client.assign_rows("rows", [8, 1], noise(2, 6)).unwrap();
        client.assign("dense", noise(3, 70_001)).unwrap();
        step(4);
        let mut listed = Vec::new();
        for page in client.scan("rows", 2).map(Result::unwrap) {
            listed.extend(
                page.keys
                    .into_iter()
                    .zip(page.values.as_slice::<f32>().unwrap().chunks(3).map(<[f32]>::to_vec)),
            );
        }
        listed.sort_by_key(|(key, _)| *key);
        assert!(listed.iter().map(|(key, _)| *key).eq([1, 2, 3, 4, 5, 8]));

        client.clear("rows").unwrap();
        let reads = [Read::dense("dense"), Read::rows("rows", [1, 2, 8])];
        let both = reads.into_iter().flat_map(|read| [read.clone().kept(), read]);
        both.flat_map(|read| values(client.read(read)))
            .chain(listed.into_iter().flat_map(|(_, row)| row))
            .collect()
    });
}

#[test]
fn a_weight_that_would_overflow_stays_and_is_reported_by_the_next_pull_or_statistics() {
    assert_agrees("divergence", &start(&gpu!(), ParameterServer::builder()), |server| {
        let client = join(server);
        for table in ["pulled", "counted"] {
            let version =
                client.create(TableSpec::dense(table, vec![1.0_f32; 4], Sgd::new(1e30))).unwrap();
            client.push(table, vec![1e19_f32, 0.0, -1e19, 1e-30], &version).unwrap();
        }
        assert!(client.pull("pulled").unwrap().diverged);
        assert!(client.stats().unwrap().tables.iter().all(|table| table.diverged == 2));
        client.assign("pulled", vec![0.0_f32; 4]).unwrap();
        assert!(!client.pull("pulled").unwrap().diverged);
        values(client.pull("counted"))
    });
}

#[test]
fn a_large_rowwise_accumulator_still_grows() {
    crate::rig::assert_agrees(
        "row-wise Adagrad",
        &start(&gpu!(), ParameterServer::builder()),
        |server| {
            let (client, optimizer) =
                (join(server), RowwiseAdagrad::new(5.0).initial_accumulator(300_000.0));
            let version =
                client.create(TableSpec::rows("rows", 64, RowInit::Zeros, optimizer)).unwrap();
            for _ in 0..100 {
                client.push_rows("rows", [1], vec![1.0_f32; 64], &version).unwrap();
            }
            values(client.pull_rows("rows", [1]))
        },
    );
}
