//! What outlives a crash of the server: a checkpoint and the journal, in their stored form.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytemuck::pod_collect_to_vec;
use ps_core::SimdLevel;
use ps_core::advanced::*;

/// One shard's columns of each table.
type Columns = BTreeMap<(TableId, TableCopy, Column), Vec<u8>>;

#[derive(Default)]
struct Checkpoint {
    image: Option<String>,
    parts: Vec<Columns>,
    staged: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Store {
    /// The last one that has its image is the newest that is whole.
    checkpoints: Vec<Arc<Mutex<Checkpoint>>>,
    /// The number of the journal's first record, which is not 0 after a copy.
    first: u64,
    journal: Vec<(String, Vec<u8>)>,
}

#[derive(Debug)]
struct Unlimited;

impl Budget for Unlimited {
    fn charge(&self, _: usize) -> Charge {
        Box::new(())
    }
}

struct Part(Arc<dyn Budget>, Arc<Mutex<Checkpoint>>, usize);

impl Sink for Part {
    fn budget(&self) -> &Arc<dyn Budget> {
        &self.0
    }

    fn put(&mut self, table: &Table, copy: TableCopy, column: Column, block: Block) {
        self.1.lock().unwrap().parts[self.2]
            .entry((table.id(), copy, column))
            .or_default()
            .extend(&*block.read().unwrap());
    }
}

impl Store {
    pub(crate) fn append<W>(&mut self, order: &ShardWork<W>) {
        let Some((number, decision)) = order.log_record() else { return };
        assert_eq!(number, self.first + self.journal.len() as u64, "the journal has a gap");
        let mut values = Vec::new();
        order.write_values(&mut |bytes| values.extend(bytes));
        self.journal.push((serde_json::to_string(&decision).unwrap(), values));
    }

    pub(crate) fn cut(&mut self, shards: usize) -> SnapshotRequest {
        let checkpoint = Arc::new(Mutex::new(Checkpoint {
            parts: vec![Columns::new(); shards],
            ..Checkpoint::default()
        }));
        self.checkpoints.push(checkpoint.clone());
        let sink = |shard| Box::new(Part(Arc::new(Unlimited), checkpoint.clone(), shard)) as _;
        SnapshotRequest {
            purpose: SnapshotPurpose::Checkpoint {
                number: self.checkpoints.len() as u64,
                is_incremental: false,
            },
            sinks: (0..shards).map(sink).collect(),
            done: Box::new(move |image, staged| {
                let mut checkpoint = checkpoint.lock().unwrap();
                checkpoint.image = serde_json::to_string(&image).ok();
                staged.write(&mut |bytes| checkpoint.staged.extend(bytes));
            }),
        }
    }

    /// The request that fills an empty store with a copy of a server whose log has `log_len` records.
    pub(crate) fn copy(&mut self, shards: usize, log_len: u64) -> SnapshotRequest {
        self.first = log_len;
        SnapshotRequest { purpose: SnapshotPurpose::Copy, ..self.cut(shards) }
    }

    /// The journal's last few records.
    pub(crate) fn records(&self) -> Vec<EncodedRecord> {
        let encode = |(record, values): &(String, Vec<u8>)| {
            EncodedRecord::new(&serde_json::from_str(record).unwrap(), |out| out(values))
        };
        self.journal[self.journal.len().saturating_sub(3)..].iter().map(encode).collect()
    }

    /// A fault to plant: the journal loses its last records if they only stage parts, although they were acknowledged.
    pub(crate) fn lose_last_stagings(&mut self) {
        let saved = self.checkpoints.last().and_then(|last| last.lock().unwrap().image.clone());
        let saved =
            saved.map_or(0, |image| serde_json::from_str::<StateSnapshot>(&image).unwrap().log_len);
        while self.journal.len() as u64 > saved
            && self.journal.pop_if(|(record, _)| record.contains("staged")).is_some()
        {}
    }

    /// A fault to plant: the newest checkpoint forgets its staged parts.
    pub(crate) fn lose_staged_parts(&mut self) {
        self.checkpoints.last().unwrap().lock().unwrap().staged = b"[]".into();
    }

    /// The sequencer has yet to resume.
    pub(crate) fn recover<W: Waiter>(&self, config: &Config) -> (Sequencer<W>, Vec<CpuBackend>) {
        let newest = self
            .checkpoints
            .iter()
            .rev()
            .map(|checkpoint| checkpoint.lock().unwrap())
            .find(|checkpoint| checkpoint.image.is_some());
        let image = newest
            .as_ref()
            .map(|checkpoint| serde_json::from_str(checkpoint.image.as_ref().unwrap()).unwrap());
        let mut sequencer = Sequencer::restore(*config, image.unwrap_or_default()).unwrap();
        if let Some(checkpoint) = &newest {
            sequencer.load_staged(&checkpoint.staged).unwrap();
        }
        let mut backends: Vec<_> =
            (0..config.shards).map(|shard| CpuBackend::new(shard, SimdLevel::best(), 0)).collect();
        for (table, has_kept) in sequencer.tables() {
            for shard in table.shards().iter() {
                backends[shard].create(table, None).unwrap();
                let parts = newest.iter().flat_map(|checkpoint| &checkpoint.parts);
                for (part, copy) in parts
                    .flat_map(|part| [(part, TableCopy::Live), (part, TableCopy::Kept)])
                    .filter(|(_, copy)| has_kept || *copy == TableCopy::Live)
                {
                    let column = |column| {
                        part.get(&(table.id(), copy, column)).map_or(&[][..], Vec::as_slice)
                    };
                    let (keys, records) = (
                        pod_collect_to_vec(column(Column::Keys)),
                        pod_collect_to_vec::<_, f32>(column(Column::Records)),
                    );
                    let piece = RecordBatch {
                        written: &pod_collect_to_vec(column(Column::Written)),
                        diverged: column(Column::Diverged),
                        ..RecordBatch::new(copy, &keys, bytemuck::cast_slice(&records))
                    };
                    backends[shard].load(table, piece).unwrap();
                }
            }
        }
        for (decision, values) in &self.journal[(sequencer.log_len() - self.first) as usize..] {
            let order =
                sequencer.apply_record(serde_json::from_str(decision).unwrap(), values).unwrap();
            order.run_on(backends.iter_mut().map(|backend| backend as _)).unwrap();
        }
        (sequencer, backends)
    }
}
