//! How a primary changes its policy, settles the change, and confirms the standbys that do not count.
//!
//! All of it goes through *bulletins*. Each has a serial, the policies in force, and the log's end
//! at the time. A standby that reports a serial has stored those policies, and had promised no later
//! term when that bulletin was issued.

use std::sync::{Arc, Mutex};

use super::peers::Witness;
use super::{Node, side_files};
use crate::replication::error::{ErrorKind, Result};
use crate::replication::proto::standing::{Change, Policies, Standing};
use crate::sync::lock;
use crate::{Lsn, Policy, Publisher, Watermark};

#[derive(Clone, Default)]
pub(crate) struct Issued {
    pub(crate) serial: u64,
    /// All that was released or inherited when the bulletin was issued lies below this.
    pub(crate) end: Lsn,
    pub(crate) policies: Policies,
}

pub(super) struct Bulletins {
    /// It changes only under the node's `files`.
    latest: Mutex<Issued>,
    serial: (Publisher, Watermark),
}

impl Bulletins {
    pub(super) fn new() -> Bulletins {
        Bulletins { latest: Mutex::default(), serial: crate::watermark(Lsn::ZERO) }
    }
}

impl Node {
    pub(in crate::replication) fn latest_bulletin(&self) -> Issued {
        lock(&self.bulletins.latest).clone()
    }

    /// The serial of the latest bulletin, as a watermark. A standby issues none.
    pub(in crate::replication) fn bulletin_serial(&self) -> &Watermark {
        &self.bulletins.serial.1
    }

    /// Issues a bulletin, if this is a primary. The caller holds `files`.
    pub(in crate::replication) fn issue_bulletin(&self) {
        if self.quorum().is_some() {
            let serial = self.bulletin_serial().get().get() + 1;
            let policies = self.standing().policies.clone();
            *lock(&self.bulletins.latest) = Issued { serial, end: self.wal.end(), policies };
            self.bulletins.serial.0.advance(serial);
        }
    }

    pub(in crate::replication) async fn set_policy(
        self: &Arc<Self>,
        policy: Policy,
        how: Change,
    ) -> Result<()> {
        self.with_files(move |node, _| {
            let standby =
                || ErrorKind::Invalid.error("this is a standby; set the policy on its primary");
            let quorum = node.quorum().ok_or_else(standby)?;
            node.check_leading()?;
            if quorum.policy().is_none() {
                node.store_released(|released| released.trimmed_to(node.wal.start()))?;
            }
            // The policy is stored before it takes effect, so that a crash cannot bring back the old
            // one after commits have passed under the new.
            let awaited = node.store_standing(|standing| {
                standing.policies.change(standing.name.clone(), policy.clone(), how);
                standing.policies.joint().map_err(|error| {
                    let both = "commits cannot wait for the old policy and the new together";
                    ErrorKind::Invalid.error(both).caused_by(error)
                })
            })?;
            side_files::store_policy(&node.wal, &policy)?;
            tracing::info!(policy = policy.to_string(), "a new policy is stored");
            node.warn_if_alone(&policy);
            quorum.set_policy(awaited);
            node.issue_bulletin();
            Ok(())
        })
        .await
    }

    /// Warns if `policy` names standbys, and yet commits pass on this primary's own vote.
    pub(in crate::replication) fn warn_if_alone(&self, policy: &Policy) {
        if !policy.is_none() && policy.is_satisfied_with(self.own_vote().as_deref(), &[]) {
            let advice = "ask for one more vote, or each commit may be on this node alone";
            tracing::warn!(
                policy = policy.to_string(),
                advice,
                "the primary's own vote satisfies the policy"
            );
        }
    }

    /// Waits until a change to `policy` has settled.
    pub(in crate::replication) async fn wait_until_policy_settles(
        &self,
        policy: &Policy,
    ) -> Result<()> {
        loop {
            let changed = self.changes.listen();
            if self.status().has_settled(policy)? {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = changed => {}
                () = self.wal.flushed().closed() => return Err(crate::replication::error::log_closed()),
            }
        }
    }

    /// Settles policies and confirms standbys whenever the streams allow it.
    pub(super) async fn review_forever(self: &Arc<Self>) {
        while self.quorum().is_some() && self.check_leading().is_ok() {
            let changed = self.changes.listen();
            let (Issued { serial, end, .. }, mut standing) =
                (self.latest_bulletin(), self.standing().clone());
            if !review(&mut standing, &self.peers.witnesses(serial)).is_news() {
                changed.await;
            // The primary is itself one of those that must hold the log up to there.
            } else if self.wal.wait(end).await.is_err()
                || self.with_files(move |node, _| node.act_on_review(serial)).await.is_err()
            {
                return;
            }
        }
    }

    /// The caller holds `files`. This blocks.
    fn act_on_review(&self, serial: u64) -> Result<()> {
        self.check_leading()?;
        if self.bulletin_serial().get().get() != serial {
            return Ok(());
        }
        let witnesses = self.peers.witnesses(serial);
        let verdict = self.store_standing(|standing| Ok(review(standing, &witnesses)))?;
        if let Some(policy) = &verdict.settled {
            tracing::info!(policy = policy.to_string(), "the policy has settled");
            self.quorum().iter().for_each(|quorum| quorum.set_policy(policy.clone()));
        }
        for witness in &verdict.confirmed {
            tracing::info!(standby = witness.peer.name, "a standby now counts in a take-over");
            witness.peer.confirm();
        }
        if verdict.is_news() {
            self.issue_bulletin();
        }
        Ok(())
    }
}

struct Verdict {
    settled: Option<Policy>,
    confirmed: Vec<Witness>,
}

impl Verdict {
    fn is_news(&self) -> bool {
        self.settled.is_some() || !self.confirmed.is_empty()
    }
}

/// Changes `standing` as far as the streams that have taken the latest bulletin allow.
fn review(standing: &mut Standing, witnesses: &[Witness]) -> Verdict {
    let names = |picks: fn(&Witness) -> bool| -> Vec<&str> {
        witnesses.iter().filter(|it| picks(it)).map(|it| &*it.peer.name).collect()
    };
    let settles = standing.policies.settle(&names(|_| true), &names(|it| it.evidence.holds_all));
    let settled = standing.policies.asked().filter(|_| settles).map(|asked| asked.policy.clone());

    let is_current = standing.confirms(&names(Witness::counts), &names(|it| !it.counts()));
    let is_ready = |it: &&Witness| {
        is_current && it.evidence.has_caught_up && it.membership.is_some() && !it.counts()
    };
    let confirmed: Vec<_> = witnesses.iter().filter(is_ready).cloned().collect();
    confirmed.iter().for_each(|witness| standing.admit(&witness.peer.name));
    Verdict { settled, confirmed }
}
