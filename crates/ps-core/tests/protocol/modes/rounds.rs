//! Rounds on the live server.

use std::time::Duration;

use ps_core::AveragingStrategy::*;
use ps_core::*;

use crate::rig::{Rig, TIMEOUT, push};

const DEADLINE: Duration = Duration::from_secs(5);
const NODES: [&str; 5] = ["a", "b", "c", "d", "e"];

fn rig(rounds: Rounds) -> Rig {
    Rig::new(rounds.into(), &NODES[..rounds.nodes])
}

fn place(rig: &mut Rig, name: &str) -> Assignment {
    let Ok(Response::Assigned(assignment)) = rig.call(name, Request::Lease(Lease::default()))
    else {
        unreachable!()
    };
    assignment
}

#[test]
fn the_server_merges_dense_tables_rows_and_buffers_as_a_merger_does() {
    const LEN: usize = 70_000;
    let strategies = [
        Arithmetic,
        WeightedBySpeed,
        Momentum { momentum: 0.9 },
        Median,
        TrimmedMean { trim: 0.2 },
        Krum { faulty: 1 },
        MultiKrum { faulty: 1, keep: 3 },
    ];
    let others = [
        Merge::diloco().strategy(Median).max_change(160.0),
        Merge::fed_adam(0.01).max_change(160.0),
    ];
    let noise = |seed, len| {
        (0..len)
            .map(|index| (seed::derive(seed, index as u64) % 2001) as f32 / 1000.0 - 1.0)
            .collect::<Vec<_>>()
    };
    let reads =
        || [Read::dense("dense"), Read::rows("rows", [0, 1, 2, 3, 4, 5]), Read::dense("buffer")];

    for merge in strategies.map(Merge::from).into_iter().chain(others) {
        let mut rig = rig(Rounds::new(5, merge));
        rig.create(TableSpec::dense("dense", noise(0, LEN), Rounds::plain_optimizer()));
        rig.create(TableSpec::rows("rows", 1, RowInit::Zeros, Rounds::plain_optimizer()));
        rig.create(TableSpec::buffer("buffer", vec![1.0_f32]));
        let mut merger =
            Merger::<f32>::new(merge, reads().map(|read| rig.values(read).into()).into(), &[2])
                .unwrap();

        for round in 0..2 {
            let mut models = Vec::new();
            for (node, name) in (0..).zip(NODES) {
                let scaled = |len| {
                    noise(1 + 10 * round + node, len)
                        .iter()
                        .map(|value| value * (1.0 + node as f32 / 10.0))
                        .collect::<Vec<_>>()
                };
                let (dense, mut rows, buffer) = (scaled(LEN), scaled(6), vec![node as f32]);
                // Each node lacks one row.
                rows[node as usize] = 0.0;
                let (keys, sent): (Vec<u64>, Vec<f32>) =
                    (0..).zip(&rows).filter(|(key, _)| *key != node).unzip();
                let trained = |tensor: usize, change: &[f32]| -> Vec<f32> {
                    merger.model()[tensor]
                        .as_slice::<f32>()
                        .unwrap()
                        .iter()
                        .zip(change)
                        .map(|(old, change)| old - change)
                        .collect()
                };
                let (size, time) = (1.0 + node as f64, Duration::from_secs(1 + node % 2));
                // A server trusts no weight beyond the second largest.
                let trusted =
                    if matches!(merge.strategy, MultiKrum { .. }) { size.min(4.0) } else { size };
                models.push(
                    NodeUpdate::new(name, [trained(0, &dense), trained(1, &rows), buffer.clone()])
                        .weight(trusted)
                        .compute_time(time),
                );

                let mut push = push(name, round, round, 0.0).weight(size);
                let update = |(table, change)| {
                    GradientUpdate::new(name, table, change, Step(round), Version::new(round))
                };
                push.updates = [
                    ("dense", dense.into()),
                    ("rows", Gradients::rows(keys, sent)),
                    ("buffer", buffer.into()),
                ]
                .map(update)
                .into();
                push.compute_time = Some(time);
                rig.send(name, Request::Push(push));
            }
            merger.merge(&models, &OneThread).unwrap();
            for (read, expected) in reads().into_iter().zip(merger.model()) {
                let mut pairs =
                    rig.values(read).into_iter().zip(expected.as_slice::<f32>().unwrap());
                assert!(
                    pairs.all(|(actual, expected)| (actual - expected).abs() < 1e-5),
                    "{merge:?}"
                );
            }
        }
    }
}

#[test]
fn a_round_closes_at_its_deadline_and_the_late_get_the_new_model() {
    let mut rig = rig(Rounds::new(3, Federated).quorum(2).deadline(DEADLINE));
    let first = rig.send("b", Request::Push(push("b", 0, 0, 1.0)));
    rig.send("a", Request::Push(push("a", 0, 0, 3.0)));
    assert!(rig.is_held(first));
    rig.pass(DEADLINE);
    let Ok(Response::Pushed(Pushed { round: Some(report), .. })) = rig.take(first) else {
        panic!("not merged")
    };
    assert_eq!((report.round, &*report.participants), (Step(0), &["a".into(), "b".into()][..]));

    for _resent in 0..2 {
        let late = push("c", 0, 0, 9.0).then_pull([Read::dense("w")]);
        let Err(Error::LateUpdate { open: Step(1), weights, .. }) =
            rig.call("c", Request::Push(late))
        else {
            panic!("not late")
        };
        assert_eq!(
            (weights[0].values.as_slice().unwrap(), weights[0].version.count()),
            (&[-2.0_f32][..], 1)
        );
    }
}

#[test]
fn a_late_node_gets_no_copy_of_the_model_beyond_the_memory_limit() {
    let mut limits = Limits::default();
    limits.memory_bytes = 1 << 20;
    let mut rig = Rig::with_limits(Rounds::new(1, Federated).into(), limits, &["a"]);
    rig.call("a", Request::Push(push("a", 0, 0, 1.0))).unwrap();
    let _all_room = rig.sequencer.memory().count_request(1 << 30);
    let late = rig.call("a", Request::Push(push("a", 1, 0, 1.0).then_pull([Read::dense("w")])));
    assert!(matches!(late, Err(Error::LateUpdate { weights, .. }) if weights.is_empty()));
}

#[test]
fn below_its_quorum_a_round_keeps_its_updates_past_the_deadline() {
    let mut rig = rig(Rounds::new(3, Federated).quorum(2).deadline(DEADLINE));
    let kept = rig.send("a", Request::Push(push("a", 0, 0, 1.0)));
    rig.pass(3 * DEADLINE);
    rig.call("b", Request::Push(push("b", 0, 0, 3.0))).unwrap();
    rig.take(kept).unwrap();
    assert_eq!(rig.weight(), (-2.0, 1));
}

#[test]
fn a_round_that_cannot_reach_its_quorum_says_what_it_lacks() {
    let mut rig = rig(Rounds::new(2, Federated).quorum(2));
    let held = rig.send("a", Request::Push(push("a", 0, 0, 1.0)));
    rig.call("b", Request::Leave).unwrap();
    rig.pass(TIMEOUT);
    assert!(
        matches!(rig.take(held), Err(Error::TimedOut { waiting_for, .. }) if waiting_for.unjoined == 1)
    );
}

#[test]
fn a_bad_or_repeated_update_is_refused_alone() {
    let mut rig = rig(Rounds::new(2, Federated).quorum(2));
    rig.send("a", Request::Push(push("a", 0, 0, 1.0)));
    let mut misshapen = push("b", 4, 0, 1.0);
    misshapen.updates[0].gradients = vec![1.0_f32; 2].into();
    let weighted = |sequence, weight| push("b", sequence, 0, 1.0).weight(weight);
    for bad in [
        push("b", 0, 0, f32::NAN),
        weighted(1, -1.0),
        weighted(2, f64::NAN),
        weighted(3, f64::INFINITY),
        misshapen,
    ] {
        rig.call("b", Request::Push(bad)).unwrap_err();
    }
    assert!(matches!(
        rig.call("a", Request::Push(push("a", 1, 0, 7.0))),
        Err(Error::SlotFilled { .. })
    ));
    rig.call("stranger", Request::Push(push("stranger", 0, 0, 7.0))).unwrap_err();
    rig.call("b", Request::Push(push("b", 5, 0, 3.0))).unwrap();
    assert_eq!(rig.weight(), (-2.0, 1));
}

#[test]
fn a_seed_picks_each_rounds_sample_and_the_last_round_ends_training() {
    let samples = |seed| {
        let mut rig = rig(Rounds::new(5, Federated).sample(2, seed).max_rounds(8));
        let round = |round| {
            let (drawn, others): (Vec<_>, Vec<_>) = NODES
                .into_iter()
                .partition(|name| place(&mut rig, name) == Assignment::Round(Step(round)));
            let refusal = rig.call(others[0], Request::Push(push(others[0], round, round, 1.0)));
            assert!(drawn.len() == 2 && matches!(refusal, Err(Error::NotInRound { .. })));
            for name in &drawn {
                rig.send(name, Request::Push(push(name, round, round, 1.0)));
            }
            drawn
        };
        let samples: Vec<_> = (0..8).map(round).collect();
        assert_eq!(rig.stats().waiting_for, None, "finished rounds wait for nobody");
        assert_eq!(rig.weight(), (-8.0, 8));
        assert!(matches!(place(&mut rig, "a"), Assignment::Finished { .. }));
        samples
    };
    assert_eq!(samples(1), samples(1));
    assert_ne!(samples(1), samples(2));
    assert!(NODES.iter().all(|name| samples(1).concat().contains(name)));
}

#[test]
fn a_drawn_node_that_goes_is_replaced_and_a_newcomer_takes_part() {
    let mut rig = rig(Rounds::new(1, Federated).sample(1, 0));
    rig.join("late");
    let waiting = rig.send("late", Request::Lease(Lease::new(Vec::new(), true)));
    assert!(rig.is_held(waiting));
    rig.call("a", Request::Leave).unwrap();
    assert!(matches!(rig.take(waiting), Ok(Response::Assigned(Assignment::Round(Step(0))))));
}

#[test]
fn a_robust_round_refuses_a_nodes_own_rates_and_a_median_refuses_top_k() {
    let mut rig = rig(Rounds::new(3, Median));
    let (mut hasty, mut sparse) = (push("a", 0, 0, 1.0), push("a", 1, 0, 1.0));
    hasty.updates[0].rates.learning_rate = Some(1e6);
    sparse.updates[0].gradients = Gradients::Compressed {
        keys: None,
        values: Compression::TopK(1.0).compress(&mut [1.0]).unwrap(),
    };
    for (push, cause) in [(hasty, "rates"), (sparse, "top-k")] {
        assert!(rig.call("a", Request::Push(push)).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn a_liar_who_is_alone_by_the_deadline_or_with_a_buffer_gets_nowhere() {
    for strategy in [Median, MultiKrum { faulty: 1, keep: 5 }] {
        for others_send_it in [false, true] {
            let mut rig = rig(Rounds::new(5, strategy).deadline(DEADLINE));
            rig.create(TableSpec::buffer("variance", vec![1.0_f32]));
            for (name, variance) in [("a", -1e9_f32), ("b", 1.0), ("c", 1.0)] {
                assert_eq!(rig.weight(), (0.0, 0));
                let mut push = push(name, 0, 0, 1.0);
                let update =
                    GradientUpdate::new(name, "variance", vec![variance], Step(0), Version::new(0));
                push.updates.extend((name == "a" || others_send_it).then_some(update));
                rig.send(name, Request::Push(push));
                rig.pass(DEADLINE);
            }
            assert_eq!((rig.weight(), rig.values(Read::dense("variance"))), ((-1.0, 1), vec![1.0]));
        }
    }
}

#[test]
fn the_median_of_many_rows_counts_a_row_that_a_node_lacks_as_unchanged() {
    let mut rig = rig(Rounds::new(3, Median));
    rig.create(TableSpec::rows("rows", 1000, RowInit::Zeros, Rounds::plain_optimizer()));
    for (name, keys) in [("a", 0..200), ("b", 100..300), ("c", 150..400)] {
        let values: Vec<f32> = keys.clone().flat_map(|key| [-(key as f32); 1000]).collect();
        let mut push = push(name, 0, 0, 0.0);
        push.updates[0] = GradientUpdate::new(
            name,
            "rows",
            Gradients::rows(keys.collect::<Vec<u64>>(), values),
            Step(0),
            Version::new(0),
        );
        rig.send(name, Request::Push(push));
    }
    let expected =
        (0..400).flat_map(|key| [if (100..300).contains(&key) { key as f32 } else { 0.0 }; 1000]);
    assert!(
        rig.values(Read::rows("rows", (0..400).collect::<Vec<u64>>())).into_iter().eq(expected)
    );
}

fn sit_out(name: &str, sequence: u64, step: u64) -> Request {
    let mut push = push(name, sequence, step, 0.0).weight(0.0).then_pull([Read::dense("w")]);
    push.updates.clear();
    Request::Push(push)
}

fn names(nodes: &[WorkerId]) -> Vec<&str> {
    nodes.iter().map(WorkerId::as_str).collect()
}

#[test]
fn a_member_sets_no_rates_and_edits_nothing_but_a_guest_may() {
    let mut rig = rig(Rounds::new(1, Federated));
    let mut hasty = push("a", 0, 0, 1.0);
    hasty.updates[0].rates.learning_rate = Some(0.5);
    let id = |sequence| Some(PushId { sequence, answered_below: 0 });
    let (mut edit, mut drop) =
        (Edit::assign("w", vec![9.0_f32]), Manage::from(TableAction::Drop("w".into())));
    (edit.id, drop.id) = (id(1), id(2));
    for request in [Request::Push(hasty), Request::Edit(edit), Request::Manage(drop)] {
        assert!(rig.call("a", request).unwrap_err().to_string().contains("guest"));
    }
    assert_eq!(rig.weight(), (0.0, 0));
    rig.guest(Request::Edit(Edit::assign("w", vec![9.0_f32]))).unwrap();
    assert_eq!(rig.weight(), (9.0, 1));
}

#[test]
fn a_round_goes_on_without_a_refused_node_unless_its_quorum_needs_that_node() {
    let mut rig = rig(Rounds::new(3, Median));
    rig.call("a", Request::Push(push("a", 0, 0, f32::NAN))).unwrap_err();
    assert!(matches!(place(&mut rig, "a"), Assignment::Idle));
    rig.send("b", Request::Push(push("b", 0, 0, 1.0)));
    rig.call("c", Request::Push(push("c", 0, 0, 3.0))).unwrap();
    assert_eq!(rig.weight(), (-2.0, 1));
    assert!(rig.stats().rounds[0].refused["a"].contains("NaN"));

    for name in ["a", "b"] {
        rig.call(name, Request::Push(push(name, 1, 1, f32::NAN))).unwrap_err();
    }
    let held = rig.send("c", Request::Push(push("c", 1, 1, 1.0)));
    assert!(matches!(place(&mut rig, "a"), Assignment::Round(Step(1))));
    rig.send("a", Request::Push(push("a", 2, 1, 1.0)));
    rig.call("b", Request::Push(push("b", 2, 1, f32::NAN))).unwrap_err();
    rig.take(held).unwrap();
}

#[test]
fn a_node_that_sits_out_counts_for_nothing_and_gets_the_new_model() {
    for strategy in [Arithmetic, Median, Krum { faulty: 0 }] {
        let mut rig = rig(Rounds::new(3, strategy).quorum(2));
        let resting = rig.send("a", sit_out("a", 0, 0));
        let first = rig.send("b", Request::Push(push("b", 0, 0, 4.0)));
        assert!(rig.is_held(resting) && rig.is_held(first));
        rig.call("c", Request::Push(push("c", 0, 0, 4.0))).unwrap();
        let Ok(Response::Pushed(pushed)) = rig.take(resting) else { panic!() };
        assert_eq!(names(&pushed.round.unwrap().participants), ["b", "c"]);
        assert_eq!(pushed.weights[0].values.as_slice::<f32>().unwrap(), [-4.0]);

        for name in ["a", "b", "c"] {
            rig.send(name, sit_out(name, 1, 1));
        }
        let stats = rig.stats();
        assert_eq!((stats.version, rig.weight()), (2, (-4.0, 1)));
        assert_eq!((names(&stats.rounds[0].sat_out), stats.rounds[1].updates), (vec!["a"], 0));
        rig.call("a", Request::Push(push("a", 2, 2, 1.0).weight(0.0))).unwrap_err();
    }
}

#[test]
fn under_a_robust_strategy_no_claimed_weight_counter_or_lone_buffer_dominates() {
    for strategy in [Median, TrimmedMean { trim: 0.2 }, MultiKrum { faulty: 1, keep: 4 }] {
        let mut rig = rig(Rounds::new(5, strategy));
        rig.create(TableSpec::buffer("count", vec![0_i64]));
        rig.create(TableSpec::buffer("mask", vec![1.0_f32]));
        for (name, change) in NODES.into_iter().zip([2.0, 1.0, 1.0, 1.0, 9.0]) {
            let is_liar = name == "a";
            let mut push = push(name, 0, 0, change).weight(if is_liar { 1e100 } else { 10.0 });
            let update = |table, values: Gradients| {
                GradientUpdate::new(name, table, values, Step(0), Version::new(0))
            };
            push.updates.push(update("count", vec![if is_liar { i64::MAX } else { 3 }].into()));
            push.updates.extend(is_liar.then(|| update("mask", vec![0.0_f32].into())));
            rig.send(name, Request::Push(push));
        }
        assert!((-1.34..=-1.0).contains(&rig.weight().0), "{strategy}");
        assert_eq!(rig.read(Read::dense("count")).unwrap().values.as_slice::<i64>().unwrap(), [3]);
        assert_eq!(rig.values(Read::dense("mask")), [1.0]);
        let left_out = if matches!(strategy, MultiKrum { .. }) { &["e"][..] } else { &[] };
        assert_eq!(names(&rig.stats().rounds[0].left_out), left_out);
    }
}

#[test]
fn a_buffered_round_merges_its_first_updates_and_scales_down_the_late() {
    let mut rig = rig(Rounds::new(3, Federated).buffer(2).max_rounds(4));
    for round in 0..3 {
        rig.send("a", Request::Push(push("a", round, round, 1.0)));
        rig.call("b", Request::Push(push("b", round, round, 1.0))).unwrap();
    }
    // Three rounds late, so it is halved.
    rig.send("c", Request::Push(push("c", 0, 0, 8.0)));
    let again = rig.call("c", Request::Push(push("c", 1, 0, 8.0)));
    assert!(matches!(again, Err(Error::SlotFilled { .. })));
    rig.call("a", Request::Push(push("a", 3, 3, 2.0))).unwrap();
    assert_eq!(rig.weight(), (-3.0 - f32::midpoint(8.0 / 2.0, 2.0), 4));
    assert!(matches!(
        rig.call("b", Request::Push(push("b", 3, 3, 1.0))),
        Err(Error::LateUpdate { .. })
    ));
}

#[test]
fn the_history_has_weighted_means_and_stays_within_its_limit() {
    let mut rig = rig(Rounds::new(3, Federated).deadline(DEADLINE));
    rig.send("a", Request::Push(push("a", 0, 0, 0.0).metric("loss", 4.0).metric("own", 1.0)));
    let held = rig.send("b", Request::Push(push("b", 0, 0, 0.0).weight(3.0).metric("loss", 8.0)));
    rig.pass(DEADLINE);
    let Ok(Response::Pushed(pushed)) = rig.take(held) else { panic!() };
    assert_eq!(*pushed.round.unwrap().metrics, [("loss".into(), 7.0), ("own".into(), 1.0)].into());

    let mut evaluate = |name, step, weight, accuracy| {
        let metrics = [("accuracy".into(), accuracy)].into();
        rig.call(name, Request::Evaluate(Evaluation::new(Step(step), weight, metrics))).is_ok()
    };
    assert!(
        evaluate("a", 1, 1.0, 0.9) && evaluate("a", 1, 1.0, 0.25) && evaluate("c", 1, 3.0, 0.75)
    );
    assert!(
        !(evaluate("a", 2, 1.0, 0.5)
            || evaluate("a", 1, 1.0, f64::NAN)
            || evaluate("stranger", 1, 1.0, 0.5))
    );
    let round = rig.stats().rounds.remove(0);
    assert_eq!((round.evaluation["accuracy"], names(&round.missing)), (0.625, vec!["c"]));

    let mut rig = self::rig(Rounds::new(1, Federated));
    for round in 0..=limits::MAX_HISTORY_ROUNDS as u64 {
        rig.call("a", Request::Push(push("a", round, round, 0.0))).unwrap();
    }
    let rounds = rig.stats().rounds;
    assert_eq!((rounds.len(), rounds[0].round), (limits::MAX_HISTORY_ROUNDS, Step(1)));
}

#[test]
fn a_drawn_node_that_sits_out_or_is_refused_is_replaced() {
    let mut rig = rig(Rounds::new(5, Median).sample(3, 0));
    let drawn = |rig: &mut Rig| -> Vec<_> {
        NODES.into_iter().filter(|name| matches!(place(rig, name), Assignment::Round(_))).collect()
    };
    let first = drawn(&mut rig);
    rig.send(first[0], sit_out(first[0], 0, 0));
    rig.call(first[1], Request::Push(push(first[1], 0, 0, f32::NAN))).unwrap_err();
    for name in drawn(&mut rig) {
        rig.send(name, Request::Push(push(name, 0, 0, 1.0)));
    }
    assert_eq!((rig.weight(), rig.stats().rounds[0].updates), ((-1.0, 1), 3));
}

#[test]
fn the_median_of_two_is_taken_neither_of_a_buffer_nor_of_buffered_updates() {
    let mut rig = rig(Rounds::new(3, Median));
    rig.create(TableSpec::buffer("variance", vec![1.0_f32]));
    for (name, variance) in [("a", None), ("b", Some(2.0_f32)), ("c", Some(1e15))] {
        let mut push = push(name, 0, 0, 1.0);
        let update = |variance| {
            GradientUpdate::new(name, "variance", vec![variance], Step(0), Version::new(0))
        };
        push.updates.extend(variance.map(update));
        rig.send(name, Request::Push(push));
    }
    assert_eq!((rig.weight(), rig.values(Read::dense("variance"))), ((-1.0, 1), vec![1.0]));

    let mut config = advanced::Config::new(Epoch(1), 1);
    for (strategy, buffer, is_valid) in
        [(Median, 2, false), (Median, 3, true), (TrimmedMean { trim: 0.2 }, 4, false)]
    {
        config.consistency = Rounds::new(9, strategy).buffer(buffer).into();
        assert_eq!(config.check().is_ok(), is_valid);
    }
}
