//! Pull, push and the task ledger, as typed calls on any connection.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use ps_core::{
    Assignment, Call, Caller, ClientId, Connection, Consistency, Error, GradientUpdate, Gradients,
    JobSpec, Lease, ParameterServerStats, Pull, Pulled, Push, Pushed, Read, Request, Response,
    Result, Step, TableName, TableSpec, Tensor, Verdict, Version, Weights, WorkerId,
};

use crate::Ticket;
use crate::session::Session;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);

/// Makes the `unpack` function of a [`Ticket`].
macro_rules! expect {
    ($pattern:pat => $value:expr) => {
        |response| if let $pattern = response { Some($value) } else { None }
    };
}

/// The settings of a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    connection: Arc<dyn Connection>,
    timeout: Duration,
}

impl ClientBuilder {
    /// How long each call may wait for room or for other workers. Default: a minute.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Joins the server as `worker`.
    pub fn join(self, worker: impl Into<WorkerId>) -> Result<Client> {
        let id = getrandom::u64()
            .map_err(|error| Error::invalid(format!("cannot draw a client id: {error}")))?;
        let mut client = Client {
            connection: self.connection,
            caller: Caller::member(worker, ClientId(id)),
            timeout: self.timeout,
            consistency: Consistency::default(),
            session: Arc::default(),
        };
        let join = Request::Join { next_sequence: 0 };
        client.consistency =
            client.start(join, expect!(Response::Joined(joined) => joined.consistency)).wait()?;
        Ok(client)
    }
}

/// A member of a server. It can be shared between threads, and leaves when it is dropped.
///
/// The server lets go of a pushed tensor before it answers, so keep a clone and refill it.
pub struct Client {
    connection: Arc<dyn Connection>,
    caller: Caller,
    timeout: Duration,
    consistency: Consistency,
    session: Arc<Mutex<Session>>,
}

impl Client {
    /// Joins the server behind `connection` as `worker`, with the default settings.
    pub fn join(
        connection: impl Connection + 'static,
        worker: impl Into<WorkerId>,
    ) -> Result<Self> {
        Self::builder(connection).join(worker)
    }

    /// Settings to change before joining.
    pub fn builder(connection: impl Connection + 'static) -> ClientBuilder {
        ClientBuilder { connection: Arc::new(connection), timeout: DEFAULT_TIMEOUT }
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
        self.session.lock().clock
    }

    /// Creates a table, or attaches to it, and returns its version.
    pub fn create(&self, table: TableSpec) -> Result<Version> {
        self.start(Request::CreateTable(table), expect!(Response::Version(version) => version))
            .wait()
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
        only(self.start_pull(Pull::new([read])).wait()?.weights)
    }

    /// Pushes a gradient that was computed from `version`, and returns the version that holds it.
    ///
    /// In sync mode this is the worker's one push of the step, and returns when the step closes. To
    /// push several tables in one step, use [`start_push`](Self::start_push).
    pub fn push(
        &self,
        table: impl Into<TableName>,
        gradients: impl Into<Gradients>,
        version: Version,
    ) -> Result<Version> {
        let update = self.update(table, gradients, version);
        only(self.start_push(Push::new(update.step, [update])).wait()?.versions)
    }

    /// Like [`push`](Self::push), with one row of `gradients` for each of `keys`.
    pub fn push_rows(
        &self,
        table: impl Into<TableName>,
        keys: impl Into<Arc<[u64]>>,
        gradients: impl Into<Tensor>,
        version: Version,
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
        only(self.start_push(Push::new(update.step, [update]).then_pull([read])).wait()?.weights)
    }

    /// An update from this worker, for its current step, stamped with the time.
    pub fn update(
        &self,
        table: impl Into<TableName>,
        gradients: impl Into<Gradients>,
        version: Version,
    ) -> GradientUpdate {
        let mut update =
            GradientUpdate::new(self.worker_id(), table, gradients, self.step(), version);
        update.timestamp = Some(SystemTime::now());
        update
    }

    /// Starts a pull of any number of tables.
    pub fn start_pull(&self, pull: Pull) -> Ticket<Pulled> {
        self.start(Request::Pull(pull), expect!(Response::Pulled(pulled) => pulled))
    }

    /// Starts a push of any number of tables. The client gives it its id.
    pub fn start_push(&self, push: Push) -> Ticket<Pushed> {
        self.start(Request::Push(push), expect!(Response::Pushed(pushed) => pushed))
    }

    /// The server's statistics.
    pub fn stats(&self) -> Result<ParameterServerStats> {
        self.start(Request::Stats, expect!(Response::Stats(stats) => *stats)).wait()
    }

    /// Starts a job, or attaches to the one with the same terms.
    pub fn start_job(&self, job: JobSpec) -> Result<()> {
        self.command(Request::StartJob(job))
    }

    /// Takes the job's next task, waiting for one to open. Lease from one thread at a time.
    pub fn lease(&self) -> Result<Assignment> {
        self.ask_for_task(true)
    }

    /// Takes the job's next task if one is open.
    pub fn try_lease(&self) -> Result<Assignment> {
        self.ask_for_task(false)
    }

    /// Finishes a review that this worker has leased.
    pub fn finish_review(&self, verdict: Verdict) -> Result<()> {
        self.command(Request::Review(verdict))
    }

    /// Ends the job for every worker, telling them `cause`.
    pub fn stop_job(&self, cause: impl Into<String>) -> Result<()> {
        self.command(Request::StopJob { cause: cause.into() })
    }

    /// Leaves the server. This worker's held requests fail, and nobody waits for it any longer.
    pub fn leave(&self) -> Result<()> {
        self.command(Request::Leave)
    }

    fn ask_for_task(&self, wait: bool) -> Result<Assignment> {
        let lease = Request::Lease(Lease { holding: Vec::new(), wait });
        self.start(lease, expect!(Response::Assigned(assignment) => assignment)).wait()
    }

    fn command(&self, request: Request) -> Result<()> {
        self.start(request, expect!(Response::Done => ())).wait()
    }

    fn start<T>(&self, mut request: Request, unpack: fn(Response) -> Option<T>) -> Ticket<T> {
        let (sender, answer) = crossbeam_channel::bounded(1);
        let ticket = Ticket::new(answer, self.timeout, unpack);
        let in_flight = self.session.lock().send(&mut request);
        match in_flight {
            Ok(in_flight) => {
                let session = self.session.clone();
                let reply = move |answer| {
                    session.lock().receive(in_flight, &answer);
                    drop(sender.send(answer));
                };
                self.connection.submit(
                    Call { caller: self.caller.clone(), request, timeout: self.timeout },
                    Box::new(reply),
                );
            }
            Err(error) => drop(sender.send(Err(error))),
        }
        ticket
    }
}

fn only<T>(mut items: Vec<T>) -> Result<T> {
    items.pop().ok_or_else(|| Error::unknown("the server's answer is incomplete"))
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.start(Request::Leave, |_| Some(())));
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

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
