//! A channel to one dense table, for programs made of actors.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use ps_core::{
    Consistency, Error, GradientUpdate, Layout, ParameterServerStats, Read, Result, Step,
    TableName, Tensor, Version, WorkerId,
};

use crate::server::ParameterServer;

/// How many messages may wait in one mailbox before senders block.
const CAPACITY: usize = 64;
/// How long an answer waits for room in its reply channel before it is dropped.
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// A message to the table that a [sender](ParameterServer::sender) is bound to.
///
/// Messages are validated and applied like any other request, in the order in which they arrive. Give each reply
/// channel room for its answer. Dropping the receiver of a reply channel is harmless.
///
/// ```
/// use std::sync::Arc;
///
/// use ps_coordinator::{ParameterServer, ParameterServerMsg, crossbeam_channel::bounded};
///
/// let server = Arc::new(ParameterServer::new([vec![1.0_f32, 2.0]])?);
/// let mailbox = server.sender("0")?;
///
/// let (reply, answer) = bounded(1);
/// mailbox.send(ParameterServerMsg::PullWeights { worker: "a".into(), reply })?;
/// let (weights, worker_version) = answer.recv()??;
///
/// let (reply, answer) = bounded(1);
/// mailbox.send(ParameterServerMsg::PushGradient { worker: "a".into(), worker_version, gradient: weights, reply })?;
/// assert_eq!(answer.recv()??.count(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum ParameterServerMsg {
    /// Applies a gradient with the table's optimizer.
    PushGradient {
        /// The worker that computed the gradient.
        worker: WorkerId,
        /// The table version that the gradient was computed from.
        worker_version: Version,
        /// The gradient's values.
        gradient: Tensor,
        /// Receives the table's new version.
        reply: Sender<Result<Version>>,
    },
    /// Reads the table.
    PullWeights {
        /// The worker that pulls.
        worker: WorkerId,
        /// Receives the weights and their version.
        reply: Sender<Result<(Tensor, Version)>>,
    },
    /// Asks for the statistics of the whole server.
    Stats {
        /// Receives the statistics, or is dropped if the server has stopped.
        reply: Sender<ParameterServerStats>,
    },
}

impl ParameterServer {
    /// Opens a channel to the dense table `table`. The server lives for as long as any clone of the sender does.
    ///
    /// Senders are guests that never join, so the server must be async. Pushes use the table's own learning rate, which
    /// is 0.001 for the tables that [`new`](Self::new) creates.
    pub fn sender(
        self: &Arc<Self>,
        table: impl Into<TableName>,
    ) -> Result<Sender<ParameterServerMsg>> {
        let table = table.into();
        let stats = self.stats()?;
        if stats.consistency != Consistency::Async {
            return Err(Error::invalid(
                "a sender never joins, so it needs an async server; use a Client",
            ));
        }
        match stats.tables.into_iter().find(|other| other.name == table).map(|table| table.layout) {
            Some(Layout::Dense { .. }) => {}
            Some(layout) => {
                return Err(Error::WrongKind { table, layout, attempt: "given a sender".into() });
            }
            None => return Err(Error::UnknownTable { table }),
        }
        let (sender, messages) = bounded(CAPACITY);
        let server = self.clone();
        let started = ps_thread::spawn("mailbox", move || {
            messages.into_iter().for_each(|message| server.deliver(&table, message))
        });
        started.map(|_| sender)
    }

    fn deliver(&self, table: &TableName, message: ParameterServerMsg) {
        match message {
            ParameterServerMsg::PushGradient { worker, worker_version, gradient, reply } => {
                let update = GradientUpdate::new(&worker, table, gradient, Step(0), worker_version);
                let versions = self.push_as_guest(&worker, vec![update]);
                answer(&reply, versions.map(|mut versions| versions.remove(0)));
            }
            ParameterServerMsg::PullWeights { worker, reply } => {
                let pulled = self.pull_as_guest(worker, [Read::dense(table)]);
                let pulled = pulled.map(|mut weights| weights.remove(0));
                answer(&reply, pulled.map(|weights| (weights.values, weights.version)));
            }
            ParameterServerMsg::Stats { reply } => {
                self.stats().into_iter().for_each(|stats| answer(&reply, stats))
            }
        }
    }
}

fn answer<T>(reply: &Sender<T>, value: T) {
    // A reply channel that is closed or stays full only loses its own answer.
    let _ = reply.send_timeout(value, REPLY_TIMEOUT);
}
