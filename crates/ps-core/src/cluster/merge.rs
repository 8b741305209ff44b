//! Merges the answers of a group's servers into one response.

use std::collections::HashMap;
use std::sync::Arc;

use super::courier::misfit;
use crate::base::{Layout, Place, Result, Tensor, Weights};
use crate::protocol::{Response, TableStats};
use crate::table::Table;

/// How to reassemble one read from the servers' parts.
#[derive(Debug)]
pub(super) struct Gather {
    pub(super) table: Arc<Table>,
    /// For each server that was asked, the positions of its rows in the result. A tensor has none.
    pub(super) positions: Vec<Option<Vec<usize>>>,
}

/// Turns the first server's versions in `response` into those of a group of so many `servers`.
pub(super) fn widen(mut response: Response, servers: usize) -> Response {
    let written = match &mut response {
        Response::Version(version) => std::slice::from_mut(version),
        Response::Pushed(pushed) => &mut pushed.versions[..],
        _ => &mut [],
    };
    for version in written {
        *version = version.on_each(servers);
    }
    response
}

/// Completes the weights in the `first` server's response with those of some `followers`, in the memory of `spares`.
pub(super) fn gather(
    mut first: Response,
    followers: Vec<(usize, Response)>,
    gathers: Vec<Gather>,
    spares: Vec<Option<Tensor>>,
    place: Place,
) -> Result<Response> {
    let take = |response: &mut Response| {
        response.weights_mut().map(std::mem::take).unwrap_or_default().into_iter()
    };
    let mut parts: Vec<_> = place.all().map(|_| Vec::new().into_iter()).collect();
    parts[0] = take(&mut first);
    for (server, mut response) in followers {
        parts[server] = take(&mut response);
    }
    let whole = gathers
        .into_iter()
        .zip(spares)
        .map(|(gather, spare)| gather.finish(place, &mut parts, spare));
    let whole = whole.collect::<Result<_>>()?;
    *first.weights_mut().ok_or_else(misfit)? = whole;
    Ok(first)
}

impl Gather {
    /// Takes the next part of each server that was asked.
    fn finish(
        self,
        first: Place,
        parts: &mut [impl Iterator<Item = Weights>],
        spare: Option<Tensor>,
    ) -> Result<Weights> {
        let Self { table, positions } = self;
        let (dtype, rows) = (table.dtype(), positions.iter().flatten().map(Vec::len).sum());
        let mut values = match &table.layout {
            Layout::Dense { shape, .. } | Layout::Buffer { shape, .. } => {
                Tensor::recycled(spare, dtype, shape)
            }
            Layout::Rows { width } => Tensor::recycled(spare, dtype, &[rows, *width]),
        }?;
        let (out, mut found, mut version, mut diverged) =
            (values.as_mut_bytes(), Vec::new(), None, false);
        for ((place, parts), own) in first.all().zip(parts).zip(positions) {
            let Some(own) = own else { continue };
            let (part, range) = (parts.next().ok_or_else(misfit)?, table.schema.range(place));
            let (bytes, size) = (part.values.as_bytes(), table.record_len() * dtype.size());
            if bytes.len() != own.len() * size + range.len() * dtype.size() {
                return Err(misfit());
            }
            if table.is_rows() {
                own.iter().zip(bytes.chunks(size)).for_each(|(position, row)| {
                    out[position * size..][..size].copy_from_slice(row)
                });
            } else {
                out[range.start * dtype.size()..][..bytes.len()].copy_from_slice(bytes);
            }
            if !part.found.is_empty() {
                found.resize(rows, false);
                own.iter()
                    .zip(part.found)
                    .for_each(|(&position, is_stored)| found[position] = is_stored);
            }
            version.get_or_insert(part.version);
            diverged |= part.diverged;
        }
        Ok(Weights {
            values,
            version: version.ok_or_else(misfit)?.on_each(first.count),
            found,
            diverged,
        })
    }
}

pub(super) fn merge_checkpoints(first: &Response, followers: Vec<Response>) -> Result<Response> {
    let &Response::Checkpointed(mut all) = first else { return Err(misfit()) };
    for response in followers {
        let Response::Checkpointed(part) = response else { return Err(misfit()) };
        all.bytes += part.bytes;
    }
    Ok(Response::Checkpointed(all))
}

/// The first server's statistics, with sizes and counts of rows summed over the group.
pub(super) fn merge_stats(first: Response, followers: Vec<Response>) -> Result<Response> {
    let Response::Stats(mut all) = first else { return Err(misfit()) };
    all.tables
        .iter_mut()
        .for_each(|table| table.version = table.version.on_each(followers.len() + 1));
    for response in followers {
        let Response::Stats(server) = response else { return Err(misfit()) };
        all.memory_bytes += server.memory_bytes;
        all.bytes_pushed += server.bytes_pushed;
        all.bytes_saved += server.bytes_saved;
        all.shards += server.shards;
        for snapshot in &mut all.snapshots {
            snapshot.bytes += server
                .snapshots
                .iter()
                .find(|part| part.name == snapshot.name)
                .map_or(0, |part| part.bytes);
        }
        let parts: HashMap<_, _> = server.tables.iter().map(|part| (&part.name, part)).collect();
        for table in &mut all.tables {
            let Some(part) = parts.get(&table.name) else { continue };
            table.rows += part.rows;
            table.diverged += part.diverged;
            table.admitted += part.admitted;
            table.evicted += part.evicted;
            table.expired_early += part.expired_early;
            table.memory_hits += part.memory_hits;
            table.disk_reads += part.disk_reads;
            table.disk_bytes += part.disk_bytes;
        }
    }
    all.tables = all.tables.drain(..).map(TableStats::with_hit_rate).collect();
    Ok(Response::Stats(all))
}
