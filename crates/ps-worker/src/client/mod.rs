//! Pull and push, as typed calls on any connection.

/// Makes the `unpack` function of a [`Ticket`].
macro_rules! answer_as {
    ($pattern:pat => $value:expr) => {
        |response| if let $pattern = response { Some($value) } else { None }
    };
}

pub(crate) use answer_as;

mod builder;
mod error_feedback;
mod heartbeat;
mod jobs;
mod lent_memory;
mod manage;
mod rows;
mod session;
mod ticket;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use ps_core::{
    Call, Caller, Checkpointed, Connection, Consistency, Error, GradientUpdate, Gradients, Joined,
    ParameterServerStats, Pull, Pulled, Push, Pushed, Read, Request, Response, Result, Step,
    TableName, TableSpec, Tensor, Version, Weights, WorkerId,
};

pub use self::builder::ClientBuilder;
pub(crate) use self::builder::DEFAULT_TIMEOUT;
use self::error_feedback::ErrorFeedback;
use self::heartbeat::Heartbeat;
use self::lent_memory::LentMemory;
use self::session::Session;
pub use self::ticket::Ticket;

/// A member of a server, a guest or a reader. It can be shared between threads, and leaves when it is dropped.
///
/// The server lets go of a pushed tensor before it answers, so keep a clone and refill it.
pub struct Client {
    connection: Arc<dyn Connection>,
    caller: Caller,
    timeout: Duration,
    consistency: Consistency,
    session: Arc<Mutex<Session>>,
    feedback: Option<Arc<ErrorFeedback>>,
    /// Only a member has one.
    heartbeat: Option<Heartbeat>,
    is_reader: bool,
}

impl Client {
    /// Joins the server behind `connection` as `worker`, with the default settings.
    pub fn join(
        connection: impl Connection + 'static,
        worker: impl Into<WorkerId>,
    ) -> Result<Self> {
        Self::builder(connection).join(worker)
    }

    /// A client that only reads and never joins, with the default settings.
    pub fn reader(connection: impl Connection + 'static) -> Result<Self> {
        Self::builder(connection).reader()
    }

    /// Settings to change before joining.
    pub fn builder(connection: impl Connection + 'static) -> ClientBuilder {
        ClientBuilder::new(Arc::new(connection))
    }

    /// This worker's name.
    pub fn worker_id(&self) -> &WorkerId {
        &self.caller.worker
    }

    /// The server's mode.
    pub fn consistency(&self) -> Consistency {
        self.consistency
    }

    /// The step of this worker's next push, as of the latest answer.
    pub fn step(&self) -> Step {
        self.session.lock().step
    }

    /// Creates a table, or attaches to it, and returns its version. A reader attaches whatever options it passes.
    pub fn create(&self, table: TableSpec) -> Result<Version> {
        if !self.is_reader {
            return self.start_create(table).wait();
        }
        let existing =
            self.stats()?.tables.into_iter().find(|existing| existing.name == *table.name());
        match existing.ok_or(Error::ReadOnly)? {
            existing if existing.layout == table.layout() => Ok(existing.version),
            existing => Err(Error::TableConflict {
                table: existing.name,
                existing: existing.layout.to_string(),
                requested: table.layout().to_string(),
            }),
        }
    }

    /// Whether it only reads.
    pub fn is_reader(&self) -> bool {
        self.is_reader
    }

    /// Starts what [`create`](Self::create) does for a member or a guest.
    pub fn start_create(&self, table: TableSpec) -> Ticket<Version> {
        self.start(Request::CreateTable(table), answer_as!(Response::Version(version) => version))
    }

    /// Reads a dense table.
    pub fn pull(&self, table: impl Into<TableName>) -> Result<Weights> {
        self.read(Read::dense(table))
    }

    /// Reads rows of a row table, as `[keys, width]`.
    pub fn pull_rows(
        &self,
        table: impl Into<TableName>,
        keys: impl Into<Arc<[u64]>>,
    ) -> Result<Weights> {
        self.read(Read::rows(table, keys))
    }

    /// Makes one read of any kind.
    pub fn read(&self, read: Read) -> Result<Weights> {
        single(self.start_pull(Pull::new([read])).wait()?.weights)
    }

    /// Pushes a gradient that was computed from `version`, and returns the version that holds it.
    ///
    /// In sync mode this is the worker's one push of the step, and returns when the step closes. To
    /// push several tables in one step, use [`start_push`](Self::start_push).
    pub fn push(
        &self,
        table: impl Into<TableName>,
        gradients: impl Into<Gradients>,
        version: impl Into<Version>,
    ) -> Result<Version> {
        let update = self.update(table, gradients, version);
        single(self.start_push(Push::new(update.step, [update])).wait()?.versions)
    }

    /// Like [`push`](Self::push), with one row of `gradients` for each of `keys`.
    pub fn push_rows(
        &self,
        table: impl Into<TableName>,
        keys: impl Into<Arc<[u64]>>,
        gradients: impl Into<Tensor>,
        version: impl Into<Version>,
    ) -> Result<Version> {
        self.push(table, Gradients::rows(keys, gradients), version)
    }

    /// Pushes a gradient that was computed from `weights`, and returns the table's new weights in
    /// their memory. A dense table is stepped and copied out in one pass.
    pub fn push_pull(
        &self,
        table: impl Into<TableName>,
        gradient: impl Into<Tensor>,
        weights: Weights,
    ) -> Result<Weights> {
        let update = self.update(table, gradient.into(), weights.version);
        let read = Read::dense(&update.layer_id).reusing(weights.values);
        single(self.start_push(Push::new(update.step, [update]).then_pull([read])).wait()?.weights)
    }

    /// An update from this worker, for its current step, stamped with the time.
    pub fn update(
        &self,
        table: impl Into<TableName>,
        gradients: impl Into<Gradients>,
        version: impl Into<Version>,
    ) -> GradientUpdate {
        let mut update =
            GradientUpdate::new(self.worker_id(), table, gradients, self.step(), version);
        update.timestamp = Some(SystemTime::now());
        update
    }

    /// Starts a pull of any number of tables.
    pub fn start_pull(&self, pull: Pull) -> Ticket<Pulled> {
        self.start(Request::Pull(pull), answer_as!(Response::Pulled(pulled) => pulled))
    }

    /// Starts a push of any number of tables. The client gives it its id.
    pub fn start_push(&self, push: Push) -> Ticket<Pushed> {
        // If this fails, the push travels whole, and most likely meets the same error.
        if let Some(feedback) =
            self.feedback.as_ref().filter(|feedback| !feedback.knows_tables_of(&push))
            && let Ok(stats) = self.stats()
        {
            feedback.learn(stats.tables);
        }
        self.start(Request::Push(push), answer_as!(Response::Pushed(pushed) => pushed))
    }

    /// The server's statistics.
    pub fn stats(&self) -> Result<ParameterServerStats> {
        self.start(Request::Stats, answer_as!(Response::Stats(stats) => *stats)).wait()
    }

    /// Has the server write a checkpoint into its own folder. Give the client a timeout that is long
    /// enough for that.
    pub fn checkpoint(&self) -> Result<Checkpointed> {
        self.start(Request::Checkpoint, answer_as!(Response::Checkpointed(done) => done)).wait()
    }

    /// Leaves the server. This worker's held requests fail, and nobody waits for it any longer.
    pub fn leave(&self) -> Result<()> {
        self.command(Request::Leave)
    }

    /// Joins again after [`Error::Evicted`] or [`leave`](Self::leave). Its tasks have gone to others.
    ///
    /// After [`Error::StateLost`], this accepts whatever the server has now, also for a guest or a reader.
    pub fn rejoin(&self) -> Result<()> {
        let accept = || {
            self.session.lock().accept_state();
            if self.caller.client.is_some() {
                self.send_join().map(drop)
            } else {
                self.stats().map(drop)
            }
        };
        // This call may be the one that finds the loss.
        match accept() {
            Err(Error::StateLost { .. }) => accept(),
            outcome => outcome,
        }
    }

    /// Like [`rejoin`](Self::rejoin) for a member, but a loss of the server's state stays an error.
    pub fn join_after_eviction(&self) -> Result<()> {
        self.send_join().map(drop)
    }

    fn send_join(&self) -> Result<Joined> {
        let join = Request::Join { next_sequence: 0 };
        self.start(join, answer_as!(Response::Joined(joined) => joined)).wait()
    }

    fn command(&self, request: Request) -> Result<()> {
        self.start(request, answer_as!(Response::Done => ())).wait()
    }

    pub(crate) fn start<T>(
        &self,
        mut request: Request,
        unpack: fn(Response) -> Option<T>,
    ) -> Ticket<T> {
        let (sender, answer) = crossbeam_channel::bounded(1);
        let ticket = Ticket::new(
            answer,
            self.timeout,
            unpack,
            LentMemory::new(&mut request, &self.connection),
        );
        let in_flight = if self.is_reader && !request.only_reads() {
            Err(Error::ReadOnly)
        } else {
            self.session.lock().send(&mut request, self.caller.client.is_some())
        };
        match in_flight {
            Ok(in_flight) => {
                let residuals = match (&self.feedback, &mut request) {
                    (Some(feedback), Request::Push(push)) => {
                        Some((feedback.clone(), feedback.compress(push)))
                    }
                    _ => None,
                };
                let session = self.session.clone();
                let reply = move |answer| {
                    if let Some((feedback, residuals)) = residuals {
                        feedback.settle(residuals, &answer);
                    }
                    session.lock().receive(in_flight, &answer);
                    drop(sender.send(answer));
                };
                let mut call = Call::new(self.caller.clone(), request, self.timeout);
                call.since = in_flight.since;
                self.connection.submit(call, Box::new(reply));
            }
            Err(error) => drop(sender.send(Err(error))),
        }
        ticket
    }
}

fn single<T>(mut items: Vec<T>) -> Result<T> {
    items.pop().ok_or_else(|| Error::unknown("the server's answer is incomplete"))
}

impl Drop for Client {
    fn drop(&mut self) {
        if self.heartbeat.take().is_some() {
            drop(self.start(Request::Leave, |_| Some(())));
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("worker_id", self.worker_id())
            .field("step", &self.step())
            .finish_non_exhaustive()
    }
}
