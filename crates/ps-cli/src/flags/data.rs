//! The flags that control how a graph is read, and the description of its splits.

use std::path::PathBuf;

use clap::Args;
use ps_kge::{Columns, Graph, ReadOptions, Split};

use crate::output::grouped;

#[derive(Debug, Args)]
pub(crate) struct FileLayout {
    /// The columns of the head, relation and tail: an order such as htr, or three header names or column numbers
    /// [default: from the header, or else hrt]
    #[arg(long, help_heading = "Data", value_name = "hrt|htr|...|HEAD,RELATION,TAIL")]
    columns: Option<Columns>,
    /// The field separator: a single character, tab or space [default: detected from the file]
    #[arg(long, help_heading = "Data", value_name = "CHAR", value_parser = separator)]
    separator: Option<u8>,
    /// Read the first row as a triple, even if it looks like a header
    #[arg(long, help_heading = "Data")]
    no_header: bool,
}

#[derive(Debug, Args)]
pub(crate) struct DataOptions {
    #[command(flatten)]
    layout: FileLayout,
    /// A table of entity ids, display names and types
    #[arg(long, help_heading = "Data", value_name = "FILE")]
    nodes: Option<PathBuf>,
    /// Use only this relation for validation, early stopping and reported scores. Can be repeated
    #[arg(long, help_heading = "Data", value_name = "RELATION")]
    target: Vec<String>,
}

impl FileLayout {
    /// Returns `options`, overridden by the flags that were given.
    pub(crate) fn apply_to(&self, mut options: ReadOptions) -> ReadOptions {
        options.columns = self.columns.clone().or(options.columns);
        options.separator = self.separator.or(options.separator);
        options.no_header |= self.no_header;
        options
    }
}

impl DataOptions {
    /// Returns `options`, overridden by the flags that were given.
    pub(crate) fn apply_to(&self, options: ReadOptions) -> ReadOptions {
        let mut options = self.layout.apply_to(options);
        options.nodes = self.nodes.clone().or(options.nodes);
        if !self.target.is_empty() {
            options.targets.clone_from(&self.target);
        }
        options
    }
}

fn separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"space" => Ok(b' '),
        &[byte] if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(byte),
        _ => Err("expected one ASCII character, tab or space"),
    }
}

pub(crate) fn describe_splits(graph: &Graph) -> String {
    let sizes = Split::ALL
        .map(|split| format!("{} {}", grouped(graph.split(split).len()), split.name()))
        .join(", ");
    let drawn: Vec<_> = graph.reading().drawn.iter().map(|split| split.name()).collect();
    if drawn.is_empty() {
        sizes
    } else {
        format!("{sizes} ({} held out by the seed)", drawn.join(" and "))
    }
}
