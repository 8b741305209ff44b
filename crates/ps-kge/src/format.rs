//! The serialized form of what `run.json` and a model's folder store. `tests/kge/stored.rs` pins the exact bytes.

use std::path::PathBuf;

use ps_core::serialize_as;
use serde::{Deserialize, Serialize};

use crate::artifact::Objective;
use crate::base::{Labels, ModelKind};
use crate::eval::{Bin, Classification, Evaluation, Metrics, RelationScores};
use crate::import::{Columns, FalseIf, FloatIds, IdSpaces, ReadOptions};
use crate::model::{Loss, Negatives};
use crate::probability::Calibration;
use crate::train::{Fingerprint, Plan, Search, Trial};

serialize_as! {
    Negatives => NegativesFormat,
    ModelKind => ModelKindFormat,
    Loss => LossFormat,
    ReadOptions => ReadOptionsFormat,
    Columns => ColumnsFormat,
    FalseIf => FalseIfFormat,
    IdSpaces => IdSpacesFormat,
    FloatIds => FloatIdsFormat,
    Classification => ClassificationFormat,
    Bin => BinFormat,
    Calibration => CalibrationFormat,
    Objective => ObjectiveFormat,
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
    #[serde(default, skip_serializing_if = "is_default")]
    encoding: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    relation_name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    false_if: Vec<FalseIf>,
    #[serde(skip)]
    usual_relation: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    ignored_columns: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    id_spaces: Option<IdSpaces>,
    #[serde(default, skip_serializing_if = "is_default")]
    float_ids: Option<FloatIds>,
    #[serde(default, skip_serializing_if = "is_default")]
    is_verbatim: bool,
    #[serde(skip)]
    allows_short_rows: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FalseIf")]
struct FalseIfFormat {
    column: String,
    value: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "IdSpaces", rename_all = "snake_case")]
enum IdSpacesFormat {
    Shared,
    Separate,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FloatIds", rename_all = "snake_case")]
enum FloatIdsFormat {
    Integers,
    Text,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Columns", rename_all = "snake_case")]
enum ColumnsFormat {
    Numbers(Vec<usize>),
    Names(Vec<String>),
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
    #[serde(default, skip_serializing_if = "is_default")]
    classification: Option<Classification>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Classification")]
struct ClassificationFormat {
    accuracy: f64,
    auc: f64,
    calibration_error: f64,
    true_triples: usize,
    false_triples: usize,
    bins: Vec<Bin>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Bin")]
struct BinFormat {
    probability: f64,
    true_share: f64,
    triples: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Calibration")]
struct CalibrationFormat {
    true_triples: usize,
    false_triples: usize,
    corruptions: usize,
    true_share: f64,
    is_carried_over: bool,
    weights: [f64; 4],
    offsets: Vec<Option<f64>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Objective")]
struct ObjectiveFormat {
    loss: Loss,
    regularization: f64,
    relation_weight: f64,
    epochs: Option<u64>,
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
    #[serde(default = "one_member", skip_serializing_if = "is_one_member")]
    members: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    from: Option<(String, u32)>,
    #[serde(default, skip_serializing_if = "is_default")]
    has_whole_reading: bool,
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

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn one_member<T: From<usize>>() -> T {
    1.into()
}

fn is_one_member<T: From<usize> + PartialEq>(members: &T) -> bool {
    *members == one_member()
}
