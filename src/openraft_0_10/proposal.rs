//! One proposal, and the ways in which its waits end.

use std::fmt;

use futures_lite::future::{or, poll_once};
use openraft::RaftTypeConfig;
use openraft::errors::{ClientWriteError, ForwardToLeader};
use openraft::raft::{ClientWriteResponse, ClientWriteResult};
use openraft::type_config::alias::{LogIdOf, OneshotReceiverOf};
use tokio::task::coop::unconstrained;

use crate::Watermark;

pub(super) const STOPPED: &str = "the Raft node has stopped";

/// An entry that was submitted to a leader by [`Commits::propose`](super::Commits::propose). It
/// may be awaited at any time. Dropping it does not withdraw the entry.
pub struct Proposal<C: RaftTypeConfig> {
    /// This is `None` once openraft has dropped its sender.
    commit: Option<OneshotReceiverOf<C, LogIdOf<C>>>,
    completion: OneshotReceiverOf<C, ClientWriteResult<C>>,
    /// This is closed when the leader's term ends.
    term: Watermark,
    outcome: Option<Result<LogIdOf<C>, ProposalError<C>>>,
}

/// Why a proposal was not reported as committed, or as applied.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProposalError<C: RaftTypeConfig> {
    /// The entry was not appended, and never will be, so it is safe to propose it again. The
    /// value names the leader, if this node knows one.
    #[error("the proposal was refused: {0}")]
    NotLeader(ForwardToLeader<C>),
    /// **The outcome is unknown**: the next leader may keep the entry or overwrite it. A client
    /// that tries again needs a request id, by which the state machine can tell a repeat.
    #[error("outcome unknown: {reason}")]
    #[non_exhaustive]
    Unknown {
        /// What ended the wait, in words.
        reason: String,
    },
}

impl<C: RaftTypeConfig> ProposalError<C> {
    fn unknown(reason: impl ToString) -> Self {
        Self::Unknown { reason: reason.to_string() }
    }

    /// openraft answers with `ForwardToLeader` only before it has appended the entry.
    fn from_answer(error: ClientWriteError<C>) -> Self {
        match error {
            ClientWriteError::ForwardToLeader(to) => Self::NotLeader(to),
            error => Self::unknown(error),
        }
    }
}

impl<C: RaftTypeConfig> Proposal<C> {
    pub(super) fn new(
        commit: OneshotReceiverOf<C, LogIdOf<C>>,
        completion: OneshotReceiverOf<C, ClientWriteResult<C>>,
        term: Watermark,
    ) -> Self {
        Self { commit: Some(commit), completion, term, outcome: None }
    }

    /// Waits until this very entry is committed, and returns its log id. Later calls give the same
    /// result. An entry that was committed in its term succeeds however late it is awaited.
    ///
    /// # Errors
    ///
    /// [`ProposalError::NotLeader`] if the node refused the entry. [`ProposalError::Unknown`] if
    /// its term ends first, or it stops, or it has not heard from a quorum for twice its
    /// `election_timeout_max`. It notices the last only if its heartbeats are on.
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses nothing, and it may be called again.
    pub async fn committed(&mut self) -> Result<LogIdOf<C>, ProposalError<C>> {
        let outcome = match self.outcome.take() {
            Some(outcome) => outcome,
            None => self.decide().await,
        };
        self.outcome.insert(outcome).clone()
    }

    /// Waits until the entry is also applied on the node that took it, and returns the state
    /// machine's response. Once the entry is committed, the end of the term does not end this wait.
    ///
    /// # Errors
    ///
    /// Those of [`committed`](Self::committed), and [`ProposalError::Unknown`] if the node stops
    /// before it has applied the entry.
    ///
    /// # Cancel safety
    ///
    /// Dropping this loses the response; the entry may still commit.
    pub async fn applied(mut self) -> Result<ClientWriteResponse<C>, ProposalError<C>> {
        if self.outcome.is_none() {
            // Waiting for the response alone wakes this task once, and not also at the commit.
            match unless_closed(&mut self.completion, &self.term).await {
                Some(Ok(Ok(response))) => return Ok(response),
                Some(Ok(Err(error))) => return Err(ProposalError::from_answer(error)),
                Some(Err(_)) => return Err(ProposalError::unknown(STOPPED)),
                None => {}
            }
        }
        self.committed().await?;
        let completion = self.completion.await.map_err(|_| ProposalError::unknown(STOPPED))?;
        completion.map_err(ProposalError::unknown)
    }

    async fn decide(&mut self) -> Result<LogIdOf<C>, ProposalError<C>> {
        if let Some(commit) = &mut self.commit {
            match unless_closed(commit, &self.term).await {
                Some(Ok(log_id)) => return Ok(log_id),
                Some(Err(_)) => self.commit = None,
                None => {
                    let cause = self.term.close_cause().map(ToString::to_string);
                    return Err(ProposalError::unknown(cause.as_deref().unwrap_or(STOPPED)));
                }
            }
        }
        // openraft has dropped the responder, so this does not wait.
        match (&mut self.completion).await {
            Ok(Err(error)) => Err(ProposalError::from_answer(error)),
            Ok(Ok(_)) | Err(_) => Err(ProposalError::unknown(STOPPED)),
        }
    }
}

/// Waits for `answer`. Returns `None` if `term` is closed and there is no answer yet.
async fn unless_closed<F: Future + Unpin>(answer: &mut F, term: &Watermark) -> Option<F::Output> {
    let closed = async {
        term.closed().await;
        None
    };
    match or(async { Some((&mut *answer).await) }, closed).await {
        Some(answer) => Some(answer),
        // A channel of tokio's hides its value from a task that has spent its budget.
        None => poll_once(unconstrained(answer)).await,
    }
}

impl<C: RaftTypeConfig> fmt::Debug for Proposal<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proposal").field("outcome", &self.outcome).finish_non_exhaustive()
    }
}
