//! Reads N-Triples and Turtle. An entity's name is its IRI, and statements whose object is a literal are skipped.

use std::path::Path;

use foldhash::HashMap;
use oxrdf::{Term, Triple};
use oxttl::{NTriplesParser, TurtleParseError, TurtleParser};

use crate::base::{Error, Result};
use crate::import::formats::{Bytes, plain_name};
use crate::import::{FileReport, Statement, Take};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Syntax {
    NTriples,
    Turtle,
}

impl Syntax {
    /// Detects RDF by the file's extension, or else by its first statement.
    pub(crate) fn of(path: &Path, lines: &[u8]) -> Option<Self> {
        let mut lines = lines.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        let first =
            lines.find(|line| !line.is_empty() && !line.starts_with(b"#")).unwrap_or_default();
        match plain_name(path).1.as_str() {
            "nt" => Some(Self::NTriples),
            "ttl" | "n3" => Some(Self::Turtle),
            _ if [&b"@prefix "[..], b"@base ", b"PREFIX "]
                .iter()
                .any(|start| first.starts_with(start))
                && first.contains(&b'<') =>
            {
                Some(Self::Turtle)
            }
            _ => NTriplesParser::new().for_slice(first).next()?.ok().map(|_| Self::NTriples),
        }
    }
}

pub(crate) fn read(
    syntax: Syntax,
    bytes: Bytes,
    report: &mut FileReport,
    take: &mut Take<'_>,
) -> Result<()> {
    // Parse leniently: real dumps have relative and slightly invalid IRIs, which still work as names.
    let (name, statements): (_, Box<dyn Iterator<Item = _>>) = match syntax {
        Syntax::NTriples => {
            ("N-Triples", Box::new(NTriplesParser::new().lenient().for_reader(bytes)))
        }
        Syntax::Turtle => ("Turtle", Box::new(TurtleParser::new().lenient().for_reader(bytes))),
    };
    report.format.push(name.into());
    let (path, file, mut anonymous) =
        (&report.path, plain_name(&report.path).0, HashMap::default());
    let mut name = |term: Term| match term {
        Term::NamedNode(iri) => Some(iri.into_string()),
        // The parser gives each `[]` a random label. Number them in order, so that a file always reads the same.
        Term::BlankNode(node)
            if node.as_str().len() > 20
                && node.as_ref().unique_id().is_some()
                && matches!(syntax, Syntax::Turtle) =>
        {
            let next = anonymous.len();
            Some(format!("_:{file}-{}", anonymous.entry(node).or_insert(next)))
        }
        Term::BlankNode(node) => Some(node.to_string()),
        Term::Literal(_) => None,
    };
    for statement in statements {
        let Triple { subject, predicate, object } = statement.map_err(|error| match error {
            TurtleParseError::Syntax(error) => {
                Error::line(path, error.location().start.line + 1, error.message())
            }
            TurtleParseError::Io(error) => Error::io(path)(error),
        })?;
        let Some((head, tail)) = name(subject.into()).zip(name(object)) else {
            report.literals += 1;
            continue;
        };
        take(Statement { names: [&head, predicate.as_str(), &tail], details: Default::default() })
            .map_err(|problem| Error::file(path, problem))?;
    }
    Ok(())
}
