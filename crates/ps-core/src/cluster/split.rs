//! Splits a request into one part for each server that it touches, by the schemas that the router knows.
//!
//! The first server's part names every table of the request, even those of which it holds nothing, so that it can judge
//! the whole call.

use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::FixedState;
use parking_lot::RwLock;

use super::courier::misfit;
use super::merge::Gather;
use crate::base::{
    DType, Error, Layout, Limits, Place, Result, TableName, Tensor, Version, WorkerId,
};
use crate::memory::Memory;
use crate::protocol::{
    Call, Caller, Consistency, Edit, EditKind, GradientUpdate, Gradients, Metrics,
    ParameterServerStats, Pull, Push, Read, Request, Response, TableAction, TableStats,
};
use crate::table::{Table, TableId, TableSchema, TableSpec};
use crate::validate::{Catalog, ValidatedRequest, Validator};
use crate::values::{Codec, Compression};

/// A part of the first server up to this size goes with the commit. A larger one is staged while the others are.
const INLINE_BYTES: u64 = 64 << 10;

/// What a router knows of the group's tables, each described whole.
#[derive(Debug)]
pub(super) struct Schemas {
    place: Place,
    /// The lock keeps the catalog unchanged from a request's split to its digests.
    validator: RwLock<Validator>,
    /// Whether each server must measure its part of a push before the commit.
    needs_whole_sums: bool,
}

pub(super) struct Split {
    pub(super) first: Part,
    pub(super) stages_first: bool,
    pub(super) writes: Vec<Part>,
    pub(super) reads: Vec<Part>,
    /// How to reassemble each read.
    pub(super) gathers: Vec<Gather>,
    pub(super) home: Option<usize>,
}

pub(super) struct Part {
    pub(super) server: usize,
    pub(super) request: Request,
    /// The digest of the schemas of its tables.
    pub(super) schema: u64,
}

/// For each server, its share of something, or `None` if it has none. The first server always has a share.
type Shares<T> = Vec<Option<T>>;

impl Schemas {
    pub(super) fn new(place: Place, first: &ParameterServerStats) -> Self {
        let limits = Limits::default().request_bytes(u64::MAX).tables(Limits::MAX_COUNT);
        let validator = Validator {
            catalog: catalog_of(&first.tables),
            limits,
            merge: None,
            hasher: FixedState::with_seed(place.group),
        };
        let needs_whole_sums = matches!(first.consistency, Consistency::Rounds(rounds) if rounds.merge.needs_whole_sums());
        Self { place, validator: validator.into(), needs_whole_sums }
    }

    /// Takes the schemas from the first server's statistics.
    pub(super) fn learn_all(&self, first: Response) -> Result<()> {
        let Response::Stats(stats) = first else { return Err(misfit()) };
        self.validator.write().catalog = catalog_of(&stats.tables);
        Ok(())
    }

    pub(super) fn learn(&self, schema: TableSchema) {
        self.validator.write().catalog.insert(whole_table(schema));
    }

    pub(super) fn split(&self, caller: &Caller, request: &Request) -> Result<Split> {
        let validator = self.validator.read();
        let splitter = Splitter { place: self.place, validator: &validator, caller };
        let (mut reads, mut gathers, mut home) = (Vec::new(), Vec::new(), None);
        let on_all = |on_followers: bool| {
            self.place
                .all()
                .map(|place| (on_followers || !place.follows()).then(|| request.clone()))
                .collect()
        };
        let mut writes: Shares<_> = match request {
            Request::CreateTable(spec) => splitter.table(spec, &mut home)?,
            Request::Push(push) => splitter.push(push)?,
            Request::Edit(edit) => splitter.edit(edit)?,
            Request::Manage(manage) => on_all(needs_room(&manage.action)),
            Request::Review(verdict) => on_all(!verdict.keep.is_empty()),
            Request::OpenView { .. } => {
                reads = on_all(true);
                on_all(false)
            }
            _ => on_all(false),
        };
        let mut first = writes[0].take().expect("the first server has a share");
        if let (
            Request::Pull(Pull { reads: whole, .. }) | Request::Push(Push { then_pull: whole, .. }),
            Request::Pull(Pull { reads: own, .. }) | Request::Push(Push { then_pull: own, .. }),
        ) = (request, &mut first)
        {
            let mut shares = splitter.reads(whole, &mut gathers)?;
            *own = std::mem::take(&mut shares[0]);
            reads = shares
                .into_iter()
                .map(|reads| (!reads.is_empty()).then(|| Request::Pull(Pull::new(reads))))
                .collect();
        }
        let part = |(server, request): (usize, Request)| Part {
            server,
            schema: validator.catalog.schema(&request).unwrap_or(0),
            request,
        };
        let [writes, reads]: [Vec<_>; 2] = [writes, reads].map(|shares| {
            shares
                .into_iter()
                .enumerate()
                .skip(1)
                .filter_map(|(server, request)| Some(part((server, request?))))
                .collect()
        });
        let is_large = |push: &Push| {
            push.updates.iter().map(|update| update.gradients.bytes()).sum::<u64>() > INLINE_BYTES
        };
        let stages_first = matches!(&first, Request::Push(push) if self.needs_whole_sums || (!writes.is_empty() && is_large(push)));
        Ok(Split { first: part((0, first)), stages_first, writes, reads, gathers, home })
    }

    /// A server names a bad value by its place in that server's part. This names it as a lone server would.
    pub(super) fn explain(&self, caller: &Caller, request: &Request, error: Error) -> Error {
        let splitter = Splitter { place: self.place, validator: &self.validator.read(), caller };
        match (request, &error) {
            (Request::Push(push), Error::BadValue { .. }) => {
                splitter.decoded(push).err().unwrap_or(error)
            }
            _ => error,
        }
    }
}

/// Whether a server can lack the room for `action`.
pub(super) fn needs_room(action: &TableAction) -> bool {
    matches!(action, TableAction::Alter(..) | TableAction::Snapshot(_) | TableAction::Restore(_))
}

/// Whether the server at `place` holds a part of `table`.
pub(super) fn is_held_at(table: &TableStats, place: Place) -> bool {
    schema_of(table.clone()).is_held_at(place)
}

fn schema_of(TableStats { name, layout, optimizer, origin, home, .. }: TableStats) -> TableSchema {
    TableSchema { home, origin, ..TableSchema::new(name, layout, optimizer) }
}

fn catalog_of(tables: &[TableStats]) -> Catalog {
    let catalog = Catalog::default();
    for table in tables {
        catalog.insert(whole_table(schema_of(table.clone())));
    }
    catalog
}

fn whole_table(schema: TableSchema) -> Arc<Table> {
    Table::new(TableId(0), TableSchema { place: Place::default(), ..schema }, 1, Memory::new(0))
        .into()
}

struct Splitter<'a> {
    place: Place,
    validator: &'a Validator,
    caller: &'a Caller,
}

impl Splitter<'_> {
    fn table(&self, spec: &TableSpec, home: &mut Option<usize>) -> Result<Shares<Request>> {
        spec.check(&self.caller.worker)?;
        let (mut schema, catalog, mut loads) =
            (spec.schema.clone(), &self.validator.catalog, vec![0; self.place.count]);
        for table in catalog.all() {
            table.schema.home.inspect(|&home| loads[home] += table.layout.dense_len());
        }
        schema.choose_home(&mut loads);
        *home = schema.home;
        // Attaching to a table takes only the first server, which has the call tried again if the table is gone.
        let is_new = catalog.get(&schema.name).is_err();
        let part = |place: Place| {
            let initial = spec.initial.as_ref().map(|whole| whole.slice(schema.range(place)));
            let is_needed = !place.follows() || (is_new && schema.is_held_at(place));
            is_needed.then(|| Request::CreateTable(TableSpec { schema: schema.clone(), initial }))
        };
        Ok(self.place.all().map(part).collect())
    }

    fn push(&self, push: &Push) -> Result<Shares<Request>> {
        let (scale, decoded) = match self.as_given(push) {
            Some(given) => (push.scale, given),
            None => self.decoded(push)?,
        };
        let mut parts = vec![Vec::new(); self.place.count];
        for (update, (table, values)) in push.updates.iter().zip(decoded) {
            let version =
                self.first_version(&update.version, &update.layer_id, &update.worker_id)?;
            for (part, piece) in
                parts.iter_mut().zip(self.values(&table, update.gradients.keys(), &values))
            {
                let gradients = match (piece, &update.gradients) {
                    (None, _) => continue,
                    (Some(piece), Gradients::Compressed { values, .. }) => {
                        recode(&piece, values.codec)?
                    }
                    (Some(piece), Gradients::Dense(_) | Gradients::Rows { .. }) => piece,
                };
                part.push(GradientUpdate { gradients, version: version.clone(), ..update.clone() });
            }
        }
        let part = |(server, updates): (usize, Vec<_>)| {
            (server == 0 || !updates.is_empty()).then(|| {
                Request::Push(Push {
                    updates,
                    scale,
                    max_norm: None,
                    metrics: if server == 0 { push.metrics.clone() } else { Metrics::new() },
                    then_pull: Vec::new(),
                    ..*push
                })
            })
        };
        Ok(parts.into_iter().enumerate().map(part).collect())
    }

    /// Each update's table and values, if they can be split without being read. The servers check the values.
    fn as_given(&self, push: &Push) -> Option<Vec<(Arc<Table>, Tensor)>> {
        let given = |update: &GradientUpdate| {
            let table = self
                .validator
                .catalog
                .get(&update.layer_id)
                .ok()
                .filter(|_| push.max_norm.is_none())?;
            let (values, shape) = match (&table.layout, &update.gradients) {
                (
                    Layout::Dense { shape, .. } | Layout::Buffer { shape, .. },
                    Gradients::Dense(values),
                ) => (values, shape.clone()),
                (&Layout::Rows { width }, Gradients::Rows { keys, values }) => {
                    (values, vec![keys.len(), width])
                }
                _ => return None,
            };
            values
                .check_form(&table.name, table.dtype(), &shape)
                .ok()
                .map(|()| (table, values.clone()))
        };
        push.updates.iter().map(given).collect()
    }

    /// Validates the whole push. Returns the factor that clips it, and each update's table and decompressed values.
    #[expect(clippy::type_complexity, reason = "it is used at once")]
    fn decoded(&self, push: &Push) -> Result<(f64, Vec<(Arc<Table>, Tensor)>)> {
        let writes = Push {
            updates: push.updates.clone(),
            then_pull: Vec::new(),
            metrics: Metrics::new(),
            ..*push
        };
        let ValidatedRequest::Push { body, .. } = self.check(Request::Push(writes))? else {
            unreachable!("a push stays a push")
        };
        let body = body?;
        let values = body
            .updates
            .iter()
            .map(|update| (update.gradient.table.clone(), update.gradient.whole().clone()));
        Ok((body.clip, values.collect()))
    }

    /// The first server's entry of a group's version.
    fn first_version(
        &self,
        version: &Version,
        table: &TableName,
        worker: &WorkerId,
    ) -> Result<Version> {
        match version.servers() {
            Some(servers) if servers.len() == self.place.count => Ok(servers[0].clone()),
            None if version.epoch().is_none() => Ok(version.clone()),
            _ => Err(Error::ForeignVersion { table: table.clone(), worker: worker.clone() }),
        }
    }

    fn edit(&self, edit: &Edit) -> Result<Shares<Request>> {
        let ValidatedRequest::Edit { body, .. } = self.check(Request::Edit(edit.clone()))? else {
            unreachable!("an edit stays an edit")
        };
        let table = body?.table;
        let each = |whole: &Gradients, kind: &dyn Fn(Gradients) -> EditKind| {
            let (Gradients::Dense(values) | Gradients::Rows { values, .. }) = whole else {
                unreachable!("an edit has plain values")
            };
            self.values(&table, whole.keys(), values)
                .into_iter()
                .map(|part| part.map(kind))
                .collect()
        };
        let kinds: Shares<_> = match &edit.kind {
            EditKind::Assign(whole) => each(whole, &EditKind::Assign),
            EditKind::Overwrite { values, expected } => {
                let expected = expected
                    .as_ref()
                    .map(|version| self.first_version(version, &edit.table, &self.caller.worker))
                    .transpose()?;
                each(values, &|values| EditKind::Overwrite { values, expected: expected.clone() })
            }
            EditKind::Delete(keys) => {
                self.keys(keys).map(|own| Some(EditKind::Delete(pick(keys, &own?)))).collect()
            }
            &EditKind::SetState { ref keys, ref states, steps } => {
                // Every holder takes the step count, even if none of the keys is its own.
                let part = |place: Place| {
                    let range = table.schema.range(place);
                    let is_own = |key: u64| {
                        if table.is_rows() {
                            place.holder(key) == place.index
                        } else {
                            range.contains(&(key as usize).saturating_mul(table.record_len()))
                        }
                    };
                    let own: Vec<_> =
                        (0..keys.len()).filter(|&position| is_own(keys[position])).collect();
                    let kind = EditKind::SetState {
                        keys: pick(keys, &own),
                        states: pick_rows(states, table.state_len(), &own),
                        steps,
                    };
                    (!place.follows() || table.schema.is_held_at(place)).then_some(kind)
                };
                self.place.all().map(part).collect()
            }
            EditKind::Clear => self
                .place
                .all()
                .map(|place| (!place.follows()).then_some(EditKind::Clear))
                .collect(),
        };
        let part = |kind| Request::Edit(Edit { id: edit.id, table: edit.table.clone(), kind });
        Ok(kinds.into_iter().map(|kind| kind.map(part)).collect())
    }

    /// Returns each server's reads, and adds to `gathers` how to reassemble the answers.
    fn reads(&self, reads: &[Read], gathers: &mut Vec<Gather>) -> Result<Vec<Vec<Read>>> {
        let mut parts = vec![Vec::new(); self.place.count];
        for read in reads {
            let table = self.validator.catalog.get(&read.table)?;
            if table.is_rows() != read.keys.is_some() {
                let attempt = if table.is_rows() { "read without keys" } else { "read by keys" };
                return Err(table.wrong_kind(attempt));
            }
            let positions: Shares<_> = match &read.keys {
                Some(keys) => self.keys(keys).collect(),
                None => self
                    .place
                    .all()
                    .map(|place| {
                        (!place.follows() || table.schema.is_held_at(place)).then(Vec::new)
                    })
                    .collect(),
            };
            for (part, own) in parts.iter_mut().zip(&positions) {
                let own_read = |own: &Vec<usize>| Read {
                    table: read.table.clone(),
                    keys: read.keys.as_ref().map(|keys| pick(keys, own)),
                    spare: None,
                    ..*read
                };
                part.extend(own.as_ref().map(own_read));
            }
            gathers.push(Gather { table, positions });
        }
        Ok(parts)
    }

    /// Splits `values` among the servers. The parts of a dense tensor share its memory.
    fn values(&self, table: &Table, keys: Option<&[u64]>, values: &Tensor) -> Shares<Gradients> {
        let Some(keys) = keys else {
            let part = |place: Place| {
                (!place.follows() || table.schema.is_held_at(place))
                    .then(|| values.slice(table.schema.range(place)).into())
            };
            return self.place.all().map(part).collect();
        };
        let part = |own: Vec<usize>| {
            Gradients::rows(pick(keys, &own), pick_rows(values, table.record_len(), &own))
        };
        self.keys(keys).map(|own| own.map(part)).collect()
    }

    /// For each server, the indices in `keys` of the keys that it holds.
    fn keys(&self, keys: &[u64]) -> impl Iterator<Item = Option<Vec<usize>>> {
        let mut positions = vec![Vec::new(); self.place.count];
        for (position, &key) in keys.iter().enumerate() {
            positions[self.place.holder(key)].push(position);
        }
        positions
            .into_iter()
            .enumerate()
            .map(|(server, own)| (server == 0 || !own.is_empty()).then_some(own))
    }

    fn check(&self, request: Request) -> Result<ValidatedRequest> {
        let call = Call::new(self.caller.clone(), request, Duration::ZERO);
        Ok(self.validator.validate(call, Duration::ZERO)?.request)
    }
}

fn pick(keys: &[u64], positions: &[usize]) -> Arc<[u64]> {
    positions.iter().map(|&position| keys[position]).collect()
}

fn pick_rows(rows: &Tensor, width: usize, positions: &[usize]) -> Tensor {
    let (mut picked, size) =
        (Tensor::zeros(rows.dtype(), &[positions.len(), width]), width * rows.dtype().size());
    for (out, position) in picked.as_mut_bytes().chunks_mut(size.max(1)).zip(positions) {
        out.copy_from_slice(&rows.as_bytes()[position * size..][..size]);
    }
    picked
}

/// Compresses one server's part of a decompressed gradient with the original codec. This is lossless, except that
/// `Int8` rounds again where its blocks no longer start at the same values.
fn recode(part: &Gradients, codec: Codec) -> Result<Gradients> {
    let (Gradients::Dense(values) | Gradients::Rows { values, .. }) = part else {
        unreachable!("parts are cut from plain values")
    };
    let compression = match codec {
        Codec::F16 => Compression::F16,
        Codec::BF16 => Compression::BF16,
        Codec::Int8 => Compression::Int8,
        // Top-k omits zeros, so this sends only the values that the original had.
        Codec::Sparse => Compression::TopK(1.0),
    };
    let values = compression.compress(&mut values.to_dtype(DType::F32)?.into_vec()?)?;
    Ok(Gradients::Compressed { keys: part.keys().map(Into::into), values })
}
