//! Merges the answers of a group's servers into one response.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Routing;
use super::routing::End;
use crate::base::{Error, Layout, Place, Result, Tensor, Version, Weights};
use crate::protocol::{Cursor, ParameterServerStats, Pulled, Pushed, Response, TableStats};
use crate::table::{Table, TableSchema};

/// How to reassemble one read from the servers' parts.
#[derive(Debug)]
pub(super) struct Gather {
    pub(super) table: Arc<Table>,
    /// For a row table: the positions in the result of each server's rows.
    pub(super) positions: Option<Vec<Vec<usize>>>,
    pub(super) spare: Option<Tensor>,
}

/// Extracts a value from each response. Returns an error from the enclosing function if any does not match.
macro_rules! each {
    ($responses:expr, $pattern:pat => $value:expr) => {
        $responses
            .into_iter()
            .map(|response| if let $pattern = response { Ok($value) } else { Err(misfit()) })
            .collect::<Result<Vec<_>>>()?
    };
}

impl Routing {
    /// Merges `answers`, which is indexed by server and has `None` for a server that was not asked.
    pub(super) fn merge(
        &self,
        mut answers: Vec<Option<Result<Response>>>,
        end: End,
    ) -> Result<Response> {
        let manages = matches!(end, End::Removal | End::Manage);
        self.is_outdated.fetch_or(manages, SeqCst);
        if matches!(end, End::Removal) && answers.iter().flatten().any(Result::is_ok) {
            for answer in &mut answers {
                answer.take_if(|answer| {
                    matches!(
                        answer,
                        Err(Error::UnknownTable { .. } | Error::UnknownSnapshot { .. })
                    )
                });
            }
        }
        let responses =
            all_or_error(answers, manages || matches!(end, End::Write(_) | End::Create(_)))?;
        let gathers = match end {
            End::Follow(serial, response) => {
                let followed = &mut self.progress.lock().followed;
                *followed = Some(serial).max(*followed);
                return Ok(*response);
            }
            End::Page(server) => {
                let mut page = each!(responses, Response::Page(page) => page).remove(0);
                let server = server + usize::from(page.next.is_none());
                page.next = (server < self.place.count)
                    .then(|| Cursor::on_server(self.place.group, server, page.next));
                return Ok(Response::Page(page));
            }
            End::Create(schema) => {
                // An existing table may have been renamed, and is then still partitioned by its original name.
                let is_new =
                    matches!(&responses[0], Response::Version(version) if version.count() == 0);
                self.is_outdated.fetch_or(!is_new, SeqCst);
                if is_new || self.validator.catalog.get(&schema.name).is_err() {
                    self.learn(*schema);
                }
                Vec::new()
            }
            End::Read(gathers) | End::Write(gathers) => gathers,
            End::Merge | End::Review | End::Removal | End::Manage => Vec::new(),
        };
        Ok(match &responses[0] {
            Response::Version(_) => Response::Version(Version::of_servers(
                each!(responses, Response::Version(version) => version),
            )),
            &Response::Pulled(Pulled { step, .. }) => {
                let weights = each!(responses, Response::Pulled(pulled) => pulled.weights);
                Response::Pulled(Pulled { step, weights: self.gather(gathers, weights)? })
            }
            Response::Pushed(Pushed { next_step, versions, .. }) => {
                let (next_step, updates) = (*next_step, versions.len());
                let (versions, weights) =
                    each!(responses, Response::Pushed(pushed) => (pushed.versions, pushed.weights))
                        .into_iter()
                        .unzip();
                let versions =
                    transpose(versions, updates)?.into_iter().map(Version::of_servers).collect();
                let weights = self.gather(gathers, weights)?;
                Response::Pushed(Pushed { next_step, versions, round: None, weights })
            }
            &Response::Joined(mut first) => {
                first.lease = each!(responses, Response::Joined(joined) => joined.lease)
                    .into_iter()
                    .fold(first.lease, Ord::min);
                Response::Joined(first)
            }
            &Response::Checkpointed(mut all) => {
                for other in &each!(responses, Response::Checkpointed(other) => other)[1..] {
                    (all.step, all.bytes) = (all.step.min(other.step), all.bytes + other.bytes);
                }
                Response::Checkpointed(all)
            }
            Response::Stats(_) => Response::Stats(
                self.merge_stats(each!(responses, Response::Stats(stats) => *stats)).into(),
            ),
            first => first.clone(),
        })
    }

    /// The first server's statistics, with sizes summed over the group, and only the tables that every server has. Also
    /// records the schemas of those tables for routing.
    pub(super) fn merge_stats(
        &self,
        mut servers: Vec<ParameterServerStats>,
    ) -> ParameterServerStats {
        let (mut all, mut parts) = (servers.remove(0), HashMap::<_, Vec<TableStats>>::new());
        for server in servers {
            all.memory_bytes += server.memory_bytes;
            all.bytes_pushed += server.bytes_pushed;
            all.bytes_saved += server.bytes_saved;
            all.shards += server.shards;
            all.snapshots.retain_mut(|snapshot| {
                let part = server.snapshots.iter().find(|part| part.name == snapshot.name);
                part.map(|part| snapshot.bytes += part.bytes).is_some()
            });
            for table in server.tables {
                parts.entry(table.name.clone()).or_default().push(table);
            }
        }
        all.tables.retain_mut(|table| {
            let Some(parts) =
                parts.get(&table.name).filter(|parts| parts.len() + 1 == self.place.count)
            else {
                return false;
            };
            table.version = Version::of_servers(
                [&*table].into_iter().chain(parts).map(|part| part.version.clone()),
            );
            for part in parts {
                table.rows += part.rows;
                table.diverged += part.diverged;
                table.admitted += part.admitted;
                table.evicted += part.evicted;
                table.expired_early += part.expired_early;
                table.memory_hits += part.memory_hits;
                table.disk_reads += part.disk_reads;
                table.disk_bytes += part.disk_bytes;
            }
            *table = table.clone().with_hit_rate();
            let schema =
                TableSchema::new(table.name.clone(), table.layout.clone(), table.optimizer);
            self.learn(TableSchema { origin: table.origin.clone(), ..schema });
            true
        });
        all
    }

    fn gather(&self, gathers: Vec<Gather>, servers: Vec<Vec<Weights>>) -> Result<Vec<Weights>> {
        let reads = transpose(servers, gathers.len())?.into_iter().zip(gathers);
        reads.map(|(parts, gather)| gather.finish(self.place, &parts)).collect()
    }
}

impl Gather {
    fn finish(self, first: Place, parts: &[Weights]) -> Result<Weights> {
        let Self { table, positions, spare } = self;
        let (dtype, rows) = (table.dtype(), positions.iter().flatten().map(Vec::len).sum());
        let mut values = match &table.layout {
            Layout::Dense { shape, .. } | Layout::Buffer { shape, .. } => {
                Tensor::recycled(spare, dtype, shape)
            }
            Layout::Rows { width } => Tensor::recycled(spare, dtype, &[rows, *width]),
        }?;
        let looks_up = parts.iter().any(|part| !part.found.is_empty());
        let (out, mut found) =
            (values.as_mut_bytes(), vec![false; if looks_up { rows } else { 0 }]);
        for (place, part) in first.all().zip(parts) {
            let bytes = part.values.as_bytes();
            if let Some(own) = positions.as_ref().map(|positions| &positions[place.index]) {
                let size = table.record_len() * dtype.size();
                check(bytes.len() == own.len() * size)?;
                own.iter().zip(bytes.chunks(size)).for_each(|(position, row)| {
                    out[position * size..][..size].copy_from_slice(row)
                });
                own.iter()
                    .zip(&part.found)
                    .for_each(|(&position, &is_stored)| found[position] = is_stored);
            } else {
                let range = table.schema.range(place);
                check(bytes.len() == range.len() * dtype.size())?;
                out[range.start * dtype.size()..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        let version = Version::of_servers(parts.iter().map(|part| part.version.clone()));
        Ok(Weights { values, version, found, diverged: parts.iter().any(|part| part.diverged) })
    }
}

/// All responses, or else the most important error. If a write fails on one server, the error names the servers that
/// applied their part.
fn all_or_error(answers: Vec<Option<Result<Response>>>, writes: bool) -> Result<Vec<Response>> {
    let (mut applied, mut responses, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for (server, answer) in answers.into_iter().enumerate() {
        match answer {
            Some(Ok(response)) => {
                applied.push(server);
                responses.push(response);
            }
            Some(Err(error)) => errors.push((server, error)),
            None => {}
        }
    }
    // A refusal must not hide that another server may have written.
    let is_certain =
        |error: &Error| !matches!(error, Error::Unknown { .. } | Error::Stopped { .. });
    // `StateLost` outranks every other error, since the client recovers from it only by rejoining.
    match errors
        .into_iter()
        .min_by_key(|(_, error)| (!matches!(error, Error::StateLost { .. }), is_certain(error)))
    {
        Some((_, lost @ Error::StateLost { .. })) => Err(lost),
        Some((failed, cause)) if writes && !applied.is_empty() => {
            Err(Error::Partial { applied, failed, cause: cause.into() })
        }
        Some((failed, Error::Invalid { reason })) if !applied.is_empty() => {
            Err(Error::invalid(format!("server {} of the list: {reason}", failed + 1)))
        }
        Some((_, error)) => Err(error),
        None => Ok(responses),
    }
}

/// Turns a list of `len` items for each server into a list of the servers' parts for each item.
fn transpose<T>(servers: Vec<Vec<T>>, len: usize) -> Result<Vec<Vec<T>>> {
    let mut items: Vec<_> = std::iter::repeat_with(Vec::new).take(len).collect();
    for server in servers {
        check(server.len() == len)?;
        items.iter_mut().zip(server).for_each(|(parts, part)| parts.push(part));
    }
    Ok(items)
}

fn check(fits: bool) -> Result<()> {
    if fits { Ok(()) } else { Err(misfit()) }
}

fn misfit() -> Error {
    Error::unknown("the answers of the servers do not fit together")
}
