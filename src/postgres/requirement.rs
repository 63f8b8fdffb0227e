//! Waits for the standbys that a policy asks for.

use std::fmt;
use std::sync::Arc;

use super::shared::View;
use super::{Error, Monitor, Origin, Token};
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
    /// The address of this `Arc` identifies this requirement's quorum in each view.
    policy: Arc<Policy>,
}

impl Requirement {
    pub(super) fn new(monitor: Monitor, policy: Policy) -> Result<Requirement, Error> {
        if policy.is_none() {
            return Err(Error::config(
                "the empty policy waits for no standby; give one such as ANY 1 (*)",
            ));
        }
        super::standby::check_names(&policy)?;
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
    /// it outlasts a lost connection. Whether it outlasts a promotion or a restart of the primary
    /// [depends on the token](Token#three-parts-or-four).
    ///
    /// # Errors
    ///
    /// If the token is not known to be from the primary's history, the monitor is turned away by
    /// the server, or the policy needs a cascading standby. The outcome is then unknown; the source
    /// is an [`Error`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future abandons only the wait; the commit stands on the primary.
    pub async fn wait(&self, token: Token, mode: Mode) -> Result<Receipt, WaitError> {
        loop {
            let located = self.monitor.shared.locate(token).await;
            let view = located.map_err(|error| error.ends_wait(token.lsn))?;
            if let Some(outcome) = self.wait_in(&view, token, mode).await {
                return outcome;
            }
        }
    }

    /// Waits for all that a direct connection has committed, with no query on that connection. Call
    /// it after `COMMIT` has returned; the connection may be back in its pool by then.
    ///
    /// Returns an exact token that covers those commits, for the client to read its writes with.
    ///
    /// # Errors
    ///
    /// If the server has restarted or been replaced before the monitor's next poll, or as for
    /// [`wait`](Requirement::wait).
    ///
    /// # Cancel safety
    ///
    /// As for `wait`.
    pub async fn wait_direct(&self, origin: Origin, mode: Mode) -> Result<Token, WaitError> {
        let Origin(run) = origin;
        let view = self.monitor.shared.fresh_view_of(run.timeline).await;
        let view = view.map_err(|error| error.ends_wait(Lsn::ZERO))?;
        let primary = &view.snapshot.primary;
        if !primary.made(run) {
            return Err(primary.unproven(run).ends_wait(Lsn::ZERO));
        }
        // The poll began after the commit was flushed.
        let token = primary.token();
        view.check_holds(token).map_err(|error| error.ends_wait(token.lsn))?;
        match self.wait_in(&view, token, mode).await {
            Some(outcome) => outcome,
            None => self.wait(token, mode).await,
        }?;
        Ok(token)
    }

    /// Waits on the quorum of a view that holds `token`. Returns `None` if a newer view must decide.
    async fn wait_in(
        &self,
        view: &View,
        token: Token,
        mode: Mode,
    ) -> Option<Result<Receipt, WaitError>> {
        let quorum = view.quorum(&self.policy)?;
        if !token.is_exact() {
            return Some(quorum.wait(token.lsn, mode).await);
        }
        // The quorum outlives a restart, and then counts the standbys of another run.
        let outcome = tokio::select! {
            biased;
            outcome = quorum.wait(token.lsn.max(view.lowest_exact), mode) => outcome,
            _ = view.flushed.wait(Lsn::MAX) => return None,
        };
        (!view.flushed.is_closed()).then_some(outcome)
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
