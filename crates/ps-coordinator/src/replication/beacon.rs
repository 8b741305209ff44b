//! Tells a network service how the server stands, without keeping the server running.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::RwLock;
use ps_core::advanced::{Memory, Position, Standing, Vitals};
use ps_core::{Consistency, Epoch, Error, Result};

use crate::engine::Engine;
use crate::pipeline::Health;

#[derive(Debug)]
pub(crate) struct Beacon {
    run: RwLock<Run>,
    leads: AtomicBool,
}

#[derive(Debug)]
struct Run {
    epoch: Epoch,
    recovered: Vec<Position>,
    memory: Arc<Memory>,
    nodes_in_rounds: Option<usize>,
    health: Arc<Health>,
}

impl Run {
    fn of(engine: &Engine) -> Result<Self> {
        Ok(Self {
            epoch: engine.config.epoch,
            recovered: engine.with_sequencer(|sequencer, _| sequencer.changes().into())?,
            memory: engine.memory.clone(),
            nodes_in_rounds: if let Consistency::Rounds(rounds) = &engine.config.consistency {
                Some(rounds.nodes)
            } else {
                None
            },
            health: engine.pipeline.health.clone(),
        })
    }
}

impl Beacon {
    pub(super) fn new(engine: &Engine, leads: bool) -> Result<Self> {
        Ok(Self { run: Run::of(engine)?.into(), leads: leads.into() })
    }

    /// Shows `engine`, which has been started or promoted, and has taken no write yet.
    pub(super) fn show(&self, engine: &Engine) -> Result<()> {
        Run::of(engine).map(|run| *self.run.write() = run)
    }

    pub(super) fn leads(&self) -> bool {
        self.leads.load(SeqCst)
    }

    pub(super) fn set_leading(&self, leads: bool) {
        self.leads.store(leads, SeqCst);
    }
}

impl Vitals for Beacon {
    fn epoch(&self) -> Epoch {
        self.run.read().epoch
    }

    fn recovered(&self) -> Vec<Position> {
        self.run.read().recovered.clone()
    }

    fn standing(&self) -> Standing {
        let (follows, shipping) = (!self.leads(), &self.run.read().health.shipping);
        Standing { follows, term: shipping.term(), is_unconfirmed: shipping.is_unconfirmed() }
    }

    fn revealed(&self) -> u64 {
        self.run.read().health.shipping.revealed()
    }

    fn memory(&self) -> Arc<Memory> {
        self.run.read().memory.clone()
    }

    fn nodes_in_rounds(&self) -> Option<usize> {
        self.run.read().nodes_in_rounds
    }

    fn stopped(&self) -> Option<Error> {
        self.run.read().health.stopped().cloned()
    }
}
