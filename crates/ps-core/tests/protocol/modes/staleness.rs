//! Bounded mode, `max_staleness` and delay compensation.

use ps_core::advanced::{Config, Sequencer};
use ps_core::*;

use crate::rig::{Receipt, Rig, TIMEOUT, push};

fn pull() -> Pull {
    Pull::new([Read::dense("w")])
}

fn advance(rig: &mut Rig, name: &str, sequences: std::ops::Range<u64>) {
    for sequence in sequences {
        rig.call(name, Request::Push(push(name, sequence, 0, 1.0))).unwrap();
    }
}

#[test]
fn a_pull_beyond_the_bound_waits_for_the_slowest_and_the_server_says_so() {
    let mut rig = Rig::new(Consistency::Bounded(2), &["fast", "middling", "slow"]);
    advance(&mut rig, "fast", 0..2);
    advance(&mut rig, "middling", 0..1);
    rig.call("fast", Request::Pull(pull())).unwrap();
    assert_eq!(rig.stats().waiting_for, None);

    advance(&mut rig, "fast", 2..3);
    let held = rig.send("fast", Request::Pull(pull()));
    assert_eq!(
        rig.stats().waiting_for.unwrap().to_string(),
        r#"worker "slow" (last heard 0 s ago)"#
    );
    assert_eq!(rig.weight().1, 4, "a reader never waits");
    advance(&mut rig, "slow", 0..1);
    assert!(matches!(rig.take(held), Ok(Response::Pulled(pulled)) if pulled.step == Step(3)));
}

#[test]
fn a_prefetch_does_not_advance_a_clock_and_a_refused_push_does() {
    let mut rig = Rig::new(Consistency::Bounded(0), &["a"]);
    let ahead = rig.send("a", Request::Pull(pull().step(Step(1))));
    assert!(rig.is_held(ahead));
    rig.call("a", Request::Push(push("a", 0, 0, f32::NAN))).unwrap_err();
    rig.take(ahead).unwrap();
}

#[test]
fn a_push_whose_pull_times_out_says_that_it_was_applied() {
    let mut rig = Rig::new(Consistency::Bounded(0), &["a", "b"]);
    let held = rig.send("a", Request::Push(push("a", 0, 0, 1.0).then_pull([Read::dense("w")])));
    assert_eq!(rig.weight(), (-1.0, 1));
    rig.pass(TIMEOUT);
    let error = rig.take(held).unwrap_err().to_string();
    assert!(error.starts_with(r#"the push was applied, but the pull after it failed: step 1 waited 60 s for worker "b""#), "{error}");
}

#[test]
fn a_push_that_is_too_stale_is_a_typed_error_and_is_counted() {
    let mut rig = Rig::with(&["a"], |config| config.settings.max_staleness = Some(1));
    advance(&mut rig, "a", 0..2);
    let error = rig.call("a", Request::Push(push("a", 2, 0, 1.0))).unwrap_err();
    assert!(matches!(error, Error::TooStale { staleness: 2, limit: 1, .. }));
    assert_eq!((rig.weight(), rig.stats().workers[0].refusals[&Refusal::Stale]), ((-2.0, 2), 1));
}

#[test]
fn delay_compensation_lowers_the_rate_of_each_stale_push() {
    let cases = [
        (DelayCompensation::None, [1.0, 1.0, 1.0]),
        (DelayCompensation::Inverse(1.5), [1.0, 0.4, 0.25]),
        (DelayCompensation::Exponential(0.5), [1.0, 0.5, 0.25]),
    ];
    for (compensation, rates) in cases {
        let mut rig = Rig::with(&["a"], |config| config.settings.delay_compensation = compensation);
        advance(&mut rig, "a", 0..3);
        assert!((rig.weight().0 + rates.iter().sum::<f32>()).abs() < 1e-6, "{compensation:?}");
    }
}

#[test]
fn staleness_settings_that_would_do_nothing_or_harm_are_refused() {
    let adjustments: [fn(&mut Config); 4] = [
        |config| {
            (config.consistency, config.settings.max_staleness) = (Consistency::sync(1), Some(1))
        },
        |config| {
            (config.consistency, config.settings.delay_compensation) =
                (Consistency::sync(1), DelayCompensation::Inverse(1.0))
        },
        |config| config.settings.delay_compensation = DelayCompensation::Inverse(-1.0),
        |config| config.settings.delay_compensation = DelayCompensation::Exponential(1.5),
    ];
    for adjust in adjustments {
        let mut config = Config::new(Epoch(0), 1);
        adjust(&mut config);
        assert!(Sequencer::<Receipt>::new(config).is_err());
    }
}
