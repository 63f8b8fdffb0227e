//! Changes a primary's policy.

use tokio::time::sleep;

use super::Primary;
use crate::Policy;
use crate::replication::error::{Result, log_closed};
use crate::replication::net::client::SETTLE_INTERVAL;
use crate::replication::proto::wire::command::Change;

impl Primary {
    /// The policy that commits wait for. While a [change](Primary::change_policy) is pending, that
    /// is the old one `AND` the new.
    pub fn policy(&self) -> Policy {
        self.0.leader.quorum.policy()
    }

    /// Changes the policy, as soon as no take-over could miss the change.
    ///
    /// That is at once if no other node could take over. Otherwise enough standbys must store the
    /// change first, and until then commits wait for both policies.
    ///
    /// # Errors
    ///
    /// [`Pending`](crate::replication::ErrorKind::Pending) if the change has not taken effect after a second.
    /// The message says who is needed, and the change stays pending, through restarts too.
    /// [`Invalid`](crate::replication::ErrorKind::Invalid) if the nodes that the cluster knows could never meet
    /// the policy, or the two together are past the limits of one. Or the primary is deposed, or
    /// its log has stopped.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the change may be made all the same.
    pub async fn set_policy(&self, policy: Policy) -> Result<()> {
        self.change(policy, Change::Set).await
    }

    /// Like [`set_policy`](Primary::set_policy), but it waits until the change is in force, and the
    /// standbys that the new policy asks for hold all that was released.
    ///
    /// # Errors
    ///
    /// As there. [`Replaced`](crate::replication::ErrorKind::Replaced) if another change came before this
    /// settled.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the change may stay pending, and take effect later.
    pub async fn change_policy(&self, policy: Policy) -> Result<()> {
        self.change(policy.clone(), Change::Begin).await?;
        while !self.status().has_settled(&policy)? {
            if !self.0.log.is_running() {
                return Err(log_closed());
            }
            sleep(SETTLE_INTERVAL).await;
        }
        Ok(())
    }

    /// Puts a policy in force at once, and releases the commits that it covers. It also admits the
    /// standbys that are connected, and lets a copy of a primary's directory commit.
    ///
    /// This is how to go on when nodes are gone for good. If they come back and take over without
    /// hearing of the change, they can lose the commits that were made under it.
    ///
    /// # Errors
    ///
    /// The primary is deposed, or its log has stopped.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the change may be made all the same.
    pub async fn force_policy(&self, policy: Policy) -> Result<()> {
        self.change(policy, Change::Force).await
    }

    async fn change(&self, policy: Policy, change: Change) -> Result<()> {
        if self.0.tenure.has_ended() {
            return self.0.leader.check_leading().and(Err(log_closed()));
        }
        self.0.tenure.node.set_policy(&self.0.log, policy, change).await
    }
}
