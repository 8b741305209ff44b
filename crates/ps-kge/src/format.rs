//! The serialized form of what `run.json` and a model's folder store. `tests/kge/stored.rs` pins the exact bytes.

use std::path::PathBuf;

use ps_core::serialize_as;
use serde::{Deserialize, Serialize};

use crate::base::{Labels, ModelKind};
use crate::eval::{Evaluation, Metrics, RelationScores};
use crate::import::{Columns, ReadOptions};
use crate::model::{Loss, Negatives};
use crate::train::{Fingerprint, Plan, Search, Trial};

serialize_as! {
    Negatives => NegativesFormat,
    ModelKind => ModelKindFormat,
    Loss => LossFormat,
    ReadOptions => ReadOptionsFormat,
    Columns => ColumnsFormat,
    Labels => LabelsFormat,
    Metrics => MetricsFormat,
    Evaluation => EvaluationFormat,
    RelationScores => RelationScoresFormat,
    Plan => PlanFormat,
    Fingerprint => FingerprintFormat,
    Search => SearchFormat,
    Trial => TrialFormat,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Negatives", rename_all = "snake_case")]
enum NegativesFormat {
    All,
    Sampled(usize),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ModelKind", rename_all = "lowercase")]
enum ModelKindFormat {
    ComplEx,
    DistMult,
    TransE,
    #[serde(rename = "transe-l1")]
    TransEL1,
    RotatE,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Loss", rename_all = "snake_case")]
enum LossFormat {
    Softmax,
    Margin(f32),
    Adversarial(f32),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ReadOptions")]
struct ReadOptionsFormat {
    columns: Option<Columns>,
    separator: Option<u8>,
    no_header: bool,
    nodes: Option<PathBuf>,
    targets: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Columns", rename_all = "snake_case")]
enum ColumnsFormat {
    Numbers([usize; 3]),
    Names([String; 3]),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Labels")]
struct LabelsFormat {
    entities: Vec<String>,
    relations: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    names: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    types: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Metrics")]
struct MetricsFormat {
    mrr: f64,
    hits_at_1: f64,
    hits_at_3: f64,
    hits_at_10: f64,
    triples: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Evaluation")]
struct EvaluationFormat {
    #[serde(flatten)]
    overall: Metrics,
    tails: Metrics,
    heads: Metrics,
    baseline: Metrics,
    relations: Vec<RelationScores>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RelationScores")]
struct RelationScoresFormat {
    relation: String,
    #[serde(flatten)]
    overall: Metrics,
    tails_mrr: f64,
    heads_mrr: f64,
    baseline_mrr: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Plan")]
struct PlanFormat {
    source: Option<String>,
    reading: ReadOptions,
    refit: bool,
    consistency: String,
    seed: u64,
    graph: Fingerprint,
    model: ModelKind,
    loss: Loss,
    dim: usize,
    negatives: Negatives,
    batch_size: usize,
    learning_rate: f64,
    regularization: f64,
    tunes_regularization: bool,
    epochs: Option<u64>,
    workers: usize,
    #[serde(default)]
    relation_weight: f64,
    #[serde(default)]
    epoch_limit: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Fingerprint")]
struct FingerprintFormat {
    entities: usize,
    relations: usize,
    triples: [usize; 3],
    crc32: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Search")]
struct SearchFormat {
    trials: Vec<Trial>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Trial")]
struct TrialFormat {
    level: i32,
    scores: Vec<f64>,
}
