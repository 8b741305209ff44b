//! `paramserve inspect`: describes a data set, a model or a server's storage, and verifies checksums.

use std::fmt::{Display, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use ps_coordinator::storage::{self, CheckpointReport, FolderReport};
use ps_coordinator::{Layout, Optimizer, TableStats};
use ps_kge::advanced::Plan;
use ps_kge::{FileReport, Graph, ReadOptions, SavedModel, Split};
use serde_json::{Map, Value, json};

use super::train::CHECKPOINTS;
use crate::flags::{DataOptions, WrongUsage, describe_splits};
use crate::output::predictions::calibration_to_json;
use crate::output::{counted, grouped, note, print};

#[derive(Debug, clap::Args)]
pub(crate) struct Inspect {
    /// A file or folder of triples, a folder that `train` wrote, a server's storage folder, or a checkpoint
    path: PathBuf,
    #[command(flatten)]
    data_options: DataOptions,
    /// Print the results as one JSON object
    #[arg(long)]
    json: bool,
}

/// The report, built as text and as JSON at the same time. Any entry in `faults` makes the command fail.
#[derive(Default)]
struct Findings {
    text: String,
    json: Value,
    faults: Vec<String>,
}

pub(crate) fn run(Inspect { path, data_options, json }: &Inspect) -> Result<()> {
    let options = data_options.apply_to(ReadOptions::default());
    let mut findings = Findings::default();
    let stored = |path: &Path| if path.is_dir() { storage::inspect(path) } else { Ok(None) };
    let is_stored = path
        .extension()
        .is_some_and(|extension| ["safetensors", "log"].iter().any(|own| extension == *own))
        || ["model.json", "manifest.json"].iter().any(|own| path.ends_with(own));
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
        findings.graph(&Graph::read_with(path, &options, 0)?)?;
        "data"
    };
    ensure!(
        kind == "data" || options == ReadOptions::default(),
        WrongUsage("the flags for reading are only for a data set".into())
    );
    if let ("model" | "run", Some(report)) = (kind, stored(&path.join(CHECKPOINTS))?) {
        findings.storage(&report)?;
    }
    findings.json["kind"] = kind.into();
    if *json { print(findings.json) } else { print(findings.text.trim_end()) }?;
    ensure!(findings.faults.is_empty(), findings.faults.join("; "));
    Ok(())
}

impl Findings {
    fn graph(&mut self, graph: &Graph) -> Result<()> {
        let (labels, reading, audit) = (graph.labels(), graph.reading(), graph.audit());
        reading.files.iter().try_for_each(|file| self.file(file))?;
        for (what, count) in [
            ("triples", audit.triples),
            ("entities", labels.entities.len()),
            ("relations", labels.relations.len()),
        ] {
            writeln!(self.text, "{what:<10}{}", grouped(count))?;
            self.json[what] = count.into();
        }
        if let Some(id) = labels.entities.first()
            && let (name, kind) = (labels.describe(0), labels.entity_type(0))
            && (kind.is_some() || name != *id)
        {
            writeln!(self.text, "names     such as {name}, of type {}", kind.unwrap_or("none"))?;
        }
        writeln!(self.text, "splits    {}", describe_splits(graph))?;
        writeln!(
            self.text,
            "test      {} with an unseen entity, {} also in train, {} mirrored in train",
            grouped(audit.unseen),
            grouped(audit.leaked),
            grouped(audit.mirrored)
        )?;
        let warnings = graph.warnings(&audit);
        for warning in &warnings {
            note!("warning: {warning}");
        }
        let splits: Map<_, _> = Split::ALL
            .into_iter()
            .map(|split| (split.name().into(), graph.split(split).len().into()))
            .collect();
        let total =
            |count: fn(&FileReport) -> usize| json!(reading.files.iter().map(count).sum::<usize>());
        self.json["files"] = json!(reading.files);
        self.json["duplicates"] = total(|file| file.duplicates);
        self.json["literals"] = total(|file| file.literals);
        self.json["incomplete"] = total(|file| file.incomplete);
        let kept_false =
            Split::ALL.iter().map(|&split| graph.false_triples(split).len()).sum::<usize>();
        self.json["false_triples"] = if reading.files.is_empty() {
            kept_false.into()
        } else {
            total(|file| file.false_triples)
        };
        self.json["splits"] = splits.into();
        self.json["test"] =
            json!({ "unseen": audit.unseen, "leaked": audit.leaked, "mirrored": audit.mirrored });
        self.json["warnings"] = json!(warnings);
        Ok(())
    }

    fn file(&mut self, file: &FileReport) -> Result<()> {
        writeln!(self.text, "{}: {}", file.path.display(), file.format.join(", "))?;
        write!(
            self.text,
            "  {}, {}",
            counted(file.triples as u64, "triple"),
            counted(file.duplicates as u64, "duplicate")
        )?;
        let others = [
            (file.false_triples, "false triple", ""),
            (file.literals, "literal", " skipped"),
            (file.incomplete, "incomplete row", " skipped"),
        ];
        for (count, noun, fate) in others.into_iter().filter(|(count, ..)| *count > 0) {
            write!(self.text, ", {}{fate}", counted(count as u64, noun))?;
        }
        writeln!(self.text)?;
        Ok(file.sample.iter().try_for_each(|[head, relation, tail]| {
            writeln!(self.text, "  {head:?}  {relation:?}  {tail:?}")
        })?)
    }

    fn model(&mut self, model: &SavedModel) -> Result<()> {
        let (kind, dim) = (model.embeddings.kind(), model.embeddings.dim());
        let checksums =
            if model.is_verified { "checksums match" } else { "the weights have no checksum" };
        let members = model.embeddings.members();
        let ensemble =
            if members > 1 { format!(", an ensemble of {members}") } else { String::new() };
        writeln!(self.text, "model     {kind}, dim {dim}{ensemble}; {checksums}")?;
        self.json["ensemble"] = members.into();
        self.json["probabilities"] = calibration_to_json(model);
        self.json["model"] = json!(kind);
        self.json["dim"] = dim.into();
        self.json["verified"] = model.is_verified.into();
        self.graph(&model.graph)
    }

    fn storage(&mut self, report: &FolderReport) -> Result<()> {
        let mut checkpoints = Vec::new();
        for (path, checkpoint) in &report.checkpoints {
            let mut object = match checkpoint {
                Ok(checkpoint) => self.checkpoint(path, checkpoint)?,
                Err(error) => self.fault(path.display(), error)?,
            };
            object["path"] = path.to_string_lossy().into();
            checkpoints.push(object);
        }
        self.json["checkpoints"] = checkpoints.into();
        if report.checkpoints.is_empty() {
            writeln!(self.text, "there is no checkpoint yet")?;
        }
        for path in &report.unused {
            writeln!(self.text, "{}: not used", path.display())?;
        }
        self.json["unused"] = report.unused.iter().map(|path| path.to_string_lossy()).collect();
        self.json["journal"] = match &report.journal {
            Some(Ok(records)) => {
                writeln!(
                    self.text,
                    "journal: {} after the newest whole checkpoint; checksums match",
                    counted(*records, "record")
                )?;
                json!({ "records": records })
            }
            Some(Err(error)) => self.fault("journal", error)?,
            None => Value::Null,
        };
        Ok(())
    }

    fn checkpoint(&mut self, path: &Path, checkpoint: &CheckpointReport) -> Result<Value> {
        let CheckpointReport { step, bytes, tables, bases, .. } = checkpoint;
        let size = HumanBytes(*bytes);
        let since = bases.last().map(|base| format!(" of changes since checkpoint {base}"));
        let (path, since) = (path.display(), since.unwrap_or_default());
        writeln!(self.text, "{path}: step {step}, {size}{since}; checksums match")?;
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
        Ok(json!({ "step": step, "bytes": bytes, "bases": bases, "tables": objects }))
    }

    fn fault(&mut self, what: impl Display, error: &ps_coordinator::Error) -> Result<Value> {
        writeln!(self.text, "{what}: UNUSABLE")?;
        self.faults.push(error.to_string());
        Ok(json!({ "error": error.to_string() }))
    }
}
