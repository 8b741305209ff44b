//! The exact JSON in `run.json` and in a model's folder. Stored runs depend on it, so never change a value here.

use ps_kge::advanced::Plan;
use ps_kge::{
    Calibration, Classification, Evaluation, Labels, Loss, ModelKind, Negatives, Objective,
    ReadOptions,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

#[track_caller]
fn assert_pinned<T: Serialize + DeserializeOwned>(json: &str) {
    assert_eq!(serde_json::to_string(&serde_json::from_str::<T>(json).unwrap()).unwrap(), json);
}

#[test]
fn a_plan_is_read_and_written_again_byte_for_byte() {
    assert_pinned::<Plan>(concat!(
        r#"{"source":"a.tsv","reading":{"columns":{"numbers":[0,2,1]},"separator":9,"no_header":true,"#,
        r#""nodes":"n.tsv","targets":["r"]},"refit":true,"consistency":"sync","seed":1,"#,
        r#""graph":{"entities":2,"relations":3,"triples":[4,5,6],"crc32":7},"model":"complex","loss":"softmax","#,
        r#""dim":4,"negatives":"all","batch_size":8,"learning_rate":0.3,"regularization":0.1,"#,
        r#""tunes_regularization":false,"epochs":3,"workers":1,"relation_weight":0.5,"epoch_limit":9,"#,
        r#""members":null,"from":["old",7],"has_whole_reading":true}"#
    ));
    assert_pinned::<ReadOptions>(
        r#"{"columns":{"names":["h","r","t"]},"separator":null,"no_header":false,"nodes":null,"targets":[]}"#,
    );
    assert_pinned::<ReadOptions>(concat!(
        r#"{"columns":{"numbers":[0,1]},"separator":null,"no_header":false,"nodes":null,"targets":[],"encoding":"gbk","#,
        r#""relation_name":"r","false_if":[{"column":"c","value":"0"}],"ignored_columns":["d"],"id_spaces":"separate","#,
        r#""float_ids":"integers","is_verbatim":true}"#
    ));
    assert_pinned::<Vec<ModelKind>>(r#"["distmult","transe","transe-l1","rotate"]"#);
    assert_pinned::<Vec<Loss>>(r#"[{"margin":1.5},{"adversarial":2.5}]"#);
    assert_pinned::<Negatives>(r#"{"sampled":5}"#);
}

#[test]
fn labels_and_held_out_scores_are_read_and_written_again_byte_for_byte() {
    assert_pinned::<Labels>(r#"{"entities":["a"],"relations":["r"],"names":["A"],"types":["T"]}"#);
    let evaluation = concat!(
        r#"{METRICS,"tails":{METRICS},"heads":{METRICS},"baseline":{METRICS},"#,
        r#""relations":[{"relation":"r",METRICS,"tails_mrr":0.1,"heads_mrr":0.2,"baseline_mrr":0.3}]}"#
    );
    let metrics = r#""mrr":0.5,"hits_at_1":0.1,"hits_at_3":0.3,"hits_at_10":0.9,"triples":7"#;
    assert_pinned::<Evaluation>(&evaluation.replace("METRICS", metrics));
}

#[test]
fn what_a_model_knows_of_its_training_is_read_and_written_again_byte_for_byte() {
    assert_pinned::<Objective>(
        r#"{"loss":"softmax","regularization":0.1,"relation_weight":0.0,"epochs":9}"#,
    );
    assert_pinned::<Calibration>(concat!(
        r#"{"true_triples":1,"false_triples":2,"corruptions":3,"true_share":0.5,"is_carried_over":true,"#,
        r#""weights":[0.1,0.2,0.3,0.4],"offsets":[null,1.5]}"#
    ));
    assert_pinned::<Classification>(concat!(
        r#"{"accuracy":0.1,"auc":0.2,"calibration_error":0.3,"true_triples":4,"false_triples":5,"#,
        r#""bins":[{"probability":0.6,"true_share":0.7,"triples":9}]}"#
    ));
}
