//! Servers that share a model.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ps_coordinator::storage::{reshard, rewind};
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
    for empty in [[&a, &fresh], [&fresh, &b]] {
        assert!(matches!(join(empty), Err(Error::OutOfStep { server: 1, .. })));
    }
    assert!(join([]).is_err() && fresh.stats().unwrap().place.is_none());
}

#[test]
fn a_server_in_another_mode_is_refused_by_name() {
    let sync = start(ParameterServer::builder().consistency(Consistency::sync(1)));
    let error = join([&start(ParameterServer::builder()), &sync]).unwrap_err().to_string();
    assert!(error.starts_with("server 2 of the list is sync"), "{error}");
}

#[test]
fn what_one_server_refuses_changes_none() {
    let small = ParameterServer::builder().shards(1).limits(Limits::default().memory_bytes(7000));
    let servers =
        [start(ParameterServer::builder()), start(small), start(ParameterServer::builder())];
    let client = join(&servers).unwrap();
    let (version, values) = (client.create(rows()).unwrap(), noise(0, 900));
    let full = [
        client.push_rows("rows", keys(), values.clone(), &version).map(drop),
        client.assign_rows("rows", keys(), values.clone()).map(drop),
        client.create(TableSpec::buffer("large", noise(0, 90_000))).map(drop),
        client.snapshot("large"),
    ];
    assert!(full.iter().all(|answer| matches!(answer, Err(Error::OutOfMemory { .. }))), "{full:?}");
    let error = client
        .push_rows("rows", [299], vec![0.0, f32::NAN, 0.0], &version)
        .unwrap_err()
        .to_string();
    assert!(error.contains("key 299"), "{error}");

    let stats = client.stats().unwrap();
    assert_eq!((stats.gradients_refused, stats.tables.len(), stats.snapshots.len()), (2, 1, 0));
    assert_eq!((&stats.tables[0].version, stats.tables[0].rows), (&version, 0));
}

#[test]
fn small_tensors_live_whole_and_balanced_and_need_only_their_own_server() {
    let servers = [(); 3].map(|()| start(ParameterServer::builder()));
    let client = join(&servers).unwrap();
    for (name, len) in
        [("a", 900), ("b", 500), ("c", 300), ("d", 300), ("e", 100), ("split", 1 << 16)]
    {
        client.create(TableSpec::dense(name, vec![0.0_f32; len], Sgd::new(1.0))).unwrap();
    }
    let homes: Vec<_> = client.stats().unwrap().tables.iter().map(|table| table.home).collect();
    assert_eq!(homes, [Some(0), Some(1), Some(2), Some(2), Some(1), None]);

    servers[2].shutdown();
    let weights = client.push_pull("b", vec![1.0_f32; 500], client.pull("b").unwrap()).unwrap();
    assert_eq!(weights.values.as_slice::<f32>().unwrap(), [-1.0; 500]);
    let error = client.push("split", vec![1.0_f32; 1 << 16], Version::new(0)).unwrap_err();
    assert!(
        matches!(&error, Error::Unreachable { address, .. } if address.contains("place 3")),
        "{error}"
    );
    assert_eq!(servers[0].stats().unwrap().tables[5].version.count(), 0);
}

#[test]
fn calls_that_do_not_wait_for_each_other_keep_their_order() {
    let client = join(&[(); 3].map(|()| start(ParameterServer::builder()))).unwrap();
    client.create(TableSpec::rows("t", 1, RowInit::Zeros, Sgd::new(1.0))).unwrap();
    let start = |number: u16| {
        let edit = client.start_edit(Edit::assign_rows("t", keys(), vec![f32::from(number); 300]));
        (edit, client.start_pull(Pull::new([Read::rows("t", keys())])))
    };
    for (number, (edit, pull)) in (0..).zip((0..100).map(start).collect::<Vec<_>>()) {
        assert_eq!(edit.wait().unwrap().count(), number + 1);
        let Weights { values, version, .. } = pull.wait().unwrap().weights.remove(0);
        assert!(
            version.count() > number
                && values.as_slice::<f32>().unwrap() == [version.count() as f32 - 1.0; 300]
        );
    }
}

/// Five workers push for three steps, the first of them wildly. Returns the weights.
fn steps_of_five(consistency: Consistency, servers: usize) -> Vec<f32> {
    let servers: Vec<_> =
        (0..servers).map(|_| start(ParameterServer::builder().consistency(consistency))).collect();
    let router = Router::new(servers).unwrap();
    let clients = [0, 1, 2, 3, 4].map(|name: usize| Client::join(router.clone(), name).unwrap());
    let tables =
        || tables().into_iter().map(|table| table.with_optimizer(Sgd::new(1.0).momentum(0.5)));
    let mut weights = Vec::new();
    for step in 0..3 {
        let push = |(number, client): (u64, &Client)| {
            let values = |len| {
                noise(10 * step + number, len)
                    .into_iter()
                    .map(|value| value * [1e6, 1.0, 0.9, 1.1, 1.2][number as usize])
                    .collect::<Vec<_>>()
            };
            let update = |table: TableSpec| {
                let gradients = table.initial().map_or_else(
                    || Gradients::rows(&keys()[number as usize..][..3], values(9)),
                    |initial| values(initial.len()).into(),
                );
                client.update(table.name().clone(), gradients, client.create(table).unwrap())
            };
            client.start_push(
                Push::new(client.step(), tables().map(update))
                    .then_pull(tables().map(|table| read(&table))),
            )
        };
        for ticket in (0..).zip(&clients).map(push).collect::<Vec<_>>() {
            weights = ticket.wait().unwrap().weights;
        }
    }
    weights.into_iter().flat_map(|weights| weights.values.into_vec::<f32>().unwrap()).collect()
}

#[test]
fn sync_steps_and_rounds_give_the_bits_of_one_server() {
    use AveragingStrategy::*;
    let rounds = [
        Arithmetic,
        Median,
        TrimmedMean { trim: 0.2 },
        Krum { faulty: 1 },
        MultiKrum { faulty: 1, keep: 2 },
    ];
    for mode in rounds
        .map(|strategy| Rounds::new(5, strategy).into())
        .into_iter()
        .chain([Consistency::sync(5)])
    {
        assert!(steps_of_five(mode, 3) == steps_of_five(mode, 1), "{mode}");
    }
}

#[test]
fn rounds_clip_by_the_norm_of_all_parts() {
    for strategy in [AveragingStrategy::Arithmetic, AveragingStrategy::Krum { faulty: 1 }] {
        let mode = Rounds::new(5, Merge::from(strategy).max_change(50.0)).into();
        let (group, lone) = (steps_of_five(mode, 3), steps_of_five(mode, 1));
        assert!(
            group
                .iter()
                .zip(lone)
                .all(|(ours, theirs)| (ours - theirs).abs() <= 1e-5 * theirs.abs().max(1.0))
        );
    }
}

fn read(table: &TableSpec) -> Read {
    table.initial().map_or_else(|| Read::rows(table.name(), keys()), |_| Read::dense(table.name()))
}

/// Tables of every kind, with state, and small ones that leave some servers nothing.
fn tables() -> [TableSpec; 6] {
    let matrix = Tensor::from(noise(1, 510 * 130)).reshape([510, 130]).unwrap();
    [
        rows(),
        TableSpec::rows("expiring", 3, RowInit::Zeros, Sgd::new(0.1).momentum(0.9)).expire_after(2),
        TableSpec::dense("long", noise(2, 70_001), Adam::new(0.1)),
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
    let reads =
        tables().each_ref().map(read).into_iter().flat_map(|read| [read.clone().kept(), read]);
    client
        .start_pull(Pull::new(reads))
        .wait()
        .unwrap()
        .weights
        .into_iter()
        .map(|weights| weights.values)
        .collect()
}

/// Passes calls on, except that it loses the first server's log while it `is_deaf`, as if the client had died.
struct Forgetful(Server, Arc<AtomicBool>);

impl Connection for Forgetful {
    fn submit(&self, call: Call, reply: Reply) {
        if call.caller.place.index > 0
            && matches!(call.request, Request::Group)
            && self.1.load(SeqCst)
        {
            return reply(Err(Error::unknown("it was lost")));
        }
        self.0.submit(call, reply)
    }
}

#[test]
fn a_push_that_nobody_delivered_survives_a_stop_without_a_journal_and_a_reshard() {
    let root = tempfile::tempdir().unwrap();
    let [a, b, one] = ["a", "b", "one"].map(|name| root.path().join(name));
    let open =
        |folder| start(ParameterServer::builder().storage(Storage::new(folder).journal(false)));
    let push_and_die = || {
        let is_deaf = Arc::new(AtomicBool::new(false));
        let client = Client::join(
            Router::new([&a, &b].map(|folder| Forgetful(open(folder), is_deaf.clone()))).unwrap(),
            "a",
        )
        .unwrap();
        let version =
            client.create(TableSpec::rows("t", 1, RowInit::Zeros, Sgd::new(1.0))).unwrap();
        client.stats().unwrap();
        is_deaf.store(true, SeqCst);
        client.push_rows("t", keys(), vec![-1.0_f32; 300], version).unwrap();
    };
    let values =
        |client: Client| client.pull_rows("t", keys()).unwrap().values.into_vec::<f32>().unwrap();
    push_and_die();
    assert_eq!(values(join(&[open(&a), open(&b)]).unwrap()), [1.0; 300]);
    push_and_die();
    reshard(&[&a, &b], &[&one]).unwrap();
    assert_eq!(values(join([&open(&one)]).unwrap()), [2.0; 300]);
}

#[test]
fn a_server_from_an_old_backup_is_noticed_and_the_group_goes_back_to_one_moment() {
    for lost in 0..2 {
        let root = tempfile::tempdir().unwrap();
        let folders = ["a", "b"].map(|name| root.path().join(name));
        let open = || {
            folders
                .each_ref()
                .map(|folder| start(ParameterServer::builder().storage(Storage::new(folder))))
        };
        let (client, backup) = (join(&open()).unwrap(), root.path().join("backup"));
        client.create(TableSpec::rows("t", 1, RowInit::Zeros, Sgd::new(1.0))).unwrap();
        let push = || {
            client.start_push(Push::new(
                client.step(),
                [client.update("t", Gradients::rows(keys(), vec![-1.0_f32; 300]), Version::new(0))],
            ))
        };
        // The checkpoint is taken while pushes are under way.
        let tickets: Vec<_> = (0..20).map(|_| push()).collect();
        let step = std::thread::scope(|scope| {
            scope.spawn(|| (0..50).for_each(|_| drop(push().wait().unwrap())));
            client.checkpoint().unwrap().step.0
        });
        push().wait().unwrap();
        assert_eq!(client.stats().unwrap().version, 71);
        drop((tickets, client));
        fs::create_dir(&backup).unwrap();
        fs::rename(folders[lost].join("checkpoint-00000001"), backup.join("checkpoint-00000001"))
            .unwrap();
        fs::remove_dir_all(&folders[lost])
            .and_then(|()| fs::rename(&backup, &folders[lost]))
            .unwrap();

        assert!(matches!(join(&open()), Err(Error::OutOfStep { server: 1, .. })));
        assert!(rewind(&[&folders[1], &folders[0]]).is_err());
        assert!(rewind(&folders).unwrap().iter().all(|checkpoint| checkpoint.step.0 == step));
        let client = join(&open()).unwrap();
        client.push_rows("t", keys(), vec![-1.0_f32; 300], Version::new(0)).unwrap();
        assert_eq!(
            client.pull_rows("t", keys()).unwrap().values.as_slice::<f32>().unwrap(),
            [step as f32 + 1.0; 300]
        );
    }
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

#[test]
fn the_last_common_checkpoint_outlasts_those_that_the_first_server_takes_alone() {
    let root = tempfile::tempdir().unwrap();
    let folders = ["a", "b"].map(|name| root.path().join(name));
    let servers = folders
        .each_ref()
        .map(|folder| start(ParameterServer::builder().storage(Storage::new(folder).keep(1))));
    let client = join(&servers).unwrap();
    let version = client.create(rows()).unwrap();
    client.checkpoint().unwrap();
    servers[1].shutdown();
    let own_key =
        (0..99).find(|&key| servers[0].stats().unwrap().place.unwrap().holder(key) == 0).unwrap();
    for _ in 0..3 {
        client.push_rows("rows", [own_key], noise(0, 3), &version).unwrap();
        servers[0].checkpoint().unwrap();
    }
    drop((client, servers));
    assert_eq!(rewind(&folders).unwrap()[0].number, 1);
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy(&from, &to) } else { _ = fs::copy(from, to).unwrap() }
    }
}

/// Release 0.1.0 wrote these folders, and crashed in the second stage of a job. Each of its three tasks raised the rows
/// by 1, the first also raised the tensor, and the review after the second kept the rows.
#[test]
fn a_group_of_format_version_1_opens_whole_and_its_job_goes_on() {
    for is_resharded in [false, true] {
        let root = tempfile::tempdir().unwrap();
        copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/worker/format-1"), root.path());
        let [old, new] =
            [["a", "b"], ["x", "y"]].map(|names| names.map(|name| root.path().join(name)));
        if is_resharded {
            reshard(&old, &new).unwrap();
        }
        let open = |folder| start(ParameterServer::builder().storage(Storage::new(folder)));
        let servers = if is_resharded { new } else { old }.map(open);
        let values = |client: &Client| {
            let rows = Read::rows("rows", &keys()[..8]);
            let pull = Pull::new([Read::dense("tensor"), rows.clone(), rows.kept()]);
            let weights = client.start_pull(pull).wait().unwrap().weights;
            weights.into_iter().map(|one| one.values.into_vec::<f32>().unwrap()).collect::<Vec<_>>()
        };
        let reader = Client::reader(Router::new(servers.clone()).unwrap()).unwrap();
        assert_eq!(values(&reader), [vec![1.0; 4100], vec![3.0; 8], vec![2.0; 8]]);

        let client = join(&servers).unwrap();
        client.start_job(JobSpec::new("job", 2, [])).unwrap();
        let Assignment::Train { task, .. } = client.lease().unwrap() else { panic!("no task") };
        assert_eq!(task, Task { stage: 1, index: 1 });
        let updates = [
            client.update("tensor", vec![-1.0_f32; 4100], Version::new(0)),
            client.update(
                "rows",
                Gradients::rows(&keys()[..8], vec![-1.0_f32; 8]),
                Version::new(0),
            ),
        ];
        client.start_push(Push::new(client.step(), updates).task(task)).wait().unwrap();
        assert_eq!(values(&reader), [vec![2.0; 4100], vec![4.0; 8], vec![2.0; 8]]);
    }
}
