//! Gives a node's model its tables: the first node creates them, and the others must have the same ones.

use std::fmt::Display;

use ps_core::{Error, Result, Rounds, TableSpec, TableStats};

use crate::client::Client;

/// Creates those of `specs` that the server lacks, and fails if the server holds another model.
pub(super) fn join_model(client: &Client, mut specs: Vec<TableSpec>) -> Result<()> {
    // Models mostly differ in their last tables. With the last created first, another model does not pass for this one half made.
    let last = specs.len().min(1);
    specs.rotate_right(last);
    let found = client.stats()?.tables;
    check_known(&found, &specs)?;
    let is_found = |spec: &TableSpec| found.iter().any(|table| table.name == *spec.name());
    let made = specs.iter().take_while(|spec| is_found(spec)).count();
    if specs[made..].iter().any(is_found) {
        return Err(differs(format!("has no table {:?}", specs[made].name())));
    }
    for spec in &specs[made..] {
        client.create(spec.clone().with_optimizer(Rounds::plain_optimizer()))?;
    }
    // Another node may have created its own model meanwhile.
    if made < specs.len() { check_known(&client.stats()?.tables, &specs) } else { Ok(()) }
}

fn check_known(found: &[TableStats], specs: &[TableSpec]) -> Result<()> {
    found.iter().try_for_each(|TableStats { name, layout, optimizer, .. }| {
        match specs.iter().find(|spec| spec.name() == name).map(TableSpec::layout) {
            Some(own) if own != *layout => {
                Err(differs(format!("has {layout} in table {name:?}, and this node {own}")))
            }
            None if optimizer.is_some() => {
                Err(differs(format!("has a table {name:?}, which this node lacks")))
            }
            _ => Ok(()),
        }
    })
}

fn differs(how: impl Display) -> Error {
    Error::invalid(format!("all nodes must have the same model, but the server's {how}"))
}
