//! Reads N-Triples, N-Quads, Turtle and TriG. An entity's id is its IRI, and a statement whose object is a literal is
//! no triple. `rdfs:label` gives the display name, and `rdf:type` a type.

use foldhash::HashMap;
use oxrdf::vocab::{rdf, rdfs};
use oxrdf::{Quad, Term, Triple};
use oxttl::{NQuadsParser, NTriplesParser, TriGParser, TurtleParseError, TurtleParser};

use super::{Findings, Statement, StatementSink};
use crate::base::{Error, Result};
use crate::import::formats::{Bytes, Syntax, plain_name};

const PREFERRED_LABEL: &str = "http://www.w3.org/2004/02/skos/core#prefLabel";

pub(super) fn read(
    syntax: Syntax,
    bytes: Bytes,
    Findings { report, descriptions, .. }: &mut Findings,
    take: &mut StatementSink<'_>,
) -> Result<()> {
    let triple = |quad: Result<Quad, _>| quad.map(Triple::from);
    // Parse leniently: real dumps have relative and slightly invalid IRIs, which still work as names.
    let (name, statements): (_, Box<dyn Iterator<Item = _>>) = match syntax {
        Syntax::NTriples => {
            ("N-Triples", Box::new(NTriplesParser::new().lenient().for_reader(bytes)))
        }
        Syntax::NQuads => {
            ("N-Quads", Box::new(NQuadsParser::new().lenient().for_reader(bytes).map(triple)))
        }
        Syntax::TriG => {
            ("TriG", Box::new(TriGParser::new().lenient().for_reader(bytes).map(triple)))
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
                && matches!(syntax, Syntax::Turtle | Syntax::TriG) =>
        {
            let next = anonymous.len();
            Some(format!("_:{file}-{}", anonymous.entry(node).or_insert(next)))
        }
        Term::BlankNode(node) => Some(node.to_string()),
        Term::Literal(_) => None,
    };
    for (line, statement) in (1..).zip(statements) {
        let Triple { subject, predicate, object } = statement.map_err(|error| match error {
            TurtleParseError::Syntax(error) => {
                Error::line(path, error.location().start.line + 1, error.message())
            }
            TurtleParseError::Io(error) => Error::io(path)(error),
        })?;
        let head = name(subject.into());
        if let (Some(head), Term::Literal(label)) = (&head, &object)
            && (predicate == rdfs::LABEL || predicate == PREFERRED_LABEL)
        {
            descriptions.name(head, label.value(), label.language());
        }
        let Some((head, tail)) = head.zip(name(object)) else {
            report.literals += 1;
            continue;
        };
        if predicate == rdf::TYPE {
            descriptions.kind(&head, &tail);
        }
        take(Statement {
            line,
            names: [&head, predicate.as_str(), &tail],
            details: Default::default(),
        })
        .map_err(|problem| Error::file(path, problem))?;
    }
    Ok(())
}
