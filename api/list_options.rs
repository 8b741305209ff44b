//! Prints, as JSON, the descriptions of the server's settings and limits, a table's options and the optimizers.

use ps_coordinator::advanced::{OptimizerInfo, OptionInfo, Setting, ValueKind};
use ps_coordinator::{Limits, Optimizer, ServerBuilder, TableOptions};
use serde_json::{Value, json};

fn options(described: &[OptionInfo], defaults: &Value) -> Vec<Value> {
    let describe = |OptionInfo { name, doc, rust_type }: &OptionInfo| json!({ "name": name, "doc": doc, "type": rust_type, "default": defaults[name] });
    described.iter().map(describe).collect()
}

fn main() {
    let setting = |Setting { name, doc, group, needs, kind, .. }: &Setting| {
        let python_type = match kind {
            ValueKind::Count => "int",
            ValueKind::Number | ValueKind::Seconds => "float",
            ValueKind::Switch => "bool",
            ValueKind::Folder => "StrPath",
            ValueKind::Text(_) => "str",
            ValueKind::Optimizer => "Optimizer",
        };
        json!({ "name": name, "doc": doc, "group": group, "needs": needs, "type": python_type })
    };
    let optimizer = |(default, OptimizerInfo { python_class, doc, options: described }): (
        Optimizer,
        _,
    )| {
        let name = default.name();
        json!({ "name": name, "class": python_class, "doc": doc.split("```").next(), "options": options(described, &json!(default)[name]) })
    };
    let all = json!({
        "settings": ServerBuilder::settings().map(setting).collect::<Value>(),
        "limits": options(Limits::OPTIONS, &json!(Limits::default())),
        "table": options(TableOptions::OPTIONS, &Value::Null),
        "optimizers": Optimizer::all().into_iter().map(optimizer).collect::<Value>(),
    });
    println!("{all}");
}
