//! The coordinator that needs no server.

use std::num::NonZero;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ps_coordinator::AveragingStrategy::*;
use ps_coordinator::*;

fn coordinator(nodes: usize, quorum: usize) -> DistributedCoordinator {
    let mut coordinator = DistributedCoordinator::new(Arithmetic, nodes, quorum, 3).unwrap();
    coordinator.initialize([vec![1.0_f32]]).unwrap();
    coordinator
}

fn update(node: usize, value: f32) -> NodeUpdate {
    NodeUpdate::new(node, [vec![value]])
}

fn value(result: &CommunicationResult) -> f32 {
    result.global_parameters[0].as_slice().unwrap()[0]
}

#[test]
fn four_updates_with_a_quorum_of_two_make_one_round_of_all_four() {
    let updates = [update(0, 1.0), update(1, 2.0), update(2, 3.0), update(3, 10.0)];
    let result = coordinator(4, 2).communication_round(updates).unwrap();
    assert_eq!(
        (result.round, value(&result), result.participants.len(), result.convergence_metric),
        (1, 4.0, 4, 3.0)
    );
}

#[test]
fn a_round_below_its_quorum_keeps_its_updates_and_says_so() {
    let mut coordinator = coordinator(3, 3);
    let result = coordinator.communication_round([update(2, 3.0)]).unwrap();
    assert!(!result.merged && !result.converged && result.should_continue);
    assert_eq!((result.round, value(&result), result.stats.missing_updates), (0, 1.0, 2));

    let state = coordinator.parameter_server_mut();
    state.submit(update(1, 99.0)).unwrap();
    state.submit(update(1, 4.0)).unwrap_err();
    state.withdraw(1).unwrap();
    state.submit(update(1, 4.0)).unwrap();
    assert_eq!(value(&coordinator.communication_round([update(0, 8.0)]).unwrap()), 5.0);
    assert_eq!(coordinator.parameter_server().pending().len(), 0);
}

#[test]
fn each_kind_of_bad_update_is_refused_alone() {
    let cases = [
        (update(2, f32::NAN), "sent NaN"),
        (NodeUpdate::new(2, [vec![1.0_f32; 2]]), "expected 1 values, got 2"),
        (NodeUpdate::new(2, [vec![1.0_f64]]), "expected f32"),
        (NodeUpdate::new(2, vec![vec![1.0_f32]; 2]), "expected 1 tensors"),
        (update(3, 9.0), "has no place"),
        (update(0, 9.0), "has already pushed"),
        (update(2, 9.0).round(1), "has no place in round 1"),
        (update(2, 9.0).weight(-1.0), "weight"),
        (update(2, 9.0).weight(f64::NAN), "weight"),
        (update(2, 9.0).weight(f64::INFINITY), "weight"),
        (update(2, 9.0).weight(f64::MAX), "weight"),
    ];
    for (bad, cause) in cases {
        let mut coordinator = coordinator(3, 2);
        coordinator.communication_round([update(0, 2.0)]).unwrap();
        let result = coordinator.communication_round([bad.clone(), update(1, 4.0)]).unwrap();
        let [(node, error)] = &result.refused[..] else { panic!("{result:?}") };
        assert!(*node == bad.node && error.to_string().contains(cause), "{error}");
        assert_eq!((value(&result), result.participants), (3.0, vec![0.into(), 1.into()]));
    }
}

#[test]
fn nothing_bad_counts_as_converged() {
    let mut coordinator = coordinator(2, 1);
    coordinator.set_convergence_threshold(f64::MAX).unwrap();
    coordinator.set_convergence_threshold(f64::NAN).unwrap_err();
    coordinator.communication_round([]).unwrap_err();
    coordinator.initialize([vec![f32::NAN]]).unwrap_err();
    assert!(!coordinator.communication_round([update(0, f32::NAN)]).unwrap().converged);

    let mut huge = DistributedCoordinator::<f64>::new(Arithmetic, 1, 1, 9).unwrap();
    huge.initialize([vec![1e154_f64; 4]]).unwrap();
    assert!(
        !huge.communication_round([NodeUpdate::new(0, [vec![6e153_f64; 4]])]).unwrap().converged
    );

    // The outer step overflows, so the weight stands still.
    let mut coordinator =
        DistributedCoordinator::<f32>::new(Merge::default().outer(Sgd::new(1e30)), 1, 1, 9)
            .unwrap();
    coordinator.initialize([vec![1.0_f32]]).unwrap();
    let result = coordinator.communication_round([update(0, 1e18)]).unwrap();
    assert_eq!(
        (result.convergence_metric, result.stats.diverged, result.converged),
        (0.0, 1, false)
    );
}

#[test]
fn training_ends_when_the_model_settles_or_the_rounds_run_out() {
    let mut coordinator = coordinator(1, 1);
    coordinator.set_convergence_threshold(0.01).unwrap();
    let mut round = |value| {
        coordinator
            .communication_round([update(0, value)])
            .map(|result| (result.converged, result.should_continue))
    };
    assert_eq!(
        [2.0, 2.01, 5.0].map(&mut round),
        [Ok((false, true)), Ok((true, false)), Ok((false, false))]
    );
    round(5.0).unwrap_err();
}

#[test]
fn krum_and_clipping_name_the_nodes_that_they_acted_on() {
    let merge = Merge::from(MultiKrum { faulty: 1, keep: 4 }).max_change(50.0);
    let mut coordinator =
        DistributedCoordinator::<f32>::with_nodes(merge, ["a", "b", "c", "d", "liar"], 5, 1)
            .unwrap();
    coordinator.initialize([vec![0.0_f32]]).unwrap();
    let updates = [("a", 1.0), ("b", 2.0), ("liar", 1e9), ("c", 3.0), ("d", 4.0_f32)];
    let result = coordinator
        .communication_round(updates.map(|(node, value)| NodeUpdate::new(node, [vec![value]])))
        .unwrap();
    assert_eq!(
        (value(&result), result.stats.clipped, result.stats.left_out),
        (2.5, vec!["liar".into()], vec!["liar".into()])
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn neither_the_order_of_arrival_nor_the_threads_change_a_bit(
        order in Just((0..9).collect::<Vec<usize>>()).prop_shuffle(),
        early in 1..9_usize,
    ) {
        let noise = |node: usize| (0..70_000).map(|index| (seed::derive(node as u64, index) >> 40) as f32 / 1e7).collect::<Vec<_>>();
        let update = |&node: &usize| NodeUpdate::new(node, [noise(node)]).weight(1.0 + node as f64);
        for merge in [Merge::diloco().max_change(9.0), Median.into(), TrimmedMean { trim: 0.2 }.into(), MultiKrum { faulty: 2, keep: 4 }.into()] {
            let mut sorted = DistributedCoordinator::<f32>::new(merge, 9, 9, 1)?;
            sorted.initialize([noise(99)])?;
            let mut shuffled = sorted.clone();
            sorted.set_threads(NonZero::<usize>::MIN);
            shuffled.set_threads(NonZero::new(3).unwrap());

            shuffled.communication_round(order[..early].iter().map(update))?;
            let actual = shuffled.communication_round(order[early..].iter().map(update))?;
            let expected = sorted.communication_round((0..9).map(|node| update(&node)))?;
            prop_assert!(actual.merged);
            prop_assert_eq!((actual.global_parameters, actual.convergence_metric), (expected.global_parameters, expected.convergence_metric));
        }
    }
}
