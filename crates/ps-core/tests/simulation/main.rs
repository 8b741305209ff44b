//! A deterministic simulation of the server's state machine, in virtual time.
//!
//! A seed picks a [`Scenario`](scenario::Scenario) and everything that goes wrong in it. At first
//! messages are delayed, duplicated and dropped, workers stall, die and restart, and a journalled
//! server crashes, while an independent model checks every turn of the server. Then all faults heal,
//! and the work must finish. [`group`] does the like for a group of servers and its routers, and
//! [`replicas`] for a primary and its replicas.
//!
//! `PARAMSERVE_SEEDS=0..100000 cargo test -p ps-core --test simulation` runs other seeds.

mod group;
mod oracle;
mod replicas;
mod round;
mod scenario;
mod server;
mod store;
mod timeline;
mod worker;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic;

use crate::group::Planted;
use crate::oracle::Tally;
use crate::scenario::Scenario;

fn seeds() -> Option<Range<u64>> {
    let text = std::env::var("PARAMSERVE_SEEDS").ok()?;
    let (start, end) = text.split_once("..").expect("PARAMSERVE_SEEDS is a range, such as 0..1000");
    Some(start.parse().unwrap()..end.parse().unwrap())
}

/// A simulation that no longer reaches the hard cases would pass, and prove nothing.
fn simulate(run: fn(u64) -> Tally, describe: fn(u64) -> String, hard_cases: &[&str]) {
    let mut seen = BTreeMap::new();
    for seed in seeds().unwrap_or(0..2000) {
        let Ok(tally) = panic::catch_unwind(|| run(seed)) else {
            panic!("failed with PARAMSERVE_SEEDS={seed}..{} {}", seed + 1, describe(seed));
        };
        for (what, count) in tally {
            *seen.entry(what).or_insert(0) += count;
        }
    }
    println!("{seen:#?}");
    assert!(seeds().is_some() || hard_cases.iter().all(|case| seen.contains_key(case)));
}

#[test]
fn the_promises_hold_under_faults_and_the_work_finishes_once_they_heal() {
    let hard_cases = [
        "eviction",
        "replacement",
        "repeat of an applied push",
        "repeat of a held push",
        "repeat of a refused push",
        "late push",
        "stale push",
        "step closed by quorum",
        "task handed out again",
        "timeout",
        "pull at the bound",
        "failed pull after a push",
        "crash",
        "repeat of a push that was applied before a crash",
        "round closed by its deadline",
        "update from a node that was not drawn",
        "late update answered with the model",
    ];
    simulate(world::run, |seed| format!("{:?}", Scenario::new(seed)), &hard_cases);
}

#[test]
fn a_group_applies_each_push_everywhere_or_nowhere_and_each_pull_is_one_version() {
    let hard_cases = [
        "crash of the first server",
        "crash of a follower",
        "death with a part staged",
        "death before a delivery",
        "lost message",
        "repeated message",
        "call tried again",
        "read that missed its place",
        "push of unknown outcome",
        "refused push",
        "pause for a checkpoint",
    ];
    simulate(|seed| group::run(seed, None), |_| "on a group".into(), &hard_cases);
}

#[test]
fn the_simulation_of_a_group_catches_planted_faults() {
    for fault in [Planted::ReceiptBeforeSync, Planted::DropOnOwnTimer, Planted::ReadOutsideTheOrder]
    {
        let is_caught = |seed| panic::catch_unwind(|| group::run(seed, Some(fault))).is_err();
        assert!((0..500).any(is_caught), "{fault:?}");
    }
}

#[test]
fn no_promotion_loses_or_repeats_an_acknowledged_push_and_no_former_primary_answers() {
    let hard_cases = [
        "promotion by the operator",
        "promotion through the arbiter",
        "two servers that take themselves for the primary",
        "fence",
        "return of a former primary",
        "restart of a primary",
        "lost disk",
        "copy",
        "copy of an earlier term refused",
        "silent standby dropped",
        "standby that left",
        "swap that came too late",
        "read from a replica",
    ];
    simulate(|seed| replicas::run(seed, None), |_| "with replicas".into(), &hard_cases);
}

#[test]
fn the_simulation_of_replicas_catches_planted_faults() {
    use replicas::Planted::*;
    for fault in
        [AnswerBeforeConfirmation, PullWithoutAskingTheStandby, IgnoredTerm, PromotionOutOfStep]
    {
        let is_caught = |seed| panic::catch_unwind(|| replicas::run(seed, Some(fault))).is_err();
        assert!((0..2000).any(is_caught), "{fault:?}");
    }
}

#[test]
fn a_seed_repeats_its_run() {
    assert!((0..20).all(|seed| world::run(seed) == world::run(seed)));
}
