//! Read replicas and standbys of a server in this process: their copies, their promotions, and what they refuse.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ps_coordinator::*;
use ps_worker::Client;

use crate::history::{member, requests, send_all, view, views};
use crate::memory_disk::{MemoryDisk, Trouble};
use crate::{call, guest, push_noise, rows_of, storage};

const PATIENCE: Duration = Duration::from_mins(1);

/// A connection to whichever server is plugged in, which it does not keep running.
#[derive(Clone, Default)]
struct Wire(Arc<Mutex<Weak<ParameterServer>>>);

impl Wire {
    fn to(server: &Arc<ParameterServer>) -> Self {
        Self(Arc::new(Arc::downgrade(server).into()))
    }

    fn plug(&self, server: Option<&Arc<ParameterServer>>) {
        *self.0.lock().unwrap() = server.map(Arc::downgrade).unwrap_or_default();
    }

    fn follow(&self, builder: ServerBuilder) -> Arc<ParameterServer> {
        let wire = self.clone();
        builder.follow("primary", move |_| Ok(wire.clone())).start().unwrap().into()
    }

    fn standby(&self, disk: &MemoryDisk) -> Arc<ParameterServer> {
        let standby = self.follow(journaled(disk).standby(true));
        standby.wait_until_current(PATIENCE).unwrap();
        standby
    }
}

impl Connection for Wire {
    fn submit(&self, call: Call, reply: Reply) {
        let unplugged =
            || Error::Unreachable { address: "primary".into(), cause: "unplugged".into() };
        let (wire, server) = (self.clone(), self.0.lock().unwrap().upgrade());
        let Some(server) = server else { return reply(Err(unplugged())) };
        let is_plugged = move || wire.0.lock().unwrap().strong_count() > 0;
        server.submit(
            call,
            Box::new(move |answer| reply(if is_plugged() { answer } else { Err(unplugged()) })),
        );
    }
}

fn small() -> ServerBuilder {
    ParameterServer::builder().limits(Limits::default().workers(8).held_pulls(8).queue_requests(32))
}

fn journaled(disk: &MemoryDisk) -> ServerBuilder {
    small().storage(storage(disk).journal(true))
}

fn start(builder: ServerBuilder) -> Arc<ParameterServer> {
    builder.start().unwrap().into()
}

fn replication(server: &ParameterServer) -> ReplicationStats {
    server.stats().unwrap().replication.unwrap()
}

fn until(holds: impl Fn() -> bool) {
    assert!(
        (0..12_000).any(|_| holds() || (std::thread::sleep(Duration::from_millis(5)), false).1)
    );
}

fn catch_up(replica: &ParameterServer, primary: &ParameterServer) {
    until(|| {
        replica.log_positions().applied == primary.log_positions().decided
            && replication(replica).is_serving
    });
}

fn hasty(server: &Arc<ParameterServer>) -> Client {
    Client::builder(server.clone()).timeout(Duration::from_millis(50)).guest("hasty").unwrap()
}

fn counter(server: &Arc<ParameterServer>) -> Client {
    server.create(TableSpec::dense("w", vec![0.0_f32], Sgd::new(1.0))).unwrap();
    guest(server)
}

fn raise(client: &Client) -> Result<Version> {
    client.push("w", vec![-1.0_f32], Version::new(0))
}

#[test]
fn a_replica_that_starts_at_any_point_ends_with_the_bits_of_its_primary() {
    let requests = requests(10_000);
    for joined in 0..requests.len() {
        let (own, theirs) = (MemoryDisk::default(), MemoryDisk::default());
        let primary = start(small().shards(2).storage(storage(&theirs).journal(joined % 2 == 0)));
        send_all(&primary, &requests[..joined]);
        let builder = if joined % 3 == 0 { journaled(&own) } else { small() };
        let replica = Wire::to(&primary).follow(builder.shards(1 + joined % 4));
        replica.wait_until_current(PATIENCE).unwrap();
        send_all(&primary, &requests[joined..]);
        catch_up(&replica, &primary);
        assert!(view(&replica) == view(&primary), "after {joined} requests");
    }
}

#[test]
fn policies_snapshots_and_changes_of_tables_reach_a_replica_by_copy_and_by_log() {
    let primary = start(small().shards(3));
    let client = guest(&primary);
    let table =
        TableSpec::rows("a", 4, RowInit::Zeros, Adam::new(0.1)).admit_after(2).max_rows(300);
    client.create(table.dtype(RowDType::BFloat16)).unwrap();
    let train = |table: &str, seeds: std::ops::Range<u64>| {
        seeds.for_each(|seed| {
            drop(
                push_noise(&client, table, 4, (seed * 40..seed * 40 + 120).collect(), seed)
                    .unwrap(),
            )
        })
    };
    train("a", 0..20);
    client.snapshot("early").unwrap();
    let replica = Wire::to(&primary).follow(small().shards(2));
    replica.wait_until_current(PATIENCE).unwrap();
    train("a", 20..30);
    client.rename("a", "b").unwrap();
    train("b", 30..35);
    catch_up(&replica, &primary);
    assert!(rows_of(&guest(&replica)) == rows_of(&client));
    client.restore("early").unwrap();
    train("a", 35..40);
    catch_up(&replica, &primary);
    assert!(rows_of(&guest(&replica)) == rows_of(&client));
}

#[test]
fn a_copy_leaves_the_chain_of_incremental_checkpoints_whole() {
    let disk = MemoryDisk::default();
    let primary = start(small().storage(storage(&disk)));
    let client = guest(&primary);
    client.create(TableSpec::rows("a", 1024, RowInit::Zeros, Sgd::new(1.0))).unwrap();
    push_noise(&client, "a", 1024, (0..1000).collect(), 0).unwrap();
    let full = primary.checkpoint().unwrap();
    push_noise(&client, "a", 1024, vec![1], 1).unwrap();
    Wire::to(&primary).follow(small()).wait_until_current(PATIENCE).unwrap();
    push_noise(&client, "a", 1024, vec![2], 2).unwrap();
    let next = primary.checkpoint().unwrap();
    assert!(next.number == full.number + 1 && next.bytes < full.bytes / 10);
    assert!(rows_of(&guest(&start(small().storage(storage(&disk.copy()))))) == rows_of(&client));
}

#[test]
fn a_replica_refuses_writes_with_the_address_and_holds_a_read_for_its_version() {
    let primary = start(small());
    let (wire, client) = (Wire::to(&primary), counter(&primary));
    let replica = wire.follow(small());
    let reader = guest(&replica);
    assert_eq!(reader.pull("w").unwrap().version.count(), 0);
    let refusal = Error::NotPrimary { primary: Some("primary".into()) };
    assert_eq!(raise(&reader), Err(refusal.clone()));
    assert_eq!(Client::join(replica.clone(), "a").unwrap_err(), refusal);

    let later =
        [Read::dense("w").at_least(Version::new(2)), Read::dense("new").at_least(Version::new(0))];
    let [of_w, of_new] = later.clone().map(|read| reader.start_pull(Pull::new([read])));
    let error = hasty(&replica).read(later[0].clone()).unwrap_err();
    assert!(error.to_string().contains(r#"has version 0 of table "w", and not 2"#), "{error}");
    assert!(matches!(client.read(later[0].clone()), Err(Error::FutureVersion { .. })));
    (0..2).for_each(|_| drop(raise(&client).unwrap()));
    client.create(TableSpec::buffer("new", vec![7_i64])).unwrap();
    assert_eq!(of_w.wait().unwrap().weights[0].values, vec![2.0_f32].into());
    assert_eq!(of_new.wait().unwrap().weights[0].values, vec![7_i64].into());
}

#[test]
fn a_reader_that_falls_behind_the_backlog_serves_until_it_has_a_new_copy() {
    for disk in [None, Some(MemoryDisk::default())] {
        let primary = start(small().limits(Limits::default().backlog_bytes(2000)));
        let (wire, client) = (Wire::to(&primary), counter(&primary));
        let replica = wire.follow(disk.as_ref().map_or_else(small, journaled));
        let reader = guest(&replica);
        client.create(TableSpec::rows("rows", 1, RowInit::Zeros, Sgd::new(1.0))).unwrap();
        push_noise(&client, "rows", 1, (0..5000).collect(), 0).unwrap();
        catch_up(&replica, &primary);
        let cursor = reader.page(Scan::new("rows", None, 10)).unwrap().next;

        wire.plug(None);
        let version = (0..100).fold(Version::new(0), |_, _| raise(&client).unwrap());
        until(|| {
            replication(&replica).problem.is_some_and(|problem| problem.contains("unplugged"))
        });
        let current = reader.start_pull(Pull::new([Read::dense("w").at_least(version)]));
        wire.plug(Some(&primary));
        while !current.is_ready() {
            let Weights { values, version, .. } =
                hasty(&replica).pull("w").or_else(|_| reader.pull("w")).unwrap();
            assert_eq!(values, vec![version.count() as f32].into());
        }
        assert_eq!(current.wait().unwrap().weights[0].version.count(), 100);
        // The copy has its rows in another order.
        assert!(matches!(
            reader.page(Scan::new("rows", cursor, 10)),
            Err(Error::ForeignCursor { .. })
        ));
    }
}

#[test]
fn a_power_cut_while_a_copy_is_installed_leaves_the_old_state_or_the_new() {
    let (requests, old) = (requests(5), MemoryDisk::default());
    let primary =
        start(journaled(&MemoryDisk::default()).limits(Limits::default().backlog_bytes(1)));
    let wire = Wire::to(&primary);
    send_all(&primary, &requests[..9]);
    catch_up(&wire.follow(journaled(&old)), &primary);
    send_all(&primary, &requests[9..]);
    let (views, healthy) = (views(&requests), old.copy());
    catch_up(&wire.follow(journaled(&healthy)), &primary);

    let mut seen = Vec::new();
    for operation in 0..=healthy.operations() {
        let (disk, link) = (old.copy(), wire.clone());
        disk.plan(Some((operation, Trouble::PowerCut)));
        if let Ok(replica) = journaled(&disk).follow("primary", move |_| Ok(link.clone())).start() {
            until(|| {
                disk.operations() > operation
                    || replica.log_positions().applied == primary.log_positions().decided
            });
        }
        for seed in 0..3 {
            let found =
                view(&Wire::default().follow(journaled(&disk.after_power_cut(seed * operation))));
            seen.push(
                [9, requests.len()]
                    .iter()
                    .position(|&done| views[done] == found)
                    .expect("a whole state"),
            );
        }
    }
    assert!(seen.contains(&0) && seen.contains(&1));
}

#[test]
fn a_promoted_standby_has_every_acknowledged_push_once_and_fences_the_old_primary() {
    let (requests, [first, second]) = (requests(5), [(); 2].map(|()| MemoryDisk::default()));
    let primary = start(journaled(&first));
    send_all(&primary, &requests[..7]);
    let standby = Wire::to(&primary).standby(&second);
    for (done, request) in requests.iter().enumerate().take(15).skip(7) {
        call(&primary, &member(), request.clone()).unwrap();
        let survivor = Wire::default().follow(journaled(&second.after_power_cut(0)));
        assert!(view(&survivor) == views(&requests[..=done])[done + 1], "{done}");
    }
    standby.advertise("standby:1");
    assert_eq!(standby.promote(false).unwrap().replication.unwrap().term, 2);
    send_all(&standby, &requests);
    assert!(Some(view(&standby)) == views(&requests).pop());

    until(|| replication(&primary).role == ServerRole::Fenced);
    assert_eq!(
        guest(&primary).pull("dense").unwrap_err(),
        Error::NotPrimary { primary: Some("standby:1".into()) }
    );
    drop(primary);
    let restarted = start(journaled(&first));
    assert!(matches!(hasty(&restarted).pull("dense"), Err(Error::Unknown { .. })));
    drop(restarted);
    let returned = Wire::to(&standby).standby(&first);
    assert!(view(&returned) == view(&standby));
    assert!(first.files("/store").keys().all(|path| !path.to_string_lossy().contains("undone")));
}

#[test]
fn a_primary_waits_for_a_silent_standby_until_the_operator_or_the_standby_says_otherwise() {
    let primary = start(small());
    let (wire, client, disk) = (Wire::to(&primary), counter(&primary), MemoryDisk::default());
    drop(wire.standby(&disk));
    raise(&client).unwrap();

    let standby = wire.standby(&disk);
    standby.advertise("standby:1");
    until(|| replication(&primary).replicas[0].address == "standby:1");
    wire.plug(None);
    for error in [hasty(&primary).pull("w").unwrap_err(), raise(&hasty(&primary)).unwrap_err()] {
        assert!(
            matches!(&error, Error::Unknown { reason } if reason.contains("standby:1")),
            "{error}"
        );
    }
    let waiting = client.start_pull(Pull::new([Read::dense("w")]));
    assert!(
        primary.promote(false).unwrap_err().to_string().contains("waits for its standby standby:1")
    );
    assert!(!waiting.is_ready());
    primary.promote(true).unwrap();
    assert_eq!(waiting.wait().unwrap().weights[0].version.count(), 2);
}

#[test]
fn a_replica_that_is_not_in_step_says_what_would_be_lost_and_a_forced_promotion_keeps_that_on_disk()
{
    let [first, second] = [(); 2].map(|()| MemoryDisk::default());
    let primary = start(journaled(&first));
    let (wire, client) = (Wire::to(&primary), counter(&primary));
    let reader = wire.follow(small());
    reader.wait_until_current(PATIENCE).unwrap();
    assert!(matches!(reader.promote(false), Err(Error::NotInStep { .. })));
    drop((wire.standby(&second), reader));
    raise(&client).unwrap();

    let stale = Wire::default().follow(journaled(&second).standby(true));
    let error = stale.promote(false).unwrap_err().to_string();
    assert!(error.contains("is at step 0") && error.contains("would be lost"), "{error}");
    stale.promote(true).unwrap();
    drop((client, primary));
    assert_eq!(guest(&Wire::to(&stale).standby(&first)).pull("w").unwrap().version.count(), 0);
    assert!(
        first
            .files("/store")
            .keys()
            .any(|path| path.to_string_lossy().contains("journal-1.undone"))
    );
}

#[test]
fn promoting_a_standby_that_was_dropped_unawares_keeps_the_later_changes_on_disk() {
    let [first, second] = [(); 2].map(|()| MemoryDisk::default());
    let primary = start(journaled(&first));
    let (wire, client) = (Wire::to(&primary), counter(&primary));
    let standby = wire.standby(&second);
    wire.plug(None);
    until(|| {
        primary.promote(true).is_ok()
            && replication(&primary).replicas.iter().all(|one| !one.is_awaited)
    });
    raise(&client).unwrap();
    standby.promote(false).unwrap();
    wire.plug(Some(&primary));
    until(|| replication(&primary).role == ServerRole::Fenced);
    drop((client, primary));

    // Until it has a copy, the old primary serves nothing, not even as it stops.
    let waiting = Wire::default().follow(journaled(&first).standby(true));
    let pull = guest(&waiting).start_pull(Pull::new([Read::dense("w")]));
    waiting.shutdown();
    assert!(matches!(pull.wait(), Err(Error::Stopped { .. })));
    drop(waiting);
    assert_eq!(guest(&Wire::to(&standby).standby(&first)).pull("w").unwrap().version.count(), 0);
    assert!(first.files("/store").keys().any(|path| path.to_string_lossy().contains(".undone")));
}

#[test]
fn no_replica_gives_up_its_state_for_an_empty_primary_a_backup_or_an_earlier_term() {
    let [first, second] = [(); 2].map(|()| MemoryDisk::default());
    let primary = start(journaled(&first));
    let (wire, client) = (Wire::to(&primary), counter(&primary));
    let (standby, reader) = (wire.standby(&second), wire.follow(small()));
    let backup = first.copy();
    assert_eq!(
        guest(&reader)
            .read(Read::dense("w").at_least(raise(&client).unwrap()))
            .unwrap()
            .version
            .count(),
        1
    );
    let refuses = |replica: &Arc<ParameterServer>, cause: &str| {
        until(|| replication(replica).problem.is_some_and(|problem| problem.contains(cause)));
        assert_eq!(guest(replica).pull("w").unwrap().version.count(), 1);
    };

    let (empty, unfenced) = (start(small()), start(journaled(&backup.copy())));
    wire.plug(Some(&empty));
    refuses(&standby, "another model");
    refuses(&reader, "another model");
    drop(reader);
    let disk = MemoryDisk::default();
    Wire::to(&primary).follow(journaled(&disk)).wait_until_current(PATIENCE).unwrap();
    refuses(&Wire::to(&unfenced).follow(journaled(&disk)), "has lost changes");
    let restored = start(journaled(&backup));
    wire.plug(Some(&restored));
    refuses(&standby, "has lost changes");
    assert_eq!(replication(&restored).role, ServerRole::Fenced);

    wire.plug(None);
    standby.promote(false).unwrap();
    drop(standby);
    // A supervisor restarts the promoted server with its old flags.
    let error = Wire::to(&primary)
        .follow(journaled(&second).standby(true))
        .wait_until_current(PATIENCE)
        .unwrap_err();
    assert!(error.to_string().contains("it is in term 1, and this server in term 2"), "{error}");
    assert_eq!(replication(&primary).role, ServerRole::Fenced);
}

#[test]
fn a_restarted_primary_gives_its_standby_the_last_records_without_a_copy() {
    let [first, second] = [(); 2].map(|()| MemoryDisk::default());
    let primary = start(journaled(&first));
    let (wire, client) = (Wire::to(&primary), counter(&primary));
    let _standby = wire.standby(&second);
    let checkpoints = |disk: &MemoryDisk| {
        disk.files("/store")
            .into_keys()
            .filter(|path| path.ends_with("manifest.json"))
            .collect::<Vec<_>>()
    };
    let before = checkpoints(&second);
    wire.plug(None);
    assert!(raise(&hasty(&primary)).is_err());
    drop((client, primary));

    let primary = start(journaled(&first));
    wire.plug(Some(&primary));
    assert_eq!(raise(&guest(&primary)).unwrap().count(), 2);
    assert_eq!(checkpoints(&second), before);
}

#[test]
fn a_standby_takes_the_mode_of_its_primary_and_refuses_another() {
    let primary = start(small().consistency(Consistency::sync(2)).lease(Duration::from_secs(30)));
    let (wire, disk) = (Wire::to(&primary), MemoryDisk::default());
    let error = wire
        .follow(small().consistency(Consistency::Async))
        .wait_until_current(PATIENCE)
        .unwrap_err();
    assert!(error.to_string().contains("give both the same settings"), "{error}");
    drop(wire.standby(&disk));
    let restarted = Wire::default().follow(journaled(&disk).standby(true));
    assert_eq!(restarted.promote(true).unwrap().consistency, Consistency::sync(2));
    drop(restarted);
    let mode = |builder| start(builder).stats().unwrap().consistency;
    assert_eq!(mode(journaled(&disk)), Consistency::sync(2));
    assert_eq!(mode(journaled(&disk).consistency(Consistency::Async)), Consistency::Async);
    assert_eq!(mode(journaled(&disk)), Consistency::Async);
}

#[test]
fn standbys_need_journals_and_leave_the_folder_of_another_model_alone() {
    let disk = MemoryDisk::default();
    let forgetful = start(small().storage(storage(&disk)));
    let refusal = |wire: Wire, builder| {
        wire.follow(builder).wait_until_current(PATIENCE).unwrap_err().to_string()
    };
    assert!(refusal(Wire::to(&forgetful), small().standby(true)).contains("needs its journal"));
    drop((counter(&forgetful), forgetful));
    assert!(small().standby(true).start().is_err());

    let primary = start(small());
    assert!(refusal(Wire::to(&primary), journaled(&disk)).contains("another model"));
    assert_eq!(start(journaled(&disk)).stats().unwrap().tables.len(), 1);
}
