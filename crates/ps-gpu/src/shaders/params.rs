//! The parameters of one dispatch. Coefficients are worked out here, in f64: `pow` on a GPU is too rough.

use bytemuck::{Pod, Zeroable};
use ps_core::{Adam, AdamW, Error, Kernel, Optimizer, Rates, Result};

use super::Kind;

macro_rules! params {
    ($($field:ident: $type:ty,)+) => {
        /// The twin of `Params` in `optimizer.wgsl`, which says what the fields mean.
        #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
        #[repr(C)]
        pub(crate) struct Params {
            $(pub(crate) $field: $type,)+
        }

        impl Params {
            /// As a WGSL expression.
            pub(crate) fn literal(&self) -> String {
                format!("Params({})", [$(format!("{:?}", self.$field)),+].join(", "))
            }
        }

        /// The name, the type and the offset of each field.
        #[cfg(test)]
        pub(crate) const FIELDS: &[(&str, &str, usize)] =
            &[$((stringify!($field), stringify!($type), std::mem::offset_of!(Params, $field)),)+];
    };
}

params! {
    records: u32,
    width: u32,
    state_width: u32,
    weights_at: u32,
    state_at: u32,
    gradient_at: u32,
    items_at: u32,
    sources_at: u32,
    rate: f32,
    decay: f32,
    shrink: f32,
    momentum: f32,
    gain1: f32,
    keep2: f32,
    gain2: f32,
    unbias2: f32,
    epsilon: f32,
    threshold: f32,
    initial_state: f32,
    unused: f32,
}

/// The kernel and the coefficients of step number `step`, counted from 1.
pub(crate) fn for_step(optimizer: &Optimizer, rates: Rates, step: u64) -> Result<(Kind, Params)> {
    // The CPU's kernel has the checks of the options.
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
    let planes = optimizer.state_len(1) as u32;

    let kind = match *optimizer {
        Optimizer::Sgd(sgd) => {
            p.gain1 = if step == 1 { 1.0 } else { (1.0 - sgd.dampening) as f32 };
            Kind::Sgd { planes, nesterov: sgd.nesterov }
        }
        Optimizer::Adagrad(adagrad) => {
            p.rate = (rate / (1.0 + (step - 1) as f64 * adagrad.learning_rate_decay)) as f32;
            p.epsilon = adagrad.epsilon as f32;
            Kind::Adagrad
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
            Kind::Adam { planes }
        }
        Optimizer::RmsProp(rms) => {
            [p.keep2, p.gain2, p.epsilon] =
                [rms.alpha, 1.0 - rms.alpha, rms.epsilon].map(|value| value as f32);
            Kind::RmsProp { planes, centered: rms.centered }
        }
        Optimizer::Ftrl(ftrl) => {
            [p.threshold, p.epsilon] =
                [ftrl.learning_rate * ftrl.l1, ftrl.beta + ftrl.learning_rate * ftrl.l2]
                    .map(|value| value as f32);
            Kind::Ftrl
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
