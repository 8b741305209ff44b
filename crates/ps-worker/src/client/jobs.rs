//! A client's calls to the task ledger.

use ps_core::advanced::{Borrow, Loan, Return};
use ps_core::{Assignment, JobSpec, Lease, Pushed, Request, Response, Result, Verdict};

use super::Client;

impl Client {
    /// Starts a job, or attaches to the one with the same terms.
    pub fn start_job(&self, job: JobSpec) -> Result<()> {
        self.command(Request::StartJob(job))
    }

    /// Takes the job's next task, or a place in a round, waiting for one to open. Lease from one thread
    /// at a time.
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

    /// Ends this worker's job for every worker, telling them `cause`.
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
