//! The flags that control how a graph is read, and the description of its splits.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ps_kge::{Columns, FalseIf, FloatIds, Graph, IdSpaces, ReadOptions, SavedModel, Split};

use crate::output::grouped;

#[derive(Debug, Args)]
pub(crate) struct FileLayout {
    /// The columns of the head, relation and tail: an order such as htr, or three header names or column numbers. Two
    /// are the head and tail of a file with one relation [default: from the header, or else hrt]
    #[arg(long, help_heading = "Data", value_name = "hrt|htr|...|HEAD,RELATION,TAIL")]
    columns: Option<Columns>,
    /// The field separator: a single character, tab or space [default: detected from the file]
    #[arg(long, help_heading = "Data", value_name = "CHAR", value_parser = separator)]
    separator: Option<u8>,
    /// Read the first row as a triple, even if it looks like a header
    #[arg(long, help_heading = "Data")]
    no_header: bool,
    /// The encoding of text files without a byte-order mark, such as windows-1252 [default: UTF-8]
    #[arg(long, help_heading = "Data", value_name = "LABEL")]
    encoding: Option<String>,
    /// The relation of a file that has only heads and tails [default: the model's one target or relation, or else
    /// linked_to]
    #[arg(long, help_heading = "Data", value_name = "NAME")]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    relation_name: Option<String>,
    /// Whether an id such as 2.0 is the integer 2 [default: asks if a whole column is written so]
    #[arg(long, help_heading = "Data", value_parser = choice([("integers", FloatIds::Integers), ("text", FloatIds::Text)]), value_name = "MEANING")]
    float_ids: Option<FloatIds>,
    /// Whether an id is the same entity as a head and as a tail [default: shared, unless the header or the types say
    /// otherwise]
    #[arg(long, help_heading = "Data", value_parser = choice([("shared", IdSpaces::Shared), ("separate", IdSpaces::Separate)]), value_name = "KIND")]
    id_spaces: Option<IdSpaces>,
}

/// The flags that say which rows are false triples.
#[derive(Debug, Args)]
pub(crate) struct Marks {
    /// Rows with this value in this column are false triples. The column is a name or a number. Can be repeated
    #[arg(long, help_heading = "Data", value_name = "COLUMN=VALUE")]
    false_if: Vec<FalseIf>,
    /// This column neither marks false triples nor gives splits. Can be repeated
    #[arg(long, help_heading = "Data", value_name = "COLUMN")]
    ignore_column: Vec<String>,
}

#[derive(Debug, Args)]
pub(crate) struct DataOptions {
    #[command(flatten)]
    layout: FileLayout,
    #[command(flatten)]
    marks: Marks,
    /// A table of entity ids, display names and types, or a folder of such tables
    #[arg(long, help_heading = "Data", value_name = "FILE")]
    nodes: Option<PathBuf>,
    /// Use only this relation for validation, early stopping, probabilities and reported scores. Can be repeated
    #[arg(long, help_heading = "Data", value_name = "RELATION")]
    target: Vec<String>,
}

impl FileLayout {
    /// Returns `options`, overridden by the flags that were given.
    pub(crate) fn apply_to(&self, mut options: ReadOptions) -> ReadOptions {
        options.columns = self.columns.clone().or(options.columns);
        options.separator = self.separator.or(options.separator);
        options.no_header |= self.no_header;
        options.encoding = self.encoding.clone().or(options.encoding);
        options.relation_name = self.relation_name.clone().or(options.relation_name);
        options.float_ids = self.float_ids.or(options.float_ids);
        options.id_spaces = self.id_spaces.or(options.id_spaces);
        options
    }

    /// The options for a file that `model` is asked about.
    pub(crate) fn for_model(&self, model: &SavedModel) -> ReadOptions {
        self.apply_to(ReadOptions::default()).for_graph(&model.graph)
    }
}

impl Marks {
    /// Returns `options`, overridden by the flags that were given.
    pub(crate) fn apply_to(&self, mut options: ReadOptions) -> ReadOptions {
        if !self.false_if.is_empty() {
            options.false_if.clone_from(&self.false_if);
        }
        if !self.ignore_column.is_empty() {
            options.ignored_columns.clone_from(&self.ignore_column);
        }
        options
    }
}

impl DataOptions {
    /// Returns `options`, overridden by the flags that were given.
    pub(crate) fn apply_to(&self, options: ReadOptions) -> ReadOptions {
        let mut options = self.marks.apply_to(self.layout.apply_to(options));
        options.nodes = self.nodes.clone().or(options.nodes);
        if !self.target.is_empty() {
            options.targets.clone_from(&self.target);
        }
        options
    }
}

fn choice<T: Copy + Send + Sync + 'static>(
    choices: [(&'static str, T); 2],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.map(|(name, _)| name))
        .map(move |name| choices[usize::from(name == choices[1].0)].1)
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
    let drawn = if drawn.is_empty() {
        String::new()
    } else {
        format!(" ({} held out by the seed)", drawn.join(" and "))
    };
    match Split::ALL.iter().map(|&split| graph.false_triples(split).len()).sum() {
        0 => format!("{sizes}{drawn}"),
        count => format!("{sizes}{drawn}, and {} false", grouped(count)),
    }
}
