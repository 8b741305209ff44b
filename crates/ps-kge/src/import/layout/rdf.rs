//! Reads N-Triples and Turtle. An entity's name is its IRI, and statements whose object is a literal are skipped.

use foldhash::HashMap;
use oxrdf::{Term, Triple};
use oxttl::{NTriplesParser, TurtleParseError, TurtleParser};

use super::{Statement, StatementSink};
use crate::base::{Error, Result};
use crate::graph::FileReport;
use crate::import::formats::{Bytes, Syntax, plain_name};

pub(super) fn read(
    syntax: Syntax,
    bytes: Bytes,
    report: &mut FileReport,
    take: &mut StatementSink<'_>,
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
