//! How a copy of a primary's directory becomes the primary again.
//!
//! It may lack commits, and may have forgotten a promise. So it holds an election, as a candidate
//! that does not count, among the standbys that come to follow it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Leading;
use crate::Policy;
use crate::replication::error::{ErrorKind, Result};
use crate::replication::log::Phase;
use crate::replication::proto::configuration::NodeId;
use crate::replication::proto::election::{Decision, Election, outbid};
use crate::replication::proto::hard_state::HardState;
use crate::replication::proto::history::History;
use crate::replication::proto::holds::{Holds, Slot};
use crate::replication::proto::identity::Identity;
use crate::replication::roles::store_promise;

/// How long a copy listens for standbys, even if it knows of none. They try every second.
pub(super) const LISTEN_TIME: Duration = Duration::from_millis(1500);

pub(super) struct Campaign {
    policy: Option<Policy>,
    force: bool,
    /// Whether the other nodes have had their time to be heard. The copy may be older than some of
    /// them, and would then take itself to be enough.
    pub(super) is_due: bool,
    /// The latest word from each peer.
    answers: BTreeMap<NodeId, Identity>,
    bystanders: BTreeSet<String>,
    /// The election, once it has a proposal.
    proposed: Option<Election>,
}

impl Campaign {
    pub(super) fn new(policy: Option<Policy>, force: bool) -> Campaign {
        Campaign {
            policy,
            force,
            is_due: force,
            answers: BTreeMap::new(),
            bystanders: BTreeSet::new(),
            proposed: None,
        }
    }

    pub(super) fn force(&mut self, policy: Policy) {
        (self.policy, self.force, self.is_due, self.proposed) = (Some(policy), true, true, None);
    }

    pub(super) fn hear(&mut self, node: Identity) {
        // A node that has promised as much to another can only promise a later term.
        self.proposed.take_if(|election| {
            election
                .proposal()
                .is_some_and(|it| node.state.promised >= it.term && !node.state.has_promised(it))
        });
        if self.has_room() || self.answers.contains_key(&node.state.id) {
            self.answers.insert(node.state.id, node);
        }
    }

    pub(super) fn hear_bystander(&mut self, name: &str) {
        if self.has_room() {
            self.bystanders.insert(name.to_owned());
        }
    }

    fn has_room(&self) -> bool {
        self.answers.len() + self.bystanders.len() < crate::Quorum::MAX_STANDBYS
    }

    /// Returns the election with all that has been heard.
    fn election(&self, own: Identity) -> Election {
        let first = || Election::new(own.clone(), self.policy.clone(), self.force);
        let mut election = self.proposed.clone().unwrap_or_else(first);
        self.answers
            .values()
            .cloned()
            .chain([own])
            .for_each(|answer| election.handle_answer(answer));
        self.bystanders.iter().for_each(|name| election.handle_bystander(name));
        election
    }
}

impl Leading {
    /// Takes the election of a copy as far as the answers allow.
    pub(super) async fn campaign(&mut self) -> Result<()> {
        while let Some(copy) = &mut self.copy {
            let mut election = copy.election(self.log.identity());
            let proposal = election.proposal().cloned();
            match if proposal.is_some() { election.decide() } else { election.plan() } {
                Err(refusal) => {
                    let needs = election.explain(&refusal).to_string();
                    let is_repeat = matches!(&*self.leader.phase(), Phase::Electing { needs: old, .. } if *old == needs);
                    *self.leader.phase() = Phase::Electing { needs, proposal };
                    if let Some(reason) = self.leader.check_leading().err().filter(|_| !is_repeat) {
                        tracing::warn!(%reason, "waiting for the other nodes");
                    }
                    self.log.context.announce_change();
                    break;
                }
                Ok(Decision { source: Some(source), .. }) => {
                    let name =
                        election.answers().find(|it| it.state.id == source).map(Identity::name);
                    let cause = ErrorKind::Deposed.error(format_args!(
                        "this primary has given way, because its directory is a copy, and {} has \
                         records that it lacks; start it as a standby, and take over on any node",
                        name.unwrap_or_default()
                    ));
                    self.give_way(cause, false, Duration::ZERO).await;
                }
                Ok(_) if !copy.is_due => break,
                Ok(decision) if proposal.is_some() => self.win(decision, election.slots()).await?,
                Ok(_) => {
                    let plan = election.propose().map_err(|refusal| election.explain(&refusal))?;
                    store_promise(&self.log, plan.configuration.old).await?;
                    copy.proposed = Some(election);
                }
            }
        }
        Ok(())
    }

    async fn win(
        &mut self,
        Decision { configuration, overridden, .. }: Decision,
        slots: BTreeMap<String, Slot>,
    ) -> Result<()> {
        let (log, term) = (&self.log, configuration.term());
        let take_over = |holds: &mut Holds| {
            holds.take_over(slots, overridden.is_some());
            holds.keep_members(&configuration, log.wal.start());
        };
        log.update_holds(take_over).await?;
        let (history, policy) = (History::of(&log.wal), configuration.old.policy.clone());
        let lead = move |state: &mut HardState| {
            state.lead(&configuration, &history).then_some(()).ok_or_else(outbid)
        };
        log.update_state(lead).await?;
        log.with_files(move |log, _| Ok(log.wal.begin_term(term)?)).await?;
        tracing::info!(term, "this copy is the primary again");
        self.log.set_policy(&self.leader, policy);
        self.copy = None;
        self.log.begin();
        Ok(())
    }
}
