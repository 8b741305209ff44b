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
                models.push(
                    NodeUpdate::new(name, [trained(0, &dense), trained(1, &rows), buffer.clone()])
                        .weight(size)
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
    let mut rig = rig(Rounds::new(2, Federated));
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
