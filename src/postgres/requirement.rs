//! Waits for the standbys that a policy asks for.

use std::fmt;
use std::sync::Arc;

use super::{Error, Monitor, Token};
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
    /// It takes at least one poll, which confirms that the token is from the primary's history. It
    /// outlasts a lost connection, and a restart or crash of the primary.
    ///
    /// # Errors
    ///
    /// If the token is not from the primary's history, as after a failover, or the monitor is
    /// turned away by the server. The outcome is then unknown; the source is an [`Error`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future abandons only the wait; the commit stands on the primary.
    pub async fn wait(&self, token: Token, mode: Mode) -> Result<Receipt, WaitError> {
        loop {
            let located = self.monitor.shared.locate(token).await;
            let view = located.map_err(|error| error.ends_wait(token.lsn))?;
            if let Some(quorum) = view.quorum(&self.policy) {
                return quorum.wait(token.lsn, mode).await;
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
