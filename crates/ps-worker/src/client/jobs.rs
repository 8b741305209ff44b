//! A client's calls for shared jobs and rounds: starting and stopping a job, leasing tasks, and borrowing tables.

use ps_core::advanced::{Borrow, Loan, Return};
use ps_core::{Assignment, Evaluation, JobSpec, Lease, Pushed, Request, Response, Result, Verdict};

use super::Client;

impl Client {
    /// Starts a job, or attaches to the server's job if that has the same terms.
    pub fn start_job(&self, job: JobSpec) -> Result<()> {
        self.command(Request::StartJob(job))
    }

    /// Leases the job's next task, or a place in a round, and waits until one is available. Call this from one thread
    /// at a time.
    pub fn lease(&self) -> Result<Assignment> {
        self.ask_for_task(true)
    }

    /// Like [`lease`](Self::lease), but returns [`Assignment::Idle`] instead of waiting.
    pub fn try_lease(&self) -> Result<Assignment> {
        self.ask_for_task(false)
    }

    /// In rounds, reports what this node has measured of the global model. The server's [history](ps_core::RoundRecord) has the
    /// weighted means over all nodes.
    pub fn evaluate(&self, evaluation: Evaluation) -> Result<()> {
        self.command(Request::Evaluate(evaluation))
    }

    /// Finishes a review that this worker has leased.
    pub fn finish_review(&self, verdict: Verdict) -> Result<()> {
        self.command(Request::Review(verdict))
    }

    /// Stops this worker's job for all of its workers, whose errors then give `cause`.
    pub fn stop_job(&self, cause: impl Into<String>) -> Result<()> {
        self.command(Request::StopJob { cause: cause.into() })
    }

    pub(crate) fn borrow(&self, borrow: Borrow) -> Result<Loan> {
        self.start(Request::Borrow(borrow), answer_as!(Response::Lent(loan) => loan)).wait()
    }

    pub(crate) fn give_back(&self, run: Return) -> Result<Pushed> {
        self.start(Request::Return(run), answer_as!(Response::Pushed(pushed) => pushed)).wait()
    }

    fn ask_for_task(&self, wait: bool) -> Result<Assignment> {
        let lease = Request::Lease(Lease::new(Vec::new(), wait));
        self.start(lease, answer_as!(Response::Assigned(assignment) => assignment)).wait()
    }
}
