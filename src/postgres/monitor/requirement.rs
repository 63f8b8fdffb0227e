//! Waits for the standbys that a policy asks for.

use std::error::Error as _;
use std::fmt;
use std::sync::Arc;

use super::Monitor;
use super::policy_quorum::Superseded;
use super::shared::View;
use crate::postgres::probe::check_names;
use crate::postgres::{Error, Origin, Token};
use crate::sync::lock;
use crate::{Deadline, Lsn, Mode, Policy, Receipt, WaitError};

/// A policy over a [`Monitor`]'s standbys, made by [`Monitor::require`]. Clones share it.
///
/// ```no_run
/// # use commitwait::postgres::{Monitor, Token};
/// # use commitwait::Mode;
/// # async fn demo(monitor: Monitor, token: Token) -> Result<(), Box<dyn std::error::Error>> {
/// let usual = monitor.require("ANY 1 (a, b, c)".parse()?)?;
/// let payments = monitor.require("ANY 2 (a, b, c)".parse()?)?;
///
/// let limit = std::time::Duration::from_secs(10);
/// payments.wait_timeout(token, Mode::Flush, limit).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Requirement {
    monitor: Monitor,
    /// The address of this `Arc` identifies this requirement's quorums in each view.
    policy: Arc<Policy>,
}

impl Requirement {
    pub(super) fn new(monitor: Monitor, policy: Policy) -> Result<Requirement, Error> {
        if policy.is_none() {
            return Err(Error::config(
                "the empty policy waits for no standby; give one such as ANY 1 (*)",
            ));
        }
        check_names(&policy)?;
        let policy = Arc::new(policy);
        let mut new_policies = lock(&monitor.shared.new_policies);
        new_policies.retain(|policy| policy.strong_count() > 0);
        new_policies.push(Arc::downgrade(&policy));
        drop(new_policies);
        Ok(Requirement { monitor, policy })
    }

    /// Waits until the standbys that the policy asks for have the token's commit, in `mode`.
    ///
    /// It takes at least one poll, which confirms that the token is from the primary's history, and
    /// it outlasts a lost connection. It outlasts the promotion of a standby that was seen to receive
    /// the commit, but not a restart of the primary.
    ///
    /// # Errors
    ///
    /// If the token is not known to be from the primary's history, the monitor is turned away by
    /// the server, or the policy needs a cascading standby or an archive that is not counted. The
    /// outcome is then unknown; the source is an [`Error`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future abandons only the wait; the commit stands on the primary.
    pub async fn wait(&self, token: Token, mode: Mode) -> Result<Receipt, WaitError> {
        self.wait_from(None, token, token.lsn, mode).await
    }

    /// Waits for all that a direct connection has committed, with no query on that connection. Call
    /// it after `COMMIT` has returned; the connection may be back in its pool by then. It covers
    /// a commit that turned `synchronous_commit` off for itself too.
    ///
    /// Returns a token that covers those commits, for the client to read its writes with.
    ///
    /// # Errors
    ///
    /// If the server crashes, restarts or is replaced before the monitor has seen it flush those
    /// commits, or as for [`wait`](Requirement::wait).
    ///
    /// # Cancel safety
    ///
    /// As for `wait`.
    pub async fn wait_direct(&self, origin: Origin, mode: Mode) -> Result<Token, WaitError> {
        let located = self.monitor.shared.locate_commits(origin).await;
        let (token, view) = located.map_err(|error| error.ends_wait(Lsn::ZERO))?;
        self.wait_from(Some(view), token, token.lsn, mode).await.map(|_| token)
    }

    /// Waits for all that the primary has committed by now, whoever committed it and however, and
    /// returns a token for that.
    ///
    /// It says nothing of a commit that a failover has already lost. A client that only stores WAL,
    /// such as `pg_receivewal`, does not count, since it is not known to hold the earlier commits.
    ///
    /// # Errors
    ///
    /// As for [`Monitor::current_token`] and [`wait`](Requirement::wait).
    ///
    /// # Cancel safety
    ///
    /// As for `wait`.
    pub async fn wait_all(&self, mode: Mode) -> Result<Token, WaitError> {
        let token = self.monitor.current_token().await.map_err(|e| e.ends_wait(Lsn::ZERO))?;
        self.wait_from(None, token, Lsn::ZERO, mode).await.map(|_| token)
    }

    /// Waits for `token` on the standbys that hold the WAL from just before `from`. If a view is
    /// given, it must be newer than the token.
    async fn wait_from(
        &self,
        mut first: Option<Arc<View>>,
        token: Token,
        from: Lsn,
        mode: Mode,
    ) -> Result<Receipt, WaitError> {
        loop {
            let located = match first.take() {
                Some(view) => view.check_holds(token).map(|()| view),
                None => self.monitor.shared.locate(token).await,
            };
            let view = located.map_err(|error| error.ends_wait(token.lsn))?;
            let Some(quorum) = view.quorum(&self.policy, from) else { continue };
            match quorum.wait(token.lsn, mode).await {
                Err(error) if error.source().is_some_and(|cause| cause.is::<Superseded>()) => {}
                outcome => return outcome,
            }
        }
    }

    /// Like [`wait`](Requirement::wait), but gives up after a duration or at an instant.
    ///
    /// # Errors
    ///
    /// As for `wait`, or if the time runs out. [`WaitError::reached`] is then zero, since no poll may
    /// have confirmed the token's history.
    pub async fn wait_timeout(
        &self,
        token: Token,
        mode: Mode,
        deadline: impl Into<Deadline>,
    ) -> Result<Receipt, WaitError> {
        let deadline = deadline.into();
        let outcome = deadline.run(self.wait(token, mode)).await;
        outcome.unwrap_or_else(|| Err(WaitError::timed_out(token.lsn, Lsn::ZERO)))
    }

    /// Returns the policy.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }
}

impl fmt::Debug for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Requirement").field(&self.policy).finish()
    }
}
