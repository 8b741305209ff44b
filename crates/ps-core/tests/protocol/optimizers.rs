//! Whole pushes against `torch.optim`, and what a push may say about its own step.

use ps_core::*;

use crate::rig::{Rig, update};

const WEIGHTS: usize = 9;

fn case(name: &str) -> Optimizer {
    let adam = Adam::new(0.02);
    match name {
        "sgd" => Sgd::default().into(),
        "sgd-decay" => Sgd::new(0.05).weight_decay(0.1).into(),
        "sgd-momentum" => Sgd::new(0.05).momentum(0.9).into(),
        "sgd-dampening" => Sgd::new(0.05).momentum(0.9).dampening(0.3).weight_decay(0.1).into(),
        "sgd-nesterov" => Sgd::new(0.05).momentum(0.8).nesterov(true).weight_decay(0.1).into(),
        "adagrad" => Adagrad::default().into(),
        "adagrad-options" => Adagrad::new(0.2)
            .learning_rate_decay(0.05)
            .weight_decay(0.1)
            .initial_accumulator(0.5)
            .epsilon(0.01)
            .into(),
        "adam" => Adam::default().into(),
        "adam-options" => adam.beta1(0.7).beta2(0.9).epsilon(0.01).weight_decay(0.1).into(),
        "adam-amsgrad" => adam.beta2(0.8).amsgrad(true).into(),
        "adamw" => AdamW::default().into(),
        "adamw-options" => AdamW::new(0.02)
            .beta1(0.7)
            .beta2(0.8)
            .epsilon(0.01)
            .weight_decay(0.3)
            .amsgrad(true)
            .into(),
        "rmsprop" => RmsProp::default().into(),
        "rmsprop-options" => RmsProp::new(0.02).alpha(0.9).epsilon(0.01).weight_decay(0.1).into(),
        "rmsprop-momentum" => RmsProp::default().momentum(0.6).into(),
        "rmsprop-centered" => RmsProp::default().alpha(0.9).centered(true).into(),
        "rmsprop-centered-momentum" => RmsProp::default().momentum(0.6).centered(true).into(),
        other => panic!("no case is called {other}"),
    }
}

fn noise(step: u64) -> Vec<f32> {
    (0..WEIGHTS as u64)
        .map(|i| ((step * step * 31 + i * 47 + step * i * 11) % 129) as f32 / 64.0 - 1.0)
        .collect()
}

fn schedule(optimizer: &Optimizer, step: u64) -> Rates {
    let mut rates = Rates::default()
        .learning_rate((step % 5) as f64 / 256.0)
        .weight_decay((step % 3) as f64 / 8.0);
    rates.momentum = optimizer.rates().momentum.map(|_| (step % 4) as f64 / 4.0);
    rates
}

/// The weights after `steps` steps: of an f32 table, of an f64 table, and of three rows.
fn train(optimizer: Optimizer, variant: &str, steps: u64) -> [Vec<f64>; 3] {
    let widen = |values: Vec<f32>| values.into_iter().map(f64::from).collect::<Vec<_>>();
    let mut rig = Rig::new(Consistency::Async, &[]);
    rig.create(TableSpec::dense("f32", noise(0), optimizer));
    rig.create(TableSpec::dense("f64", widen(noise(0)), optimizer));
    rig.create(TableSpec::rows("rows", 3, RowInit::Zeros, optimizer));
    rig.guest(Request::Edit(Edit::assign_rows("rows", [1, 2, 3], noise(0)))).unwrap();

    for step in 1..=steps {
        let rates =
            if variant == "scheduled" { schedule(&optimizer, step) } else { Rates::default() };
        let rows = Gradients::rows([1, 2, 3], noise(step));
        for update in
            [update("f32", noise(step)), update("f64", widen(noise(step))), update("rows", rows)]
        {
            let mut push = Push::new(Step(0), [update.rates(rates)]);
            push.max_norm = (variant == "clipped").then_some(1.75);
            rig.guest(Request::Push(push)).unwrap();
        }
    }
    let doubles = rig.read(Read::dense("f64")).unwrap().values.into_vec().unwrap();
    [
        widen(rig.values(Read::dense("f32"))),
        doubles,
        widen(rig.values(Read::rows("rows", [1, 2, 3]))),
    ]
}

#[test]
fn every_optimizer_and_option_follows_pytorch() {
    let lines: Vec<_> = include_str!("expected/torch_optimizers.txt").lines().skip(1).collect();
    assert_eq!(lines.len(), 17 * 3 * 3);
    for line in lines {
        let fields: Vec<_> = line.split([' ', '/']).collect();
        let [name, variant, steps, expected @ ..] = fields.as_slice() else { panic!("{line}") };
        for weights in train(case(name), variant, steps.parse().unwrap()) {
            let errors = weights
                .iter()
                .zip(expected)
                .map(|(weight, expected)| (weight - expected.parse::<f64>().unwrap()).abs());
            assert!(
                expected.len() == WEIGHTS && errors.fold(0.0, f64::max) < 1e-5,
                "{line}\n{weights:?}"
            );
        }
    }
}

#[test]
fn rowwise_adagrad_follows_its_equations_on_rows_and_along_a_last_dimension() {
    let optimizer = RowwiseAdagrad::new(0.1).initial_accumulator(0.2).epsilon(0.01);
    let mut rig = Rig::new(Consistency::Async, &[]);
    rig.create(TableSpec::dense("matrix", Tensor::zeros(DType::F32, &[3, 3]), optimizer));
    rig.create(TableSpec::rows("rows", 3, RowInit::Zeros, optimizer));
    let (mut expected, mut sums) = ([0.0; WEIGHTS], [0.2; 3]);
    for step in 1..=100 {
        let gradient = noise(step);
        rig.push_as_guest([
            update("matrix", gradient.clone()),
            update("rows", Gradients::rows([1, 2, 3], gradient.clone())),
        ])
        .unwrap();
        for ((weights, gradient), sum) in
            expected.chunks_mut(3).zip(gradient.chunks(3)).zip(&mut sums)
        {
            *sum += gradient.iter().map(|&g| f64::from(g).powi(2)).sum::<f64>() / 3.0;
            weights
                .iter_mut()
                .zip(gradient)
                .for_each(|(w, &g)| *w -= 0.1 * f64::from(g) / (sum.sqrt() + 0.01));
        }
    }
    for weights in [rig.values(Read::dense("matrix")), rig.values(Read::rows("rows", [1, 2, 3]))] {
        assert!(
            weights
                .iter()
                .zip(expected)
                .all(|(&weight, expected)| (f64::from(weight) - expected).abs() < 1e-5)
        );
    }
}

#[test]
fn a_row_that_is_not_pushed_neither_decays_nor_coasts() {
    let mut rig = Rig::new(Consistency::Async, &[]);
    rig.create(TableSpec::rows(
        "rows",
        1,
        RowInit::Zeros,
        Sgd::new(1.0).momentum(0.5).weight_decay(0.5),
    ));
    for key in [1, 2, 2, 2] {
        rig.push_as_guest([update("rows", Gradients::rows([key], vec![1.0_f32]))]).unwrap();
    }
    assert_eq!(rig.values(Read::rows("rows", [1])), [-1.0]);
}

#[test]
fn clipping_takes_one_norm_over_all_tables_after_summing_repeated_keys() {
    let mut rig = Rig::new(Consistency::Async, &[]);
    rig.create(TableSpec::rows("rows", 1, RowInit::Zeros, Sgd::new(1.0)));
    rig.create(TableSpec::buffer("buffer", vec![0.0_f32]));
    let updates = [
        update("w", vec![3e18_f32]),
        update("rows", Gradients::rows([1, 1], vec![1e18_f32, 3e18])),
        update("buffer", vec![9e18_f32]),
    ];
    rig.guest(Request::Push(Push::new(Step(0), updates).max_norm(10.0))).unwrap();
    let values = [
        rig.weight().0,
        rig.values(Read::rows("rows", [1]))[0],
        rig.values(Read::dense("buffer"))[0] / 1e18,
    ];
    assert!(
        values
            .iter()
            .zip([-6.0, -8.0, 9.0])
            .all(|(value, expected)| (value - expected).abs() < 1e-5),
        "{values:?}"
    );
}

#[test]
fn a_setting_that_would_be_ignored_or_is_out_of_range_is_refused() {
    let mut rig = Rig::new(Consistency::Async, &[]);
    rig.create(TableSpec::dense("ftrl", vec![0.0_f32], Ftrl::default()));
    rig.create(TableSpec::buffer("buffer", vec![0.0_f32]));
    let push = |table, rates| Push::new(Step(0), [update(table, vec![1.0_f32]).rates(rates)]);
    let rates = Rates::default();
    for push in [
        push("w", rates.momentum(0.9)),
        push("ftrl", rates.weight_decay(0.1)),
        push("buffer", rates.learning_rate(0.1)),
        push("w", rates.learning_rate(-1.0)),
        push("w", rates.weight_decay(f64::NAN)),
        push("w", rates).weight(2.0),
        push("w", rates).weight(f64::NAN),
        push("w", rates).max_norm(0.0),
    ] {
        assert_eq!(Refusal::from(&rig.guest(Request::Push(push)).unwrap_err()), Refusal::Invalid);
    }
    for sgd in [
        Sgd::default().nesterov(true),
        Sgd::default().dampening(0.1),
        Sgd::default().momentum(0.9).nesterov(true).dampening(0.1),
    ] {
        assert!(
            rig.guest(Request::CreateTable(TableSpec::dense("new", vec![0.0_f32], sgd))).is_err()
        );
    }
    assert_eq!(rig.stats().version, 0);
}
