//! The client: typed calls, such as pull and push, on any connection.
//!
//! Every call goes through `Client::start`, which gives it an id (`session`), compresses its gradients
//! (`error_feedback`), makes its caller's memory recallable (`lent_memory`) and returns a `ticket`. `jobs`, `manage`
//! and `rows` add further calls, `builder` makes a client, and `heartbeat` renews its lease.

/// Makes the `unpack` function of a [`Ticket`], which extracts the expected variant of a `Response`.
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

const MAX_EXACT_WEIGHTS: usize = 4096;

/// A client of a server: a member that has joined as a worker, a guest, or a reader. A client can be shared between
/// threads. A member leaves the server when it is dropped.
///
/// The server releases a pushed tensor before it answers, so a caller can keep a clone and refill it without a copy.
pub struct Client {
    connection: Arc<dyn Connection>,
    caller: Caller,
    timeout: Duration,
    consistency: Consistency,
    session: Arc<Mutex<Session>>,
    feedback: Option<Arc<ErrorFeedback>>,
    /// Present only for a member. A client with a heartbeat leaves the server when it is dropped.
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

    /// Makes a client that only reads and never joins, with the default settings.
    pub fn reader(connection: impl Connection + 'static) -> Result<Self> {
        Self::builder(connection).reader()
    }

    /// Returns a builder for a client with other than the default settings.
    pub fn builder(connection: impl Connection + 'static) -> ClientBuilder {
        ClientBuilder::new(Arc::new(connection))
    }

    /// This worker's name.
    pub fn worker_id(&self) -> &WorkerId {
        &self.caller.worker
    }

    /// The server's consistency mode.
    pub fn consistency(&self) -> Consistency {
        self.consistency
    }

    /// Whether this client, as a node in rounds, reads a dense table of `len` weights [rounded](Read::rounded): if it
    /// compresses its pushes, and the table is large. Small tables, such as biases and the gains of norms, save few bytes
    /// and are sensitive. Part of the advanced layer.
    pub fn reads_rounded(&self, len: usize) -> bool {
        self.feedback.is_some() && len > MAX_EXACT_WEIGHTS
    }

    /// The training step of this worker's next push, as of the server's latest answer.
    pub fn step(&self) -> Step {
        self.session.lock().step
    }

    /// Creates a table, or attaches to the existing table of that name, and returns the table's version. A reader can
    /// only attach, and only the layout has to match.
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

    /// Whether this client is a reader, which cannot change anything on the server.
    pub fn is_reader(&self) -> bool {
        self.is_reader
    }

    /// Like [`create`](Self::create), but returns without waiting. A reader cannot use this.
    pub fn start_create(&self, table: TableSpec) -> Ticket<Version> {
        self.start(Request::CreateTable(table), answer_as!(Response::Version(version) => version))
    }

    /// Pulls the weights of a dense table.
    pub fn pull(&self, table: impl Into<TableName>) -> Result<Weights> {
        self.read(Read::dense(table))
    }

    /// Pulls rows of a row table, with the shape `[keys, width]`.
    pub fn pull_rows(
        &self,
        table: impl Into<TableName>,
        keys: impl Into<Arc<[u64]>>,
    ) -> Result<Weights> {
        self.read(Read::rows(table, keys))
    }

    /// Pulls one table, with any of the options of a [`Read`].
    pub fn read(&self, read: Read) -> Result<Weights> {
        single(self.start_pull(Pull::new([read])).wait()?.weights)
    }

    /// Pushes a gradient that was computed from `version`, and returns the version that includes the gradient.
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

    /// Pushes a gradient that was computed from `weights`, and returns the table's new weights, reusing the buffer of
    /// `weights`. The server updates a dense table and copies it out in one pass.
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

    /// Builds an update from this worker for its current training step, with the current time as its timestamp.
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

    /// Starts a push of any number of tables. A member gives the push an id, by which the server applies it only once
    /// even if the connection resends it.
    pub fn start_push(&self, push: Push) -> Ticket<Pushed> {
        // Compression needs the tables' layouts. Without them the push is sent uncompressed, and most likely fails with
        // the same error as this call.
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

    /// Has the server write a checkpoint into its storage folder. The client's timeout must be long enough for that.
    pub fn checkpoint(&self) -> Result<Checkpointed> {
        self.start(Request::Checkpoint, answer_as!(Response::Checkpointed(done) => done)).wait()
    }

    /// Makes the server, which is a standby, the primary, and returns its statistics. Fails with [`Error::NotInStep`] if the
    /// server may lack acknowledged changes, unless `force` accepts their loss. On a primary, `force` has the server go on
    /// without its silent standbys. The client must be a guest.
    pub fn promote(&self, force: bool) -> Result<ParameterServerStats> {
        self.start(Request::Promote { force }, answer_as!(Response::Stats(stats) => *stats)).wait()
    }

    /// Leaves the server. This worker's pending requests fail, and other workers no longer wait for this one.
    pub fn leave(&self) -> Result<()> {
        self.command(Request::Leave)
    }

    /// Joins again after [`Error::Evicted`] or [`leave`](Self::leave). The worker's earlier tasks are no longer its
    /// own.
    ///
    /// After [`Error::StateLost`], this accepts the server's current state. Guests and readers must call it then too.
    pub fn rejoin(&self) -> Result<()> {
        let accept = || {
            self.session.lock().accept_state();
            if self.caller.client.is_some() {
                self.send_join().map(drop)
            } else {
                self.stats().map(drop)
            }
        };
        // The first attempt may itself reconnect and discover the loss, which the second attempt then accepts.
        match accept() {
            Err(Error::StateLost { .. }) => accept(),
            outcome => outcome,
        }
    }

    /// Like [`rejoin`](Self::rejoin) for a member, but does not accept a loss of the server's state, which stays an
    /// error. Part of the advanced layer.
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

    /// Submits any request, and returns the ticket for its answer.
    pub(crate) fn start<T>(
        &self,
        mut request: Request,
        unpack: fn(Response) -> Option<T>,
    ) -> Ticket<T> {
        let (sender, answer) = crossbeam_channel::bounded(1);
        let lent = LentMemory::new(&mut request, &self.connection);
        let ticket = Ticket::new(answer, self.timeout, unpack, lent);
        let in_flight = if self.is_reader && !request.only_reads() {
            Err(Error::ReadOnly)
        } else {
            self.session.lock().prepare(&mut request, self.caller.client.is_some())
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
