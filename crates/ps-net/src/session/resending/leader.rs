//! Finds the server that leads, among a primary and its standbys.
//!
//! A client keeps a request open at each server that it does not use, which that server answers once it leads. So the client
//! moves as soon as a standby is promoted, even if the old primary's link still looks alive.

use std::time::{Duration, Instant};

use futures_util::future::{pending, select_all};
use parking_lot::Mutex;
use ps_core::{Error, Result};
use tokio::time::{sleep, timeout};

use super::dial::{CONNECT_TIMEOUT, Dialler, Link, Target};

/// How often a server that cannot be reached is tried.
const RETRY_TIME: Duration = Duration::from_millis(200);
/// How long a server that leads must wait for the others' first answers, which may show that its term is over.
const SURVEY_TIME: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_millis(2);

/// What is known of one server during a search.
#[derive(Clone, Debug)]
enum Finding {
    Unheard,
    /// The server is up, and does not lead.
    Waiting(String),
    Failed(Error),
}

impl Dialler {
    /// Opens a link to whichever of the servers leads. Fails if all are down, or if none leads within [`CONNECT_TIMEOUT`].
    pub(super) async fn find_leader(&self, targets: &[Target]) -> Result<Link> {
        let findings = Mutex::new(vec![Finding::Unheard; targets.len()]);
        let have_all_failed = async {
            while !findings.lock().iter().all(|finding| matches!(finding, Finding::Failed(_))) {
                sleep(POLL).await;
            }
        };
        tokio::select! {
            Ok(link) = timeout(CONNECT_TIMEOUT, self.race(targets, 0, &findings)) => return Ok(link),
            _ = timeout(CONNECT_TIMEOUT, have_all_failed) => {}
        }
        let mut causes = Vec::new();
        for (Target { address, .. }, finding) in targets.iter().zip(findings.lock().iter().cloned())
        {
            causes.push(match finding {
                Finding::Unheard => format!("{address} has not answered"),
                Finding::Waiting(cause) => format!("{address} {cause}"),
                Finding::Failed(Error::Unreachable { cause, .. }) => format!("{address}: {cause}"),
                Finding::Failed(refusal) => return Err(refusal),
            });
        }
        Err(Error::Unreachable {
            address: self.address(),
            cause: format!("none leads: {}", causes.join("; ")),
        })
    }

    /// Waits until another server than that at `address` leads in a later term than `term`, and opens a link to it.
    pub(super) async fn watch_for_successor(&self, address: &str, term: u64) -> Link {
        loop {
            let is_redirected = self.is_redirected.notified();
            let mut others = self.targets();
            let has_choice = others.len() > 1;
            others.retain(|target| has_choice && target.address != address);
            let findings = Mutex::new(vec![Finding::Waiting(String::new()); others.len()]);
            tokio::select! {
                link = self.race(&others, term + 1, &findings) => return link,
                () = is_redirected => {}
            }
        }
    }

    async fn race(
        &self,
        targets: &[Target],
        least_term: u64,
        findings: &Mutex<Vec<Finding>>,
    ) -> Link {
        if targets.is_empty() {
            return pending().await;
        }
        let seek = |(index, target)| Box::pin(self.seek(target, least_term, findings, index));
        select_all(targets.iter().enumerate().map(seek)).await.0
    }

    /// Waits until `target` leads in at least `least_term`, and in the latest term that any server has shown.
    async fn seek(
        &self,
        target: &Target,
        least_term: u64,
        findings: &Mutex<Vec<Finding>>,
        index: usize,
    ) -> Link {
        let (start, note) = (Instant::now(), |finding| findings.lock()[index] = finding);
        let is_unheard = |finding: &Finding| matches!(finding, Finding::Unheard);
        loop {
            let wanted = || least_term.max(self.term());
            match self.dial_leader(target, wanted, |cause| note(Finding::Waiting(cause))).await {
                Ok(link) => {
                    note(Finding::Waiting("leads".into()));
                    while start.elapsed() < SURVEY_TIME && findings.lock().iter().any(is_unheard) {
                        sleep(POLL).await;
                    }
                    if link.hello.term >= wanted() {
                        return link;
                    }
                }
                Err(error) => {
                    note(Finding::Failed(error));
                    sleep(RETRY_TIME).await;
                }
            }
        }
    }
}
