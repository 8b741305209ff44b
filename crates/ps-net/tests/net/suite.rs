//! Each test runs in process, over TCP, through shared memory and, if its mode allows, over two servers. All must see
//! the same.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use ps_coordinator::{ParameterServer, ServerBuilder};
use ps_net::{Remote, Service};
use ps_worker::*;

use crate::{front, listen, weight};

type Link = Arc<dyn Connection>;

fn on_one_server<T: PartialEq + Debug>(builder: &ServerBuilder, body: impl Fn(&Link) -> T) -> T {
    let local = body(&(front(builder.clone()).0 as _));
    for shares_memory in [false, cfg!(target_os = "linux")] {
        let (_service, address) = listen(front(builder.clone()).1);
        let remote = Remote::builder(address).shared_memory(shares_memory).connect().unwrap();
        assert_eq!(remote.uses_shared_memory(), shares_memory);
        assert_eq!(body(&(Arc::new(remote) as _)), local);
    }
    local
}

fn everywhere<T: PartialEq + Debug>(builder: &ServerBuilder, body: impl Fn(&Link) -> T) -> T {
    let alone = on_one_server(builder, &body);
    assert_eq!(over_two(builder, body), alone);
    alone
}

fn over_two<T>(builder: &ServerBuilder, body: impl Fn(&Link) -> T) -> T {
    let services = [(); 2].map(|()| listen(Service::builder(builder.clone().start().unwrap())));
    let link: Link = Arc::new(
        Router::new(services.iter().map(|(_, address)| Remote::connect(address).unwrap())).unwrap(),
    );
    Client::builder(link.clone())
        .guest("setup")
        .unwrap()
        .create(TableSpec::dense("w", vec![0.0_f32], Sgd::new(1.0)))
        .unwrap();
    body(&link)
}

fn join(link: &Link, name: &str) -> Client {
    Client::join(link.clone(), name).unwrap()
}

fn noise(len: usize) -> Vec<f32> {
    (0..len as u64).map(|index| (seed::derive(1, index) % 2001) as f32 / 1000.0 - 1.0).collect()
}

/// Epochs differ between two servers.
fn seen(weights: Result<Weights>) -> (Tensor, u64, Vec<bool>) {
    weights.map(|weights| (weights.values, weights.version.count(), weights.found)).unwrap()
}

#[test]
fn tensors_of_every_dtype_and_size_come_back_as_they_went() {
    everywhere(&ParameterServer::builder(), |link| {
        let client = join(link, "a");
        let shapes: [&[usize]; 5] = [&[], &[0, 3], &[3, 5], &[65_537], &[700, 1001]];
        let cases =
            DType::ALL.iter().flat_map(|&dtype| shapes.map(|shape| Tensor::zeros(dtype, shape)));
        let reads = cases.enumerate().map(|(table, mut tensor)| {
            tensor
                .as_mut_bytes()
                .iter_mut()
                .enumerate()
                .for_each(|(index, byte)| *byte = (index % 61) as u8);
            client.create(TableSpec::buffer(table, tensor.clone())).unwrap();
            (Read::dense(table), tensor)
        });
        let (reads, expected): (Vec<_>, Vec<_>) = reads.unzip();
        let pulled = client.start_pull(Pull::new(reads)).wait().unwrap();
        assert!(pulled.weights.into_iter().map(|weights| weights.values).eq(expected));
    });
}

#[test]
fn every_option_of_a_push_arrives_and_its_answer_reuses_the_callers_memory() {
    for compression in [
        None,
        Some(Compression::Int8),
        Some(Compression::TopK(0.1)),
        Some(Compression::F16),
        Some(Compression::BF16),
    ] {
        let body = |link: &Link| {
            let client = Client::builder(link.clone()).compression(compression).join("a").unwrap();
            let version = client
                .create(TableSpec::dense("dense", noise(100_000), AdamW::new(0.1).amsgrad(true)))
                .unwrap();
            let init = RowInit::Normal { deviation: 0.3, seed: u64::MAX };
            client
                .create(
                    TableSpec::rows("rows", 3, init, Sgd::new(0.1).momentum(0.5)).expire_after(2),
                )
                .unwrap();
            for key in 0..4 {
                let rates = Rates::default().learning_rate(0.3).momentum(0.2).weight_decay(0.1);
                let updates = [
                    ("dense", noise(100_000).into()),
                    ("rows", Gradients::rows([key, u64::MAX], noise(6))),
                ];
                let updates = updates
                    .map(|(table, values)| client.update(table, values, &version).rates(rates));
                client.start_push(Push::new(client.step(), updates).max_norm(2.0)).wait().unwrap();
            }
            let before = client.pull("dense").unwrap();
            let address = before.values.as_bytes().as_ptr();
            let after = seen(client.push_pull("dense", noise(100_000), before));
            assert_eq!(after.0.as_bytes().as_ptr(), address);
            let stats = client.stats().unwrap();
            assert!(stats.workers[0].last_timestamp.is_some());
            let bytes = [stats.bytes_pushed, stats.bytes_saved];
            (after, stats.staleness, seen(client.lookup_rows("rows", [0, 3, u64::MAX])), bytes)
        };
        let (alone, two) = (
            on_one_server(&ParameterServer::builder(), body),
            over_two(&ParameterServer::builder(), body),
        );
        assert_eq!((&alone.1, alone.2.1, &alone.2.2), (&two.1, two.2.1, &two.2.2));
        // Int8 is rounded again for each server, and each part has its own scales.
        let (tolerance, scales) =
            if compression == Some(Compression::Int8) { (1e-4, 16) } else { (0.0, 0) };
        for pair in [[&alone.0.0, &two.0.0], [&alone.2.0, &two.2.0]] {
            let [alone, two] = pair.map(|tensor| tensor.as_slice::<f32>().unwrap());
            assert!(
                alone.len() == two.len()
                    && alone.iter().zip(two).all(|(a, b)| (a - b).abs() <= tolerance)
            );
        }
        assert!(
            alone.3.iter().zip(two.3).all(|(alone, two)| alone.abs_diff(two) <= scales),
            "{:?} {:?}",
            alone.3,
            two.3
        );
    }
}

#[test]
fn a_row_table_is_a_store() {
    let keys = everywhere(&ParameterServer::builder().shards(3), |link| {
        let client = join(link, "a");
        client.create(TableSpec::rows("rows", 1, RowInit::Zeros, Sgd::default())).unwrap();
        client.assign_rows("rows", (0..50).collect::<Vec<u64>>(), noise(50)).unwrap();
        client.delete_rows("rows", [7, 8]).unwrap();
        let pages = client.scan("rows", 4).map(Result::unwrap);
        let rows: BTreeMap<_, _> = pages
            .flat_map(|page| page.keys.into_iter().zip(page.values.into_vec::<f32>().unwrap()))
            .collect();
        client.clear("rows").unwrap();
        assert_eq!(client.scan("rows", 4).count(), 0);
        rows
    });
    assert_eq!(keys.len(), 48);
}

#[test]
fn errors_have_the_same_types_and_fields() {
    everywhere(&ParameterServer::builder().max_staleness(0), |link| {
        let push = || join(link, "a").push("w", vec![1.0_f32], Version::new(0));
        push().and_then(|_| push()).unwrap_err()
    });
    everywhere(&ParameterServer::builder(), |link| {
        let (client, first) = (join(link, "a"), Version::new(0));
        client.push("w", vec![1.0_f32], &first).unwrap();
        let errors = [
            client.pull_rows("w", [1]).map(|weights| weights.version),
            client.push("w", vec![1.0_f32], Version::new(9)),
            client.push("w", vec![1.0_f32; 2], &first),
            client.push("w", vec![1.0_f64], &first),
            client.push("w", vec![f32::NEG_INFINITY], &first),
            client.push("nothing", vec![1.0_f32], &first),
            client.push_rows("w", [1], vec![1.0_f32], &first),
            client.create(TableSpec::buffer("w", vec![0_u8])),
            client.create(TableSpec::buffer("x".repeat(999), vec![0_u8])),
            client.lease().map(|_| Version::new(0)),
            client.checkpoint().map(|_| Version::new(0)),
            Client::reader(link.clone()).unwrap().clear("w"),
        ];
        assert!(
            matches!(client.push("w", vec![f32::NAN], &first), Err(Error::BadValue { value, .. }) if value.is_nan())
        );
        assert_eq!(weight(&client), -1.0);
        errors.map(Result::unwrap_err)
    });
}

#[test]
fn a_sync_step_is_weighted_and_a_wait_names_who_is_missing() {
    everywhere(&ParameterServer::builder().consistency(Consistency::sync(2)), |link| {
        let (a, b) = (
            join(link, "a"),
            Client::builder(link.clone()).timeout(Duration::from_millis(300)).join("b").unwrap(),
        );
        let Err(Error::TimedOut { waiting_for, .. }) = b.push("w", vec![9.0_f32], Version::new(0))
        else {
            panic!("it did not time out")
        };
        assert_eq!(waiting_for.workers[0].worker, "a".into());
        let held = a.start_push(
            Push::new(a.step(), [a.update("w", vec![4.0_f32], Version::new(0))]).weight(3.0),
        );
        b.push("w", vec![8.0_f32], Version::new(0)).unwrap();
        assert_eq!((held.wait().unwrap().next_step, weight(&a)), (Step(1), -5.0));
    });
}

#[test]
fn a_round_reports_its_participants_and_gives_the_late_its_model() {
    let rounds =
        Rounds::new(2, AveragingStrategy::WeightedBySpeed).deadline(Duration::ZERO).max_rounds(2);
    everywhere(&ParameterServer::builder().consistency(rounds), |link| {
        let [a, b] = ["a", "b"].map(|name| join(link, name));
        assert_eq!(
            (a.consistency(), a.lease().unwrap()),
            (rounds.into(), Assignment::Round(Step(0)))
        );
        let push = |node: &Client| {
            let mut push = Push::new(Step(0), [node.update("w", vec![2.0_f32], Version::new(0))])
                .then_pull([Read::dense("w")]);
            push.compute_time = Some(Duration::from_secs(1));
            node.start_push(push).wait()
        };
        let report = push(&a).unwrap().round.unwrap();
        let Err(Error::LateUpdate { mut weights, .. }) = push(&b) else {
            panic!("it was not late")
        };
        assert_eq!(weights.remove(0).values, vec![-2.0_f32].into());
        report
    });
}

#[test]
fn a_job_hands_out_tasks_and_keeps_what_its_review_says() {
    everywhere(&ParameterServer::builder(), |link| {
        let client = join(link, "a");
        client.start_job(JobSpec::new("job", 1, *b"first")).unwrap();
        let (train, idle) = (client.lease().unwrap(), client.try_lease().unwrap());
        let update = client.update("w", vec![1.0_f32], Version::new(0));
        client
            .start_push(Push::new(update.step, [update]).task(Task { stage: 0, index: 0 }))
            .wait()
            .unwrap();
        let (review, mut verdict) =
            (client.lease().unwrap(), Verdict::new(Task { stage: 0, index: 1 }, *b"last", None));
        verdict.keep = vec!["w".into()];
        client.finish_review(verdict).unwrap();
        let end = client.lease().unwrap();
        assert_eq!(end, Assignment::Finished { state: (*b"last").into() });
        client.start_job(JobSpec::new("next", 1, [])).unwrap();
        client.stop_job("enough").unwrap();
        (
            [train, idle, review, end],
            seen(client.read(Read::dense("w").kept())),
            client.lease().unwrap_err(),
        )
    });
}

#[test]
fn many_workers_with_a_connection_each_finish_sync_steps_and_leave() {
    const WORKERS: usize = 64;
    let (server, builder) =
        front(ParameterServer::builder().consistency(Consistency::sync(WORKERS)));
    let (_service, address) = listen(builder);
    let clients: Vec<_> = (0..WORKERS)
        .map(|number| Client::join(Remote::connect(&address).unwrap(), number).unwrap())
        .collect();
    for step in 0..3 {
        let push = |client: &Client| {
            client.start_push(Push::new(
                client.step(),
                [client.update("w", vec![1.0_f32], Version::new(step))],
            ))
        };
        clients
            .iter()
            .map(push)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|ticket| drop(ticket.wait().unwrap()));
    }
    assert_eq!(weight(&clients[0]), -3.0);
    drop(clients);
    assert!(server.stats().unwrap().workers.iter().all(|worker| worker.presence == Presence::Left));
}
