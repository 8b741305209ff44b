//! All state moves between the CPU and the GPU.

use std::collections::BTreeMap;
use std::sync::Arc;

use ps_coordinator::ParameterServer;
use ps_core::advanced::*;
use ps_gpu::advanced::Workbench;
use ps_gpu::{Gpu, SimdLevel, Tensor};

use crate::rig::{assert_agrees, assert_close, start, train};

#[derive(Debug)]
struct Unlimited;

impl Budget for Unlimited {
    fn charge(&self, _: usize) -> Charge {
        Box::new(())
    }
}

struct Columns(Arc<dyn Budget>, BTreeMap<Column, Vec<u8>>);

impl Sink for Columns {
    fn budget(&self) -> &Arc<dyn Budget> {
        &self.0
    }

    fn put(&mut self, _: &Table, _: TableCopy, column: Column, block: Block) {
        self.1.entry(column).or_default().extend(&*block.read().unwrap());
    }
}

type Outcome = Result<(), BackendError>;

/// After each order it moves every table to a fresh backend of the other kind.
struct Nomad {
    gpu: Gpu,
    is_on_gpu: bool,
    home: Box<dyn Backend>,
    tables: Vec<Arc<Table>>,
}

impl Backend for Nomad {
    fn create(&mut self, table: &Arc<Table>, initial: Option<&Tensor>) -> Outcome {
        self.tables.push(table.clone());
        self.home.create(table, initial)
    }

    fn step(&mut self, step: &TableStep, fetches: &[&ValidatedRead]) -> Outcome {
        self.home.step(step, fetches)
    }

    fn finish(&mut self, fetches: &[&ValidatedRead]) -> Outcome {
        self.home.finish(fetches)?;
        self.is_on_gpu ^= true;
        let mut next: Box<dyn Backend> =
            if self.is_on_gpu { Box::new(self.gpu.backend(0)?) } else { cpu() };
        for table in &self.tables {
            let mut sink = Columns(Arc::new(Unlimited), BTreeMap::new());
            self.home.save(table, &mut sink)?;
            let mut take = |column| sink.1.remove(&column).unwrap_or_default();
            let [keys, written] = [Column::Keys, Column::Written]
                .map(|column| bytemuck::pod_collect_to_vec(&take(column)));
            let records: Vec<f32> = bytemuck::pod_collect_to_vec(&take(Column::Records));
            let diverged = take(Column::Diverged);
            next.create(table, None)?;
            next.load(
                table,
                RecordBatch {
                    written: &written,
                    diverged: &diverged,
                    ..RecordBatch::new(TableCopy::Live, &keys, bytemuck::cast_slice(&records))
                },
            )?;
        }
        self.home = next;
        Ok(())
    }

    fn edit(&mut self, _: &TableEdit) -> Outcome {
        unreachable!()
    }

    fn remove(&mut self, _: &Table) -> Outcome {
        unreachable!()
    }

    fn keep(&mut self, _: &Table) -> Outcome {
        unreachable!()
    }

    fn list(&mut self, _: &ValidatedScan) -> Outcome {
        unreachable!()
    }

    fn take_changes(&mut self, _: &Table) -> Result<Changes, BackendError> {
        unreachable!()
    }

    fn save(&mut self, _: &Table, _: &mut dyn Sink) -> Outcome {
        unreachable!()
    }

    fn load(&mut self, _: &Table, _: RecordBatch<'_>) -> Outcome {
        unreachable!()
    }
}

fn cpu() -> Box<dyn Backend> {
    Box::new(CpuBackend::new(0, SimdLevel::best(), 0))
}

#[test]
fn training_goes_on_unchanged_when_all_state_moves_back_and_forth() {
    let gpu = gpu!();
    for (name, optimizer) in Workbench::kernels() {
        let nomad = |_| {
            Ok(Box::new(Nomad {
                gpu: gpu.clone(),
                is_on_gpu: false,
                home: cpu(),
                tables: Vec::new(),
            }) as _)
        };
        let server = Arc::new(ParameterServer::builder().shards(1).start_on(nomad).unwrap());
        assert_agrees(name, &server, |server| train(server, optimizer, &[3, 8, 8200], 20));
    }
}

#[test]
fn a_checkpoint_and_a_journal_open_on_the_other_backend() {
    let gpu = gpu!();
    for has_journal in [false, true] {
        let (plain, mut folder) =
            (Arc::new(ParameterServer::builder().start().unwrap()), tempfile::tempdir().unwrap());
        for (run, shards) in [2, 3, 1, 1].into_iter().enumerate() {
            let storage = ps_coordinator::Storage::new(&folder).journal(has_journal);
            let builder = ParameterServer::builder().shards(shards).storage(storage);
            let server = if run % 2 == 0 {
                start(&gpu, builder)
            } else {
                Arc::new(builder.start().unwrap())
            };
            let [actual, expected] = [&server, &plain]
                .map(|server| train(server, ps_gpu::Adam::new(0.01).into(), &[3, 70_000], 3));
            assert_close("after a restart", &actual, &expected);
            if has_journal {
                // Take the journal away before the server can write its last checkpoint.
                let next = tempfile::tempdir().unwrap();
                std::fs::rename(folder.path().join("journal"), next.path().join("journal"))
                    .unwrap();
                drop(server);
                folder = next;
            }
        }
    }
}
