//! Dropping, renaming and altering tables, snapshots, and exports of one moment.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fs, thread};

use ps_coordinator::storage::reshard;
use ps_coordinator::{ParameterServer, ServerBuilder, Storage};
use ps_worker::*;

/// Enough for several shards and servers, with a short last tile.
const LEN: usize = 110_001;
const INIT: RowInit = RowInit::Normal { deviation: 1.0, seed: 1 };

type Servers = Vec<Arc<ParameterServer>>;

fn start(count: usize, builder: impl Fn(usize) -> ServerBuilder) -> Servers {
    (0..count).map(|index| Arc::new(builder(index).start().unwrap())).collect()
}

fn stored(root: &Path, name: &str, count: usize, shards: usize) -> Servers {
    start(count, |index| {
        ParameterServer::builder()
            .shards(shards)
            .storage(Storage::new(root.join(format!("{name}{index}"))))
    })
}

fn join(servers: &Servers, name: &str) -> Client {
    Client::join(Router::new(servers.clone()).unwrap(), name).unwrap()
}

fn noise(seed: u64, len: usize) -> Vec<f32> {
    (0..len as u64).map(|index| (seed::derive(seed, index) % 2001) as f32 / 1000.0 - 1.0).collect()
}

fn create(client: &Client) {
    client.create(TableSpec::dense("dense", noise(0, LEN), Adam::new(0.1))).unwrap();
    client.create(TableSpec::rows("rows", 3, INIT, Adam::new(0.1)).expire_after(6)).unwrap();
}

/// Each step has some new rows, and leaves others to expire.
fn train(client: &Client, [dense, rows]: [&str; 2], steps: std::ops::Range<u64>) {
    for step in steps {
        let keys: Vec<_> = (10 * step..10 * step + 30).collect();
        let updates = [
            client.update(dense, noise(step, LEN), Version::new(0)),
            client.update(rows, Gradients::rows(keys, noise(step, 90)), Version::new(0)),
        ];
        client.start_push(Push::new(client.step(), updates)).wait().unwrap();
    }
}

/// A table's name, weights, keys, moments and steps.
type Contents = (TableName, Tensor, Vec<u64>, Vec<Tensor>, u64);

fn contents(client: &Client) -> Vec<Contents> {
    let states =
        client.states(client.stats().unwrap().tables.iter().map(|table| &table.name)).unwrap();
    let entry = |TableState { table, weights, state, .. }| {
        (table.name, weights, state.keys, state.moments, state.steps)
    };
    states.into_iter().map(entry).collect()
}

const NAMES: [&str; 2] = ["dense", "rows"];

fn undisturbed(steps: u64) -> Client {
    let client = join(&start(1, |_| ParameterServer::builder().shards(1)), "a");
    create(&client);
    train(&client, NAMES, 0..steps);
    client
}

#[test]
fn a_restore_undoes_everything_since_its_snapshot_and_training_goes_on_to_the_same_bits() {
    for count in [1, 3] {
        let servers = start(count, |_| ParameterServer::builder().shards(2));
        let (client, other) = (join(&servers, "a"), join(&servers, "b"));
        create(&client);
        train(&client, NAMES, 0..4);
        let before = client.stats().unwrap().memory_bytes;
        client.snapshot("best").unwrap();
        for _ in 0..2 {
            train(&client, NAMES, 20..29);
            let earlier = other.pull("dense").unwrap();
            client.alter("rows", Alteration::default().optimizer(Sgd::new(1.0))).unwrap();
            client.rename("rows", "renamed").unwrap();
            client.create(TableSpec::buffer("later", vec![1_i64])).unwrap();
            client.restore("best").unwrap();
            assert!(contents(&client) == contents(&undisturbed(4)));
            assert!(matches!(
                other.push("dense", noise(0, LEN), earlier.version),
                Err(Error::TableChanged { .. })
            ));
        }
        assert_eq!(other.snapshots().unwrap(), ["best"]);
        client.drop_snapshot("best").unwrap();
        assert_eq!(client.stats().unwrap().memory_bytes, before);
        assert_eq!(client.restore("best"), Err(Error::UnknownSnapshot { name: "best".into() }));
        train(&client, NAMES, 4..12);
        assert!(contents(&client) == contents(&undisturbed(12)));
    }
}

#[test]
fn every_action_comes_back_from_the_journal_from_a_checkpoint_and_on_other_servers() {
    let root = tempfile::tempdir().unwrap();
    let servers = stored(root.path(), "first", 1, 2);
    let client = join(&servers, "a");
    client.create(TableSpec::buffer("dropped", noise(0, 5))).unwrap();
    create(&client);
    client.drop("dropped").unwrap();
    train(&client, NAMES, 0..4);
    ["best", "best", "other"].into_iter().try_for_each(|name| client.snapshot(name)).unwrap();
    client.drop_snapshot("other").unwrap();
    train(&client, NAMES, 4..6);
    client.restore("best").unwrap();
    client.rename("dense", "moved").unwrap();
    client
        .alter(
            "rows",
            Alteration::default().optimizer(AdamW::new(0.1).amsgrad(true)).expire_after(None),
        )
        .unwrap();
    let [mut dense, mut rows] = client.states(["moved", "rows"]).unwrap().try_into().unwrap();
    for TableState { table, state, .. } in [&mut dense, &mut rows] {
        state.moments[0] = state.moments[1].clone();
        client.set_state(table, state).unwrap();
    }
    let values = Gradients::rows([1, 999], noise(1, 6));
    client.edit(Edit::new("rows", EditKind::Overwrite { values, expected: None })).unwrap();
    train(&client, ["moved", "rows"], 6..8);
    let expected = contents(&client);

    // The server is still running, so a copy of its folder has only the journal.
    let (from, to) = (root.path().join("first0/journal"), root.path().join("copy0/journal"));
    fs::create_dir_all(&to).unwrap();
    for file in fs::read_dir(&from).unwrap().map(|entry| entry.unwrap().file_name()) {
        fs::copy(from.join(&file), to.join(&file)).unwrap();
    }
    for shards in [3, 1] {
        let servers = stored(root.path(), "copy", 1, shards);
        assert_eq!(servers[0].recovery().unwrap().checkpoint.is_some(), shards == 1);
        assert!(contents(&join(&servers, "b")) == expected);
    }
    reshard(&[root.path().join("copy0")], &["two0", "two1"].map(|name| root.path().join(name)))
        .unwrap();
    for servers in [stored(root.path(), "copy", 1, 3), stored(root.path(), "two", 2, 2)] {
        let client = join(&servers, "c");
        assert!(contents(&client) == expected);
        client.restore("best").unwrap();
        train(&client, NAMES, 4..12);
        assert!(contents(&client) == contents(&undisturbed(12)));
    }
}

#[test]
fn a_client_of_several_servers_never_reads_a_replaced_table_by_the_old_ones_ranges() {
    let servers = start(2, |_| ParameterServer::builder());
    let (client, other) = (join(&servers, "a"), join(&servers, "b"));
    for name in 0..8_u64 {
        client.create(TableSpec::dense("w", noise(100, 8192), Sgd::new(1.0))).unwrap();
        other.pull("w").or_else(|_| other.pull("w")).unwrap();
        client
            .create(TableSpec::dense(name.to_string(), noise(name, 8192), Sgd::new(1.0)))
            .unwrap();
        client.drop("w").and_then(|()| client.rename(name.to_string(), "w")).unwrap();
        let pulled = other.pull("w").or_else(|error| {
            assert_eq!(error, Error::TableChanged { table: "w".into() });
            other.pull("w")
        });
        assert!(pulled.unwrap().values == noise(name, 8192).into());
        client.drop("w").unwrap();
    }
    assert_eq!(client.stats().unwrap().memory_bytes, 0);
}

#[test]
fn an_export_is_of_one_version_while_another_worker_pushes() {
    let (servers, folder) =
        (start(1, |_| ParameterServer::builder().shards(2)), tempfile::tempdir().unwrap());
    let (client, reader) = (join(&servers, "a"), Client::reader(servers[0].clone()).unwrap());
    let target = join(&start(1, |_| ParameterServer::builder()), "a");
    for client in [&client, &target] {
        client.create(TableSpec::dense("dense", vec![0.0_f32; LEN], Sgd::new(1.0))).unwrap();
        client.create(TableSpec::rows("rows", 256, RowInit::Zeros, Sgd::new(1.0))).unwrap();
    }
    let (keys, is_done): (Arc<[u64]>, _) = ((0..8000).collect(), AtomicBool::new(false));
    let updates = [
        ("dense", vec![1.0_f32; LEN].into()),
        ("rows", Gradients::rows(keys.clone(), vec![1.0_f32; 8000 * 256])),
    ];
    let push = || {
        let updates =
            updates.clone().map(|(table, values)| client.update(table, values, Version::new(0)));
        client.start_push(Push::new(client.step(), updates)).wait().unwrap()
    };
    push();
    let exports: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                push();
            }
        });
        let exports =
            (0..3).map(|number| reader.export(folder.path().join(number.to_string()))).collect();
        is_done.store(true, SeqCst);
        exports
    });
    for export in exports {
        target.import(export.unwrap()).unwrap();
        let [dense, rows] = [target.pull("dense"), target.pull_rows("rows", keys.clone())]
            .map(|pulled| pulled.unwrap().values.into_vec::<f32>().unwrap());
        assert!(dense[0] < 0.0 && dense.iter().chain(&rows).all(|&value| value == dense[0]));
    }
}

#[test]
fn a_full_server_refuses_a_snapshot_and_still_renames_exports_and_trains() {
    let servers = start(1, |_| {
        ParameterServer::builder().shards(2).limits(Limits::default().memory_bytes(2 << 20))
    });
    let (client, folder) = (join(&servers, "a"), tempfile::tempdir().unwrap());
    create(&client);
    assert!(matches!(client.snapshot("best"), Err(Error::OutOfMemory { .. })));
    client.rename("dense", "moved").unwrap();
    client.export(&folder).unwrap();
    train(&client, ["moved", "rows"], 0..2);
}

#[test]
fn a_held_push_for_a_table_that_is_dropped_fails_at_once() {
    let servers = start(1, |_| ParameterServer::builder().consistency(Consistency::sync(2)));
    let (client, other) = (join(&servers, "a"), join(&servers, "b"));
    let version = client.create(TableSpec::dense("w", vec![0.0_f32], Sgd::new(1.0))).unwrap();
    let held =
        client.start_push(Push::new(client.step(), [client.update("w", vec![1.0_f32], version)]));
    client.stats().unwrap();
    other.drop("w").unwrap();
    assert_eq!(held.wait().unwrap_err(), Error::UnknownTable { table: "w".into() });
}

#[test]
fn workers_who_send_different_rates_are_each_told_and_can_then_take_the_step() {
    let servers = start(1, |_| ParameterServer::builder().consistency(Consistency::sync(3)));
    let clients = ["a", "b", "c"].map(|name| join(&servers, name));
    let version = clients[0].create(TableSpec::dense("w", vec![0.0_f32], Sgd::new(1.0))).unwrap();
    let push = |(client, rate): (&Client, f64)| {
        let update =
            client.update("w", vec![1.0_f32], &version).rates(Rates::default().learning_rate(rate));
        client.start_push(Push::new(Step(0), [update]))
    };
    for ticket in clients.iter().zip([0.5, 0.25, 0.5]).map(push).collect::<Vec<_>>() {
        let error = ticket.wait().unwrap_err().to_string();
        assert!(error.contains("learning rate 0.5") && error.contains("0.25"), "{error}");
    }
    assert!(
        clients
            .iter()
            .zip([0.5; 3])
            .map(push)
            .collect::<Vec<_>>()
            .into_iter()
            .all(|ticket| ticket.wait().is_ok())
    );
    assert_eq!(clients[0].pull("w").unwrap().values.as_slice::<f32>().unwrap(), [-0.5]);
}
