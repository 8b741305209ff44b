//! Each kernel against a plain f64 reference, at every instruction level of this machine.

use ps_core::{
    Adagrad, Adam, AdamW, Float, Ftrl, Kernel, Optimizer, RmsProp, Sgd, SimdLevel, seed,
};

fn optimizers() -> Vec<Optimizer> {
    vec![
        Sgd::new(0.1).into(),
        Adagrad::new(0.1).into(),
        Adagrad::new(0.1).initial_accumulator(0.5).epsilon(0.01).into(),
        Adam::new(0.01).into(),
        Sgd::new(0.01).momentum(0.9).nesterov(true).into(),
        AdamW::new(0.01).weight_decay(0.5).amsgrad(true).beta2(0.8).into(),
        RmsProp::new(0.01).momentum(0.5).centered(true).into(),
        Ftrl::default().into(),
        Ftrl::new(0.3).beta(0.5).l1(0.8).l2(0.2).into(),
        Adam::new(0.01).beta1(0.5).beta2(0.8).epsilon(0.01).into(),
    ]
}

/// One weight through the textbook equations.
fn reference(optimizer: &Optimizer, mut w: f64, gradients: impl Iterator<Item = f64>) -> f64 {
    let (mut m, mut v, mut third) = (0.0_f64, 0.0_f64, 0.0_f64);
    for (t, g) in (1..).zip(gradients) {
        match *optimizer {
            Optimizer::Sgd(o) if o.nesterov => {
                m = o.momentum * m + g;
                w -= o.learning_rate * (g + o.momentum * m);
            }
            Optimizer::Sgd(o) => w -= o.learning_rate * g,
            Optimizer::Adagrad(o) => {
                v += g * g;
                w -= o.learning_rate * g / ((v + o.initial_accumulator).sqrt() + o.epsilon);
            }
            Optimizer::Adam(o) => {
                m = o.beta1 * m + (1.0 - o.beta1) * g;
                v = o.beta2 * v + (1.0 - o.beta2) * g * g;
                let (m, v) = (m / (1.0 - o.beta1.powi(t)), v / (1.0 - o.beta2.powi(t)));
                w -= o.learning_rate * m / (v.sqrt() + o.epsilon);
            }
            Optimizer::AdamW(o) if o.amsgrad => {
                m = o.beta1 * m + (1.0 - o.beta1) * g;
                v = o.beta2 * v + (1.0 - o.beta2) * g * g;
                third = third.max(v);
                let (m, v) = (m / (1.0 - o.beta1.powi(t)), third / (1.0 - o.beta2.powi(t)));
                w -= o.learning_rate * (o.weight_decay * w + m / (v.sqrt() + o.epsilon));
            }
            Optimizer::RmsProp(o) if o.centered => {
                m = o.alpha * m + (1.0 - o.alpha) * g;
                v = o.alpha * v + (1.0 - o.alpha) * g * g;
                third = o.momentum * third + g / ((v - m * m).sqrt() + o.epsilon);
                w -= o.learning_rate * third;
            }
            // As in the paper, where `m` is z and `v` is n.
            Optimizer::Ftrl(o) => {
                if v == 0.0 && w != 0.0 {
                    m = -w * (o.beta / o.learning_rate + o.l2) - w.signum() * o.l1;
                }
                m += g - ((v + g * g).sqrt() - v.sqrt()) / o.learning_rate * w;
                v += g * g;
                let curvature = (o.beta + v.sqrt()) / o.learning_rate + o.l2;
                w = if m.abs() <= o.l1 { 0.0 } else { -(m - m.signum() * o.l1) / curvature };
            }
            _ => unreachable!(),
        }
    }
    w
}

/// A value between -1 and 1 that `f32` holds exactly.
fn noise(step: u64, index: usize) -> f64 {
    (seed::derive(step, index as u64) % 2001) as f64 / 1024.0 - 1000.0 / 1024.0
}

const STEPS: u64 = 100;

fn train<T: Float>(
    optimizer: &Optimizer,
    level: SimdLevel,
    indices: std::ops::Range<usize>,
) -> Vec<T> {
    let values =
        |step| indices.clone().map(|index| T::from_f64(noise(step, index))).collect::<Vec<_>>();
    let (mut weights, mut state) = (values(0), optimizer.initial_state(indices.len()));
    for step in 1..=STEPS {
        let kernel = Kernel::new(optimizer, step).unwrap().level(level).scale(0.5);
        assert_eq!(kernel.apply(&mut weights, &mut state, &values(step)), 0);
    }
    weights
}

fn follows_the_reference<T: Float>(tolerance: f64) {
    for (optimizer, level) in optimizers()
        .iter()
        .flat_map(|o| SimdLevel::available().into_iter().map(move |level| (o, level)))
    {
        for len in (0..=35).chain([63, 64, 65, 257, 4099]) {
            for (index, weight) in train::<T>(optimizer, level, 0..len).into_iter().enumerate() {
                let expected = reference(
                    optimizer,
                    noise(0, index),
                    (1..=STEPS).map(|step| 0.5 * noise(step, index)),
                );
                let error = (weight.to_f64() - expected).abs();
                assert!(
                    error < tolerance,
                    "{optimizer:?} on {level}, {index} of {len}: off by {error}"
                );
            }
        }
    }
}

#[test]
fn f32_kernels_follow_the_reference() {
    follows_the_reference::<f32>(1e-5);
}

#[test]
fn f64_kernels_follow_the_reference() {
    follows_the_reference::<f64>(1e-12);
}

#[test]
fn cutting_a_slice_changes_no_bit() {
    for optimizer in optimizers() {
        for level in SimdLevel::available() {
            let parts = [0..5, 5..38, 38..100].map(|part| train::<f32>(&optimizer, level, part));
            assert_eq!(parts.concat(), train::<f32>(&optimizer, level, 0..100));
        }
    }
}

#[test]
fn an_element_that_would_overflow_keeps_its_weight_and_state() {
    let adagrad = Optimizer::from(Adagrad::new(1.0));
    for level in SimdLevel::available() {
        // Index 3 is in a whole vector at every level, and 18 in the remainder.
        let (mut weights, mut state, mut gradient) = ([1.0_f32; 19], [0.0; 19], [1.0; 19]);
        for index in [3, 18] {
            (state[index], gradient[index]) = (3e38, 1e19);
        }
        assert_eq!(
            Kernel::new(&adagrad, 1).unwrap().level(level).apply(
                &mut weights,
                &mut state,
                &gradient
            ),
            2
        );
        for index in 0..19 {
            let expected = if [3, 18].contains(&index) { (1.0, 3e38) } else { (0.0, 1.0) };
            assert_eq!((weights[index], state[index]), expected);
        }
    }
}

#[test]
fn decaying_moments_reach_zero_without_becoming_denormal() {
    let adam = Optimizer::from(Adam::default());
    let (mut weights, mut state) = ([0.0_f32], [1e-36, 1.0]);
    for step in 1..100 {
        Kernel::new(&adam, step).unwrap().apply(&mut weights, &mut state, &[0.0]);
        assert!(!state[0].is_subnormal());
    }
    assert_eq!(state[0], 0.0);
}

#[test]
fn options_out_of_range_are_refused_by_name() {
    let cases: [(Optimizer, &str); 5] = [
        (Sgd::new(-1.0).into(), "learning_rate"),
        (Sgd::new(f64::NAN).into(), "learning_rate"),
        (Adagrad::default().epsilon(0.0).into(), "epsilon"),
        (Adam::default().beta1(1.0).into(), "beta1"),
        (Adam::new(1e300).into(), "learning_rate"),
    ];
    for (optimizer, name) in cases {
        assert!(Kernel::<f32>::new(&optimizer, 1).unwrap_err().to_string().starts_with(name));
    }
}

#[test]
fn ftrl_at_a_rate_of_zero_keeps_its_first_values_and_its_zeros() {
    let ftrl = Optimizer::from(Ftrl::new(0.5).l1(2.0).l2(0.3));
    let (mut weights, mut state) = (vec![0.0_f64, 0.0, 3.0], ftrl.initial_state(3));
    Kernel::new(&ftrl, 1).unwrap().apply(&mut weights, &mut state, &[1.0, 9.0, 0.0]);
    assert!(weights[0] == 0.0 && weights[1] < 0.0 && (weights[2] - 3.0).abs() < 1e-12);

    let before = weights.clone();
    let frozen =
        Kernel::with_rates(&ftrl, ps_core::Rates::default().learning_rate(0.0), 2).unwrap();
    frozen.apply(&mut weights, &mut state, &[5.0; 3]);
    assert!(weights.iter().zip(before).all(|(after, before)| (after - before).abs() < 1e-12));
}
