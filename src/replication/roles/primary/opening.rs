//! Opens a directory as a primary's, if that was its last role or it is being promoted.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;

use super::copy::{Campaign, LISTEN_TIME};
use super::{Leading, begin_at, watch};
use crate::replication::config::Url;
use crate::replication::error::{ErrorKind, Result};
use crate::replication::log::{Context, Leadership, Log, Phase};
use crate::replication::net::credentials::Upstream;
use crate::replication::net::hosts::{Dialer, Hosts};
use crate::replication::node::Core;
use crate::replication::proto::configuration::{Configuration, MemberSet};
use crate::replication::proto::hard_state::HardState;
use crate::replication::proto::history::{History, Reached};
use crate::replication::proto::wire::command::Internal;
use crate::replication::roles::Driver;
use crate::replication::store::{Stored, new_id};
use crate::wal::replica::{Follower, Summary};
use crate::wal::{self, Role, Wal};
use crate::{ConnectError, Lsn, Policy, Watermark};

/// What a primary is to be.
#[derive(Clone, Debug, Default)]
pub(crate) struct Opening {
    pub(crate) name: Option<String>,
    pub(crate) policy: Option<Policy>,
    pub(crate) initial_policy: Option<Policy>,
    /// Whether `policy` is put in force at once.
    pub(crate) force: bool,
    pub(crate) promote: bool,
    pub(crate) peers: Option<Url>,
    /// The one-time act that the node is started with. If the hard state has it as done, `force` and
    /// `promote` count for nothing. This is `None` for a node that is running already.
    pub(crate) act: Option<Option<String>>,
}

/// Fails unless a policy can list `name` as that of one node.
pub(crate) fn check_name(name: &str) -> Result<()> {
    match name {
        "" | "*" => {
            Err(ErrorKind::Invalid.error(format_args!("a primary cannot be called '{name}'")))
        }
        _ if name.len() > Policy::MAX_NAME_BYTES => {
            Err(ErrorKind::Invalid.error(ConnectError::NameTooLong))
        }
        _ => Ok(()),
    }
}

impl Driver {
    pub(in crate::replication::roles) async fn open_primary(
        &mut self,
        opening: Opening,
    ) -> Result<Leading> {
        opening.name.as_deref().map(check_name).transpose()?;
        let (node, peers) = (&self.node, opening.peers.clone().map(Upstream::new));
        if let Some(peers) = &peers {
            node.use_upstream(peers).await?;
        }
        let (context, own) = (Arc::clone(&node.context), opening.clone());
        let needed = context.applied.as_ref().map_or(Lsn::MAX, Watermark::get);
        let open = move || context.settings.open_or_trim(needed, || own.open_log(&context));
        let log = node.context.transport.run_blocking(open).await?;
        node.set_log(&log);
        let leader =
            log.leader.clone().ok_or_else(|| ErrorKind::Invalid.error("this is a standby"))?;
        log.make_room(None).await?;

        let state = log.state().clone();
        let force = opening.force && !opening.is_done(&state);
        let mut leading =
            Leading { log: Arc::clone(&log), leader, copy: None, watching: JoinSet::new() };
        if state.configuration.is_some() && !state.leads() {
            let mut copy = Campaign::new(opening.policy.clone(), force);
            copy.is_due |= node.address.is_none() && peers.is_none();
            leading.copy = Some(Box::new(copy));
            leading.campaign().await?;
            if matches!(*leading.leader.phase(), Phase::Electing { .. }) && node.address.is_none() {
                let error = "this directory is a copy, and may lack commits, and no other node \
                             can reach it to say";
                return Err(ErrorKind::Invalid
                    .error(error)
                    .advising("give it an address to listen on, or force a policy")
                    .about("force"));
            }
        } else if let Some(stored) = state.configuration.as_ref().map(Configuration::latest) {
            if let Some(policy) = opening.policy.as_ref().filter(|&it| *it != stored.policy) {
                let reason = format!("the stored policy was '{}'", stored.policy);
                tracing::warn!(
                    policy = policy.to_string(),
                    reason,
                    "the given policy replaces the stored one"
                );
            } else {
                leading.leader.warn_if_alone(&stored.policy);
            }
            log.reconfigure(&leading.leader, opening.policy.clone(), force).await?;
            if let Some(reason) = log.why_pending() {
                tracing::info!(%reason, "a change is pending");
            }
        }
        if let Some(act) = opening.act {
            log.store_done(act).await?;
        }
        leading.begin_when_sure(node, peers);
        Ok(leading)
    }
}

impl Leading {
    /// Lets the primary begin, once it has asked its `peers` and a copy has listened for its standbys.
    fn begin_when_sure(&mut self, node: &Arc<Core>, peers: Option<Arc<Upstream>>) {
        let (node, log) = (Arc::clone(node), Arc::clone(&self.log));
        let earliest =
            Instant::now() + if self.copy.is_some() { LISTEN_TIME } else { Duration::ZERO };
        if let Some(upstream) = peers {
            let dialer =
                Dialer::new(&node.context.transport, upstream, self.leader.name.as_deref());
            self.watching.spawn(async move {
                watch(node, log, Hosts::resolve(&dialer).await, Internal::IdentifyNode, earliest)
                    .await;
            });
        } else if self.copy.is_some() {
            self.watching.spawn(async move { begin_at(&node, earliest).await });
        } else {
            log.begin();
        }
    }
}

impl Opening {
    fn is_done(&self, state: &HardState) -> bool {
        state.done.is_some() && self.act.as_ref() == Some(&state.done)
    }

    fn first_policy(&self) -> Option<&Policy> {
        self.policy.as_ref().or(self.initial_policy.as_ref())
    }

    /// This blocks.
    fn open_log(&self, context: &Arc<Context>) -> Result<Arc<Log>> {
        let (dir, listens) = (&context.settings.dir, context.settings.listen.is_some());
        let mut options = context.settings.log.clone().promote(false);
        let state = Summary::load(dir)?
            .map(|log| self.prepare(context, &log).map(|state| (log, state)))
            .transpose()?;
        if state.is_none() && self.promote {
            return Err(wal::Error::NotFound { dir: dir.path() }.into());
        }
        if listens
            && self.first_policy().is_none()
            && state.iter().all(|(_, it)| it.configuration.is_none())
        {
            return Err(lacks_policy("listening for the first time"));
        }
        // A take-over or a promotion is stored first, and a crash may have come before the log followed.
        if let Some((_, state)) =
            state.filter(|(log, state)| state.leads() && state.promised > log.term)
        {
            options = options.promote_to_term(state.promised);
        }
        Log::open(context, options.open_in(dir)?, |wal, stored| self.settle(wal, stored).map(Some))
    }

    /// Checks that the directory may open as a primary's, promotes it if that is asked for, and
    /// returns its state.
    fn prepare(&self, context: &Context, log: &Summary) -> Result<HardState> {
        let dir = &context.settings.dir;
        let state = Stored::load(dir, log)?.state;
        let is_primary = state.was_primary(log.role, log.term)
            && (state.leads() || state.configuration.is_none());
        if !self.promote || is_primary || self.is_done(&state) {
            return self.check_role(&state, log).map(|()| state);
        }
        let policy = self.first_policy().ok_or_else(|| lacks_policy("a promotion"))?;
        let follower = Follower::open(dir, &context.settings.log)?;
        let wal = follower.wal();
        let mut stored = Stored::load(dir, &wal.summary())?;
        stored.reconcile(dir, Role::Standby, &History::of(wal))?;
        stored.state.name.clone_from(&self.name);
        stored.state.promised += 1;
        promote(wal, &mut stored, policy.clone())?;
        stored.store(dir, wal)?;
        wal.close_blocking()?;
        let advice = "this node is now a cluster of its own, and commits that only other nodes hold \
                      are not part of it; to stay in the cluster, take over instead";
        tracing::warn!(lsn = %wal.end(), advice, "promoting without asking the other nodes");
        Ok(stored.state)
    }

    fn check_role(&self, state: &HardState, log: &Summary) -> Result<()> {
        let dir = match log.role {
            _ if state.was_primary(log.role, log.term) => return self.check_may_be_called(state),
            Role::Standby => "this directory belongs to a standby".to_owned(),
            Role::Primary => format!(
                "this node led term {}, and has since given way to term {}",
                log.term, state.promised
            ),
        };
        Err(ErrorKind::Deposed.error(format_args!(
            "{dir}; start it as a standby, or take over if there is no primary"
        )))
    }

    /// Fails if the primary with `state` would vote under a name that another node may have.
    fn check_may_be_called(&self, state: &HardState) -> Result<()> {
        let Some(name) = &self.name else { return Ok(()) };
        let is_member =
            state.sets().any(|set| set.members.contains_key(&name.to_ascii_lowercase()));
        let problem = match &state.name {
            Some(stored) if !state.is_called(name) => format!("this primary is called {stored}"),
            None if is_member => "one of its standbys has that name".to_owned(),
            _ => return Ok(()),
        };
        Err(ErrorKind::Invalid
            .error(format_args!("this directory cannot lead as {name}: {problem}")))
    }

    /// Makes the side files those of the primary that has opened `wal`.
    fn settle(&self, wal: &Wal, stored: &mut Stored) -> Result<Leadership> {
        // The directory was not locked when it was first checked.
        self.check_role(&stored.state, &wal.summary())?;
        stored.state.name = self.name.clone().or(stored.state.name.take());
        match &stored.state.configuration {
            // The state has been removed. Any standby's configuration is newer than this one, and the
            // node must win a term as a copy does.
            None if stored.is_copy && stored.state_on_disk.is_none() => {
                let policy = self
                    .first_policy()
                    .ok_or_else(|| lacks_policy("a primary that has lost its state"))?;
                let state = &mut stored.state;
                let set = MemberSet::alone(
                    state.promised,
                    new_id(wal.dir())?,
                    state.name.as_deref(),
                    policy.clone(),
                );
                state.configure(&Configuration {
                    generation: 0,
                    ..Configuration::first(set, Reached::default())
                });
            }
            None => {
                if let Some(policy) = self.first_policy() {
                    found(wal, &mut stored.state, policy.clone());
                }
            }
            // The log was promoted by itself, with `wal::Options::promote`.
            Some(old) if old.term() < wal.summary().term => {
                let policy = self.first_policy().unwrap_or(&old.latest().policy).clone();
                promote(wal, stored, policy)?;
            }
            Some(_) => {}
        }
        let Stored { state, progress, .. } = stored;
        progress.holds.lead(state.id, wal.end());
        progress.holds.keep_members(&state.own_configuration(), wal.start());
        Leadership::new(wal, state)
    }
}

/// Gives the primary with `state` its first configuration, in the term that it has promised.
fn found(wal: &Wal, state: &mut HardState, policy: Policy) {
    let set = MemberSet::alone(state.promised, state.id, state.name.as_deref(), policy);
    state.configure(&Configuration::first(set, History::of(wal).reached()));
}

/// Makes the node the primary of a new cluster, which the nodes of its old one ignore.
fn promote(wal: &Wal, Stored { state, progress, .. }: &mut Stored, policy: Policy) -> Result<()> {
    state.cluster.promotion = wal.dir().random()?.max(1);
    state.renew(new_id(wal.dir())?, wal.start());
    found(wal, state, policy);
    progress.holds.lose_slots();
    Ok(())
}

fn lacks_policy(what: &str) -> crate::replication::Error {
    let advice = "name the standbys that commits wait for, or give the empty policy";
    ErrorKind::Invalid.error(format_args!("{what} needs a policy: {advice}")).about("policy")
}
