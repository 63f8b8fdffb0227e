//! How a primary changes its policy and admits members. [`Configuration::next`] has the rules.

use std::sync::Arc;

use super::leadership::is_met_alone;
use super::{Leadership, Log};
use crate::Policy;
use crate::replication::error::{Error, ErrorKind, Result};
use crate::replication::proto::configuration::{Configuration, Connected, MemberSet};
use crate::replication::proto::hard_state::HardState;
use crate::replication::proto::history::{History, Reached};
use crate::replication::proto::identity::Activity;

/// Returns the set that the primary with `state` wants, which admits all who are `connected`.
fn wanted(state: &HardState, policy: Option<&Policy>, connected: &[Connected]) -> MemberSet {
    let mut wanted = state.own_configuration().latest().clone();
    wanted.admit(connected);
    wanted.set_primary(state.id, state.name.as_deref());
    wanted.policy = policy.cloned().unwrap_or(wanted.policy);
    wanted
}

impl Log {
    /// Returns `true` if a primary that leads has a member to admit, or a change to complete.
    pub(crate) fn can_reconfigure(&self) -> bool {
        let leads = self.leader.as_ref().is_some_and(|it| it.activity() == Activity::Leading);
        let (state, connected) = (self.state().clone(), self.peers.connected());
        let next = |it: &Configuration| {
            it.next(&wanted(&state, None, &connected), &connected, Reached::default())
        };
        leads && self.is_running() && state.configuration.as_ref().and_then(next).is_some()
    }

    /// Takes the next step towards `policy`, or else the one that was last asked for. With `force`
    /// it goes there at once. Only one call may be under way.
    pub(crate) async fn reconfigure(
        self: &Arc<Self>,
        leader: &Leadership,
        policy: Option<Policy>,
        force: bool,
    ) -> Result<()> {
        let (state, connected) = (self.state().clone(), self.peers.connected());
        let (current, target) =
            (state.own_configuration(), wanted(&state, policy.as_ref(), &connected));
        let is_new_policy = target.policy != current.latest().policy;
        if is_new_policy && !force && target.policy != current.old.policy {
            target.check_policy(&connected)?;
        }
        // Commits wait for both sets before the log's end is read. So all that was released under
        // the old set alone lies below where the next configuration is made.
        match (Configuration { new: Some(target), ..current.clone() }).awaited() {
            Ok(both) => self.set_policy(leader, both),
            Err(_) if force => {}
            Err(error) => {
                let both = "the old policy and the new are too large for commits to wait for both";
                let advice = "change to a smaller policy first, or force the change";
                let error = ErrorKind::Invalid.error(format_args!("{both} ({error})"));
                return Err(error.advising(advice).about("force"));
            }
        }
        let (end, was_local) = (self.wal.end(), state.commits_locally());
        let store = move |log: &Arc<Log>, _: &mut _| {
            if was_local {
                log.learn_release(end);
            }
            let (connected, made_at) = (log.peers.connected(), History::of(&log.wal).reached());
            let stored = log.store_state(|state| {
                let (current, wanted) =
                    (state.own_configuration(), wanted(state, policy.as_ref(), &connected));
                let next = if force {
                    Some(current.forced(wanted, made_at))
                } else {
                    current.next(&wanted, &connected, made_at)
                };
                Ok(state.configuration.insert(next.unwrap_or(current)).clone())
            })?;
            log.change_holds(|holds| holds.keep_members(&stored, log.wal.start()));
            Ok(stored)
        };
        let stored = match self.flush().await {
            Ok(()) => self.with_files(store).await,
            Err(error) => Err(error),
        };
        // If nothing was stored, this brings back what commits waited for.
        let in_force = self.state().own_configuration();
        if let Ok(awaited) = in_force.awaited() {
            self.set_policy(leader, awaited);
        }
        self.report_change(leader, &current, &stored?);
        Ok(())
    }

    fn report_change(&self, leader: &Leadership, before: &Configuration, after: &Configuration) {
        let policy = after.latest().policy.to_string();
        if before.latest().policy != after.latest().policy {
            tracing::info!(policy, "a new policy is stored");
            leader.warn_if_alone(&after.latest().policy);
        }
        if before.old.policy != after.old.policy {
            tracing::info!(policy, "the policy is in force");
        }
        for (standby, member) in &after.old.members {
            if member.id != after.old.primary && before.old.members.get(standby) != Some(member) {
                tracing::info!(standby, "a standby is admitted");
            }
        }
    }

    /// Says who is needed, if a change is pending.
    pub(crate) fn why_pending(&self) -> Option<Error> {
        let (configuration, connected) =
            (self.state().configuration.clone()?, self.peers.connected());
        let (old, new) = (&configuration.old.policy, &configuration.new.as_ref()?.policy);
        let what = if old == new {
            "the admission of a node".to_owned()
        } else {
            format!("the change to '{new}'")
        };
        let needed =
            Some(configuration.uninformed(&connected)).filter(|names| !names.is_empty())?;
        Some(ErrorKind::Pending.error(format_args!(
            "{what} is pending, because a take-over could miss it; it takes effect once more of {} \
             have stored it; start them, or if they are gone for good, run: commitwait policy URL \
             '{new}' --force",
            needed.join(", ")
        )))
    }
}

impl Leadership {
    /// Warns if `policy` names standbys, and yet commits pass on this primary's own vote.
    pub(crate) fn warn_if_alone(&self, policy: &Policy) {
        if is_met_alone(policy, self.name.as_deref()) {
            let advice = "ask for one more vote, or each commit may be on this node alone";
            tracing::warn!(
                policy = policy.to_string(),
                advice,
                "the primary's own vote satisfies the policy"
            );
        }
    }
}
