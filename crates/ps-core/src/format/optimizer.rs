//! The serialized form of the optimizers. An omitted hyperparameter takes its default.

use serde::{Deserialize, Serialize};

use crate::optimizer::{
    Adagrad, Adam, AdamW, Ftrl, Optimizer, Rates, RmsProp, RowwiseAdagrad, Sgd,
};

serialize_as! {
    Optimizer => OptimizerFormat,
    Sgd => SgdFormat,
    Adagrad => AdagradFormat,
    RowwiseAdagrad => RowwiseAdagradFormat,
    Adam => AdamFormat,
    AdamW => AdamWFormat,
    RmsProp => RmsPropFormat,
    Ftrl => FtrlFormat,
    Rates => RatesFormat,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Optimizer", rename_all = "lowercase")]
enum OptimizerFormat {
    Sgd(Sgd),
    Adagrad(Adagrad),
    #[serde(rename = "rowwise_adagrad")]
    RowwiseAdagrad(RowwiseAdagrad),
    Adam(Adam),
    AdamW(AdamW),
    RmsProp(RmsProp),
    Ftrl(Ftrl),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Sgd", default = "Sgd::default", deny_unknown_fields)]
struct SgdFormat {
    learning_rate: f64,
    momentum: f64,
    dampening: f64,
    nesterov: bool,
    weight_decay: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Adagrad", default = "Adagrad::default", deny_unknown_fields)]
struct AdagradFormat {
    learning_rate: f64,
    learning_rate_decay: f64,
    weight_decay: f64,
    initial_accumulator: f64,
    epsilon: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RowwiseAdagrad", default = "RowwiseAdagrad::default", deny_unknown_fields)]
struct RowwiseAdagradFormat {
    learning_rate: f64,
    initial_accumulator: f64,
    epsilon: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Adam", default = "Adam::default", deny_unknown_fields)]
struct AdamFormat {
    learning_rate: f64,
    beta1: f64,
    beta2: f64,
    epsilon: f64,
    weight_decay: f64,
    amsgrad: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "AdamW", default = "AdamW::default", deny_unknown_fields)]
struct AdamWFormat {
    learning_rate: f64,
    beta1: f64,
    beta2: f64,
    epsilon: f64,
    weight_decay: f64,
    amsgrad: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RmsProp", default = "RmsProp::default", deny_unknown_fields)]
struct RmsPropFormat {
    learning_rate: f64,
    alpha: f64,
    epsilon: f64,
    weight_decay: f64,
    momentum: f64,
    centered: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Ftrl", default = "Ftrl::default", deny_unknown_fields)]
struct FtrlFormat {
    learning_rate: f64,
    beta: f64,
    l1: f64,
    l2: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Rates")]
struct RatesFormat {
    learning_rate: Option<f64>,
    momentum: Option<f64>,
    weight_decay: Option<f64>,
}
