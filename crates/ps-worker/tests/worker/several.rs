//! Servers that share a model.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ps_coordinator::storage::reshard;
use ps_coordinator::{ParameterServer, ServerBuilder, Storage};
use ps_worker::*;

type Server = Arc<ParameterServer>;

fn start(builder: ServerBuilder) -> Server {
    Arc::new(builder.start().unwrap())
}

fn join<'a>(servers: impl IntoIterator<Item = &'a Server>) -> Result<Client> {
    Client::join(Router::new(servers.into_iter().cloned())?, "a")
}

fn keys() -> Vec<u64> {
    (0..300).collect()
}

fn noise(seed: u64, len: usize) -> Vec<f32> {
    (0..len as u64).map(|index| (seed::derive(seed, index) % 2001) as f32 / 1000.0 - 1.0).collect()
}

fn rows() -> TableSpec {
    TableSpec::rows("rows", 3, RowInit::Uniform { bound: 1.0, seed: 1 }, Adam::new(0.1))
}

#[test]
fn a_list_in_another_order_or_of_another_length_or_group_is_refused() {
    let [a, b, c, d, fresh] = [(); 5].map(|()| start(ParameterServer::builder()));
    assert!(join([&a, &a]).unwrap_err().to_string().contains("twice"));
    for pair in [[&a, &b], [&c, &d]] {
        join(pair).unwrap().create(rows()).unwrap();
    }
    for wrong in [&[&b, &a][..], &[&a], &[&a, &b, &fresh], &[&a, &d]] {
        assert!(matches!(join(wrong.iter().copied()), Err(Error::WrongPlace { .. })));
    }
    join([&a, &b]).unwrap().clear("rows").unwrap();
    assert!(
        join([&a, &fresh]).unwrap_err().to_string().contains("server 2 of the list lacks its part")
    );
    assert!(join([&fresh, &b]).unwrap_err().to_string().contains("server 1 of the list is empty"));
    assert!(join([]).is_err() && fresh.stats().unwrap().place.is_none());
}

#[test]
fn every_mode_but_unbounded_async_is_refused_by_name() {
    let builder = ParameterServer::builder;
    for (other, name) in [
        (builder().consistency(Consistency::sync(1)), "is sync"),
        (builder().consistency(Consistency::Bounded(2)), "is bounded:2"),
        (builder().consistency(Rounds::new(1, AveragingStrategy::Median)), "is rounds"),
        (builder().max_staleness(9), "max_staleness"),
    ] {
        let error = join([&start(builder()), &start(other)]).unwrap_err();
        assert!(error.to_string().contains(name), "{error}");
    }
}

#[test]
fn a_bad_value_reaches_no_server_and_one_servers_refusal_names_the_others() {
    let small = ParameterServer::builder().shards(1).limits(Limits::default().memory_bytes(7000));
    let servers =
        [start(ParameterServer::builder()), start(small), start(ParameterServer::builder())];
    let client = join(&servers).unwrap();
    let (version, mut values) = (client.create(rows()).unwrap(), noise(0, 900));
    values[899] = f32::NAN;
    assert!(matches!(
        client.push_rows("rows", keys(), values, &version),
        Err(Error::BadValue { .. })
    ));
    assert_eq!(client.pull_rows("rows", [0]).unwrap().version, version);

    let error = client.push_rows("rows", keys(), noise(0, 900), version).unwrap_err();
    assert!(error.to_string().starts_with("only the servers [1, 3] of the list applied their parts; server 2: the request may need"), "{error}");
    let version = client.pull_rows("rows", [0]).unwrap().version;
    assert!(version.servers().unwrap().iter().map(Version::count).eq([1, 0, 1]));
}

/// Tables of every kind, with state, and small ones that leave some servers nothing.
fn tables() -> [TableSpec; 6] {
    let matrix = Tensor::from(noise(1, 70 * 130)).reshape([70, 130]).unwrap();
    [
        rows(),
        TableSpec::rows("expiring", 3, RowInit::Zeros, Sgd::new(0.1).momentum(0.9)).expire_after(2),
        TableSpec::dense("long", noise(2, 20_001), Adam::new(0.1)),
        TableSpec::dense("matrix", matrix, RowwiseAdagrad::new(0.1)),
        TableSpec::dense("tiny", noise(3, 2), Adagrad::new(0.1)),
        TableSpec::buffer("buffer", noise(4, 9000)),
    ]
}

/// Does one stage of a job, and returns all live and kept values.
fn train(client: &Client) -> Vec<Tensor> {
    client.start_job(JobSpec::new("job", 1, [])).unwrap();
    let Assignment::Train { task, .. } = client.lease().unwrap() else { panic!("no task") };
    let update = |table: TableSpec| {
        let gradients = match table.initial() {
            Some(initial) => noise(task.stage, initial.len()).into(),
            None => {
                Gradients::rows(&keys()[50 * task.stage as usize..][..100], noise(task.stage, 300))
            }
        };
        client.update(table.name().clone(), gradients, client.create(table).unwrap())
    };
    client
        .start_push(Push::new(client.step(), tables().map(update)).task(task).max_norm(5.0))
        .wait()
        .unwrap();
    let Assignment::Review { task, .. } = client.lease().unwrap() else { panic!("no review") };
    let mut verdict = Verdict::new(task, [], Some(1));
    if task.stage == 0 {
        verdict.keep = tables().map(|table| table.name().clone()).into();
    }
    client.finish_review(verdict).unwrap();
    values(client)
}

fn values(client: &Client) -> Vec<Tensor> {
    let read = |table: TableSpec| {
        table
            .initial()
            .map_or_else(|| Read::rows(table.name(), keys()), |_| Read::dense(table.name()))
    };
    let reads = tables().map(read).into_iter().flat_map(|read| [read.clone().kept(), read]);
    client
        .start_pull(Pull::new(reads))
        .wait()
        .unwrap()
        .weights
        .into_iter()
        .map(|weights| weights.values)
        .collect()
}

#[test]
fn a_table_that_one_server_had_no_room_for_does_not_stand_in_the_way_of_more_servers() {
    let root = tempfile::tempdir().unwrap();
    let [a, b, one] = ["a", "b", "one"].map(|name| root.path().join(name));
    let open = |folder, bytes| {
        start(
            ParameterServer::builder()
                .shards(1)
                .storage(Storage::new(folder))
                .limits(Limits::default().memory_bytes(bytes)),
        )
    };
    let client = join(&[open(&a, u64::MAX), open(&b, 7000)]).unwrap();
    client.create(rows()).unwrap();
    let large = TableSpec::buffer("large", noise(0, 20_000));
    assert!(matches!(client.create(large), Err(Error::Partial { failed: 1, .. })));
    client.checkpoint().unwrap();
    reshard(&[&a, &b].map(|folder| folder.join("checkpoint-00000001")), &[&one]).unwrap();
    assert_eq!(open(&one, u64::MAX).stats().unwrap().tables.len(), 1);
}

#[test]
fn checkpoints_restore_onto_any_number_of_servers_and_training_goes_on_to_the_same_bits() {
    let root = tempfile::tempdir().unwrap();
    let folders = |name: &str, count| {
        (0..count).map(|index| root.path().join(format!("{name}{index}"))).collect::<Vec<_>>()
    };
    let open = |folders: &[PathBuf]| {
        let open = |folder: &PathBuf| {
            start(ParameterServer::builder().storage(Storage::new(folder).journal(true)))
        };
        folders.iter().map(open).collect::<Vec<_>>()
    };
    let (lone, mut from) =
        (join([&start(ParameterServer::builder())]).unwrap(), folders("first", 2));
    let mut servers = open(&from);
    let mut client = join(&servers).unwrap();
    for (name, count) in [("three", 3), ("one", 1), ("four", 4)] {
        let before = train(&client);
        assert!(before == train(&lone));
        client.checkpoint().unwrap();
        let to = folders(name, count);
        assert!(matches!(reshard(&from, &to), Err(Error::File { fault: FileFault::Locked, .. })));
        drop((client, servers));
        if from.len() > 1 {
            let backwards: Vec<&Path> = from.iter().rev().map(AsRef::as_ref).collect();
            assert!(
                matches!(reshard(&backwards, &to), Err(Error::WrongPlace { .. }))
                    && reshard(&from[..1], &to).is_err()
            );
        }
        reshard(&from, &to).unwrap();
        assert!(reshard(&from, &to).unwrap_err().to_string().contains("already holds"));
        servers = open(&to);
        (client, from) = (join(&servers).unwrap(), to);
        assert!(values(&client) == before);
    }
    assert!(train(&client) == train(&lone));
}
