//! Defines each optimizer for the GPU: its update rule in WGSL, its coefficients, and the options to test it with.
//!
//! A rule updates one `Lanes` of weights `w` from the gradient `g` and the optimizer state `s`. Coefficients are
//! computed on the host, in f64, since `pow` on a GPU is too imprecise.

use ps_core::{
    Adagrad, Adam, AdamW, Error, Ftrl, Kernel, Optimizer, Rates, Result, RmsProp, RowwiseAdagrad,
    Sgd,
};

use super::{Kind, Params};

const SGD: &str = "
fn rule(w: Lanes, g: Lanes, s: ptr<function, State>) -> Lanes {
    if PLANES == 0u || p.momentum == 0.0 {
        return w - p.rate * g;
    }
    let b = p.momentum * s[0] + p.gain1 * g;
    s[0] = b;
    return w - p.rate * select(b, g + p.momentum * b, OPTION);
}
";

const ADAGRAD: &str = "
fn rule(w: Lanes, g: Lanes, s: ptr<function, State>) -> Lanes {
    s[0] += g * g;
    return w - p.rate * (g / (sqrt(s[0]) + p.epsilon));
}
";

const ADAM: &str = "
fn rule(w: Lanes, g: Lanes, s: ptr<function, State>) -> Lanes {
    s[0] += p.gain1 * (g - s[0]);
    s[1] = p.keep2 * s[1] + (p.gain2 * g) * g;
    // Without AMSGrad the third plane starts at 0 each time, and is not stored.
    s[2] = max(s[2], s[1]);
    return p.shrink * w - p.rate * (s[0] / (p.unbias2 * sqrt(s[2]) + p.epsilon));
}
";

const RMSPROP: &str = "
fn rule(w: Lanes, g: Lanes, s: ptr<function, State>) -> Lanes {
    s[0] = p.keep2 * s[0] + (p.gain2 * g) * g;
    var variance = s[0];
    if OPTION {
        s[1] += p.gain2 * (g - s[1]);
        variance = max(variance - s[1] * s[1], Lanes());
    }
    var direction = g / (sqrt(variance) + p.epsilon);
    if p.momentum > 0.0 {
        direction += p.momentum * s[PLANES - 1u];
        s[PLANES - 1u] = direction;
    }
    return w - p.rate * direction;
}
";

const FTRL: &str = "
fn rule(w: Lanes, g: Lanes, s: ptr<function, State>) -> Lanes {
    s[0] = select(s[0], -p.epsilon * w - p.threshold * sign(w), (s[1] == Lanes()) & (w != Lanes()));
    let old_root = sqrt(s[1]);
    s[1] += g * g;
    let root = sqrt(s[1]);
    s[0] += p.rate * g - (root - old_root) * w;
    return (clamp(s[0], Lanes(-p.threshold), Lanes(p.threshold)) - s[0]) / (root + p.epsilon);
}
";

/// The kernel and the coefficients of step number `step`, counted from 1.
pub(crate) fn for_step(optimizer: &Optimizer, rates: Rates, step: u64) -> Result<(Kind, Params)> {
    // Building the CPU's kernel validates the options, so both backends refuse the same ones.
    Kernel::<f32>::with_rates(optimizer, rates, step)?;
    let rates = rates.or(optimizer.rates());
    let [rate, momentum, decay] =
        [rates.learning_rate, rates.momentum, rates.weight_decay].map(Option::unwrap_or_default);
    let mut p = Params {
        rate: rate as f32,
        momentum: momentum as f32,
        decay: decay as f32,
        shrink: 1.0,
        ..Params::default()
    };
    let rule =
        |source, option| Kind::Rule { source, planes: optimizer.state_len(1) as u32, option };

    let kind = match *optimizer {
        Optimizer::Sgd(sgd) => {
            p.gain1 = if step == 1 { 1.0 } else { (1.0 - sgd.dampening) as f32 };
            rule(SGD, sgd.nesterov)
        }
        Optimizer::Adagrad(adagrad) => {
            p.rate = (rate / (1.0 + (step - 1) as f64 * adagrad.learning_rate_decay)) as f32;
            p.epsilon = adagrad.epsilon as f32;
            rule(ADAGRAD, false)
        }
        Optimizer::RowwiseAdagrad(adagrad) => {
            p.epsilon = adagrad.epsilon as f32;
            Kind::Rowwise
        }
        Optimizer::Adam(Adam { beta2, epsilon, .. })
        | Optimizer::AdamW(AdamW { beta2, epsilon, .. }) => {
            let bias = |beta: f64| 1.0 - beta.powf(step as f64);
            [p.rate, p.gain1, p.keep2, p.gain2, p.unbias2, p.epsilon] = [
                rate / bias(momentum),
                1.0 - momentum,
                beta2,
                1.0 - beta2,
                bias(beta2).sqrt().recip(),
                epsilon,
            ]
            .map(|value| value as f32);
            if matches!(optimizer, Optimizer::AdamW(_)) {
                (p.shrink, p.decay) = ((1.0 - rate * decay) as f32, 0.0);
            }
            rule(ADAM, false)
        }
        Optimizer::RmsProp(rms) => {
            [p.keep2, p.gain2, p.epsilon] =
                [rms.alpha, 1.0 - rms.alpha, rms.epsilon].map(|value| value as f32);
            rule(RMSPROP, rms.centered)
        }
        Optimizer::Ftrl(ftrl) => {
            [p.threshold, p.epsilon] =
                [ftrl.learning_rate * ftrl.l1, ftrl.beta + ftrl.learning_rate * ftrl.l2]
                    .map(|value| value as f32);
            rule(FTRL, false)
        }
        _ => {
            return Err(Error::invalid(format!(
                "{} has no GPU kernel; use the CPU",
                optimizer.name()
            )));
        }
    };
    Ok((kind, p))
}

/// A name and an optimizer for each kernel variant, with all of the variant's options in use.
pub(crate) fn every_kernel() -> Vec<(&'static str, Optimizer)> {
    let sgd = Sgd::new(0.01).weight_decay(0.1);
    let adagrad =
        Adagrad::new(0.05).learning_rate_decay(0.01).weight_decay(0.1).initial_accumulator(0.1);
    let adam = Adam::new(0.01).weight_decay(0.1).epsilon(1e-4);
    let rms = RmsProp::new(0.001).weight_decay(0.1).epsilon(1e-4);
    vec![
        ("sgd", sgd.into()),
        ("sgd, momentum", sgd.momentum(0.9).dampening(0.1).into()),
        ("sgd, nesterov", sgd.momentum(0.9).nesterov(true).into()),
        ("adagrad", adagrad.into()),
        ("rowwise adagrad", RowwiseAdagrad::new(0.05).initial_accumulator(0.1).into()),
        ("adam", adam.into()),
        ("adam, amsgrad", adam.amsgrad(true).beta2(0.9).into()),
        ("adamw", AdamW::new(0.01).weight_decay(0.5).into()),
        ("rmsprop", rms.into()),
        ("rmsprop, momentum", rms.momentum(0.5).into()),
        ("rmsprop, centered", rms.centered(true).into()),
        ("rmsprop, both", rms.momentum(0.5).centered(true).into()),
        ("ftrl", Ftrl::new(0.1).l1(0.5).l2(0.2).into()),
    ]
}
