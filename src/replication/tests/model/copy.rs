//! The election that a copy of a primary holds, as `roles/primary/copy.rs` holds it.

use std::collections::{BTreeMap, BTreeSet};

use super::directory::Directory;
use super::machine::Process;
use super::shared::Shared;
use super::step::Host;
use super::world::{World, require};
use crate::replication::proto::configuration::{Configuration, NodeId};
use crate::replication::proto::election::Election;
use crate::replication::proto::identity::Identity;
use crate::wal::EpochKind;

/// Two copies could outbid each other for ever, so none proposes a later term than this.
const TERM_MAX: u64 = 12;

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Campaign {
    /// Whether the other nodes have had their time to be heard.
    is_due: bool,
    /// The latest word from each peer.
    answers: BTreeMap<NodeId, Shared<Identity>>,
    bystanders: BTreeSet<&'static str>,
    /// The election, once it has a proposal.
    proposed: Option<Shared<Election>>,
}

impl Campaign {
    fn hear(&mut self, node: Identity) {
        self.proposed.take_if(|election| {
            let proposal = election.proposal();
            proposal
                .is_some_and(|it| node.state.promised >= it.term && !node.state.has_promised(it))
        });
        self.answers.insert(node.state.id, Shared::new(node));
    }

    fn election(&self, own: Identity) -> Election {
        let first = || Election::new(own.clone(), None, false);
        let mut election = self.proposed.as_deref().cloned().unwrap_or_else(first);
        for answer in self.answers.values() {
            election.handle_answer(Identity::clone(answer));
        }
        election.handle_answer(own);
        self.bystanders.iter().for_each(|name| election.handle_bystander(name));
        election
    }
}

impl World<'_> {
    fn campaign_of(&mut self, host: Host) -> Option<&mut Campaign> {
        if let Process::Electing(it) = &mut self.machines[host].process { Some(it) } else { None }
    }

    pub(super) fn stop_listening(&mut self, host: Host) -> Option<()> {
        require(!std::mem::replace(&mut self.campaign_of(host)?.is_due, true))?;
        self.campaign(host)
    }

    /// Has the copy `host` take the answer of a host that it has asked, if that knows more.
    pub(super) fn hear_host(&mut self, host: Host, node: Identity) -> Option<()> {
        require(node.knows_more_than(&self.machines[host].identity()?))?;
        self.campaign_of(host)?.hear(node);
        self.campaign(host)
    }

    /// Has `host` ask to follow the copy `server`, and promise its proposal if it has a new one.
    pub(super) fn introduce(&mut self, host: Host, server: Host) -> Option<()> {
        self.hang_up(host);
        let Some(node) = self.machines[host].identity() else {
            let name = self.machines[host].name;
            self.campaign_of(server)?.bystanders.insert(name);
            return self.campaign(server);
        };
        if self.gives_way(server, &node)? {
            return Some(());
        }
        let promised = node.state.promised;
        self.campaign_of(server)?.hear(node);
        self.campaign(server)?;
        let proposal =
            self.campaign_of(server).and_then(|it| it.proposed.as_ref()?.proposal().cloned());
        if let Some(proposal) = proposal.filter(|it| it.term > promised) {
            self.promise(host, &proposal)?;
        }
        Some(())
    }

    /// Takes the election as far as the answers allow.
    pub(super) fn campaign(&mut self, host: Host) -> Option<()> {
        loop {
            let own = self.machines[host].identity()?;
            let mut election = self.campaign_of(host)?.election(own);
            let has_proposed = election.proposal().is_some();
            let Ok(decision) = (if has_proposed { election.decide() } else { election.propose() })
            else {
                return Some(());
            };
            if decision.source.is_some() {
                self.machines[host].stand_by();
                return Some(());
            }
            if !self.campaign_of(host)?.is_due {
                return Some(());
            }
            if has_proposed {
                return self.win_as_copy(host, &decision.configuration);
            }
            let proposal = &decision.configuration.old;
            require(
                proposal.term <= TERM_MAX && self.machines[host].dir_mut()?.state.promise(proposal),
            )?;
            self.campaign_of(host)?.proposed = Some(Shared::new(election));
        }
    }

    fn win_as_copy(&mut self, host: Host, configuration: &Configuration) -> Option<()> {
        let machine = &mut *self.machines[host];
        let (epoch, dir) = (machine.new_id(), machine.dir_mut()?);
        let Directory { state, history, .. } = dir;
        require(state.lead(configuration, history))?;
        dir.begin_epoch(epoch, EpochKind::Restart, configuration.term());
        self.keep_members(host);
        self.begin(host)
    }
}
