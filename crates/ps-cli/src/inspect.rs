//! `paramserve inspect`.

use std::collections::HashSet;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use indicatif::HumanBytes;
use ps_coordinator::storage::{self, CheckpointReport, FolderReport};
use ps_coordinator::{Layout, Optimizer, TableStats};
use ps_kge::{Graph, Plan, SavedModel};
use serde_json::{Map, Value, json};

use crate::arguments::Inspect;
use crate::console::{counted, grouped, print};
use crate::run_folder::CHECKPOINTS;

/// The same facts for people and for programs.
#[derive(Default)]
struct Findings {
    text: String,
    json: Map<String, Value>,
    faults: Vec<String>,
}

pub(crate) fn run(Inspect { path, json }: &Inspect) -> Result<()> {
    let mut findings = Findings::default();
    let stored = |path: &Path| if path.is_dir() { storage::inspect(path) } else { Ok(None) };
    let is_stored = path.extension().is_some_and(|extension| {
        ["safetensors", "json", "log"].iter().any(|own| extension == *own)
    });
    ensure!(!(is_stored && path.is_file()), "{}: give the folder that holds it", path.display());
    let plan = Plan::load(path)?;
    let kind = if SavedModel::exists(path) {
        findings.model(&SavedModel::load(path)?)?;
        "model"
    } else if let Some(report) = stored(path)? {
        findings.storage(&report)?;
        "checkpoints"
    } else if plan.is_some() {
        writeln!(findings.text, "run       unfinished; `train --resume` goes on with it")?;
        "run"
    } else {
        findings.graph(&Graph::read(path, 0)?)?;
        "data"
    };
    if let ("model" | "run", Some(report)) = (kind, stored(&path.join(CHECKPOINTS))?) {
        findings.storage(&report)?;
    }
    findings.json.insert("kind".into(), kind.into());
    if *json { print(Value::Object(findings.json)) } else { print(findings.text.trim_end()) }?;
    if !findings.faults.is_empty() {
        bail!(findings.faults.join("; "));
    }
    Ok(())
}

impl Findings {
    fn graph(&mut self, graph: &Graph) -> Result<()> {
        let (labels, triples) = (graph.labels(), graph.facts().collect::<HashSet<_>>().len());
        for (what, count) in [
            ("triples", triples),
            ("entities", labels.entities.len()),
            ("relations", labels.relations.len()),
        ] {
            writeln!(self.text, "{what:<10}{}", grouped(count))?;
            self.json.insert(what.into(), count.into());
        }
        Ok(())
    }

    fn model(
        &mut self,
        SavedModel { graph, embeddings, is_verified, .. }: &SavedModel,
    ) -> Result<()> {
        let checksums =
            if *is_verified { "checksums match" } else { "the weights have no checksum" };
        writeln!(self.text, "model     ComplEx, dim {}; {checksums}", embeddings.dim())?;
        let fields = [
            ("model", json!("complex")),
            ("dim", json!(embeddings.dim())),
            ("verified", json!(is_verified)),
        ];
        self.json.extend(fields.map(|(name, value)| (name.into(), value)));
        self.graph(graph)
    }

    fn storage(&mut self, report: &FolderReport) -> Result<()> {
        let mut checkpoints = Vec::new();
        for (path, checkpoint) in &report.checkpoints {
            let mut object = match checkpoint {
                Ok(checkpoint) => self.checkpoint(path, checkpoint)?,
                Err(error) => self.fault(&path.display(), error)?,
            };
            object["path"] = path.to_string_lossy().into();
            checkpoints.push(object);
        }
        self.json.insert("checkpoints".into(), checkpoints.into());
        if report.checkpoints.is_empty() {
            writeln!(self.text, "there is no checkpoint yet")?;
        }
        for path in &report.unused {
            writeln!(self.text, "{}: not used", path.display())?;
        }
        self.json.insert(
            "unused".into(),
            report.unused.iter().map(|path| path.to_string_lossy()).collect(),
        );
        let journal = match &report.journal {
            Some(Ok(records)) => {
                writeln!(
                    self.text,
                    "journal: {} after the newest whole checkpoint; checksums match",
                    counted(*records, "record")
                )?;
                json!({ "records": records })
            }
            Some(Err(error)) => self.fault(&"journal", error)?,
            None => Value::Null,
        };
        self.json.insert("journal".into(), journal);
        Ok(())
    }

    fn checkpoint(
        &mut self,
        path: &Path,
        CheckpointReport { step, bytes, tables, .. }: &CheckpointReport,
    ) -> Result<Value> {
        writeln!(
            self.text,
            "{}: step {step}, {}; checksums match",
            path.display(),
            HumanBytes(*bytes)
        )?;
        let mut objects = Vec::new();
        for TableStats { name, layout, optimizer, version, rows, .. } in tables {
            let count = if matches!(layout, Layout::Rows { .. }) {
                format!("{} ", grouped(*rows as usize))
            } else {
                String::new()
            };
            let optimizer = optimizer.as_ref().map(Optimizer::name);
            let method = optimizer.map(|name| format!(", {name}")).unwrap_or_default();
            writeln!(self.text, "  {name:?}: {count}{layout}{method}, version {version}")?;
            objects.push(json!({ "name": name, "layout": layout, "optimizer": optimizer, "version": version.count(), "rows": rows }));
        }
        Ok(json!({ "step": step, "bytes": bytes, "tables": objects }))
    }

    fn fault(
        &mut self,
        what: &dyn std::fmt::Display,
        error: &ps_coordinator::Error,
    ) -> Result<Value> {
        writeln!(self.text, "{what}: UNUSABLE")?;
        self.faults.push(error.to_string());
        Ok(json!({ "error": error.to_string() }))
    }
}
