//! Opens a log as a primary's, with the policy and the standing that go with that.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::{Primary, Running};
use crate::replication::config::Url;
use crate::replication::error::{ErrorKind, Result};
use crate::replication::net::client::{Dialer, later_term};
use crate::replication::net::credentials::Upstream;
use crate::replication::node::side_files::{self, Released};
use crate::replication::node::{Node, Role};
use crate::replication::proto::standing::{Change, Policies, Standing};
use crate::replication::resources::Resources;
use crate::replication::status::PolicyInForce;
use crate::wal::replica::{Follower, Summary};
use crate::wal::{self, Wal};
use crate::{ConnectError, Lsn, Policy, Quorum};

/// What a primary is to be.
#[derive(Clone, Debug, Default)]
pub(in crate::replication) struct Opening {
    pub(in crate::replication) name: Option<String>,
    pub(in crate::replication) policy: Option<Policy>,
    pub(in crate::replication) initial_policy: Option<Policy>,
    pub(in crate::replication) promote: bool,
    /// The term that a take-over has won, and has stored the standing and the policy for.
    pub(in crate::replication) term: Option<u64>,
    pub(in crate::replication) peers: Option<Url>,
}

/// Fails unless a policy can list `name` as that of one node.
pub(in crate::replication) fn check_name(name: &str) -> Result<()> {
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

impl Opening {
    pub(in crate::replication) async fn start(mut self, resources: Resources) -> Result<Primary> {
        self.name.as_deref().map(check_name).transpose()?;
        let (transport, peers) = (&resources.transport, self.peers.take().map(Upstream::new));
        if let Some(peers) = &peers {
            peers.check(transport).await?;
        }
        let (own, role) = (resources.clone(), wal::Role::Primary);
        let open =
            move || own.settings.open_or_trim(role, self.needed(&own), || self.open_node(&own));
        let (node, quorum) = transport.run_blocking(open).await?;
        node.make_room(false).await?;
        node.warn_if_alone(&quorum.policy());

        let mut tasks = JoinSet::new();
        tasks.spawn(Arc::clone(&node).run_background());
        tasks.spawn(Arc::clone(&node).hand_over());
        let name = node.own_vote();
        if let Some(name) = &name {
            let vote =
                quorum.connect_by_name_only(name).map_err(|it| ErrorKind::Invalid.error(it))?;
            tasks.spawn(Arc::clone(&node).vote_for_itself(vote));
        }
        if let Some(upstream) = peers.clone() {
            let name = name.unwrap_or_else(|| "commitwait".to_owned());
            let dialer = Dialer { transport: Arc::clone(transport), upstream, name };
            tasks.spawn(watch_peers(Arc::clone(&node), dialer));
        }
        resources.readable.set(Some(Arc::clone(&node)));
        resources.serve(resources.readable.current.clone(), &mut tasks);
        Ok(Primary(Arc::new(Running {
            node,
            quorum,
            address: resources.server.as_ref().map(|server| server.address),
            credentials: resources.credentials(peers),
            resources: Some(resources).into(),
            tasks: tasks.into(),
        })))
    }

    /// The position from which the given policy will need the log, even before it is stored.
    fn needed(&self, resources: &Resources) -> Lsn {
        let dir = &resources.settings.dir;
        let is_first = || matches!(side_files::load_policy(dir), Ok(None));
        let initial = self.initial_policy.as_ref().filter(|_| self.promote || is_first());
        let needed = match self.policy.as_ref().or(initial) {
            Some(policy) if !policy.is_none() && self.promote => Lsn::ZERO,
            Some(policy) if !policy.is_none() => Released::load(dir).unwrap_or_default().flushed,
            _ => Lsn::MAX,
        };
        resources.applying.as_ref().map_or(needed, |applying| needed.min(applying.mark.get()))
    }

    fn open_node(&self, resources: &Resources) -> Result<(Arc<Node>, Quorum)> {
        let Resources { settings, transport, .. } = resources;
        let (dir, before) = (&settings.dir, Summary::load(&settings.dir)?);
        let mut log = settings.log.clone().promote(self.promote);
        if let Some(term) = self.prepare(resources, before.as_ref())? {
            log = log.promote_to_term(term);
        }
        let wal = log.open_in(dir)?;
        let policy = self.settle_policy(&wal)?;
        let awaited = self.settle_standing(&wal, policy, before.is_none())?;

        // Nothing is released yet: the local log says nothing of what the standbys hold.
        let (quorum, term) = (Quorum::new(awaited), wal.summary().term);
        let first = wal.epochs().into_iter().find(|epoch| epoch.term == term);
        let role = Role::Primary {
            quorum: quorum.clone(),
            sends_early: settings.sends_early,
            term,
            term_start: first.map_or(Lsn::ZERO, |epoch| epoch.start),
            applied: resources.applying.as_ref().map(|applying| applying.mark.clone()),
        };
        Ok((Node::new(wal, settings.limits, Arc::clone(transport), role)?, quorum))
    }

    /// Checks that the log may be opened, and returns the term to promote it to, if any.
    fn prepare(&self, resources: &Resources, log: Option<&Summary>) -> Result<Option<u64>> {
        let (dir, options) = (&resources.settings.dir, &resources.settings.log);
        let lacks_policy = |what: &str| {
            let advice = "name the standbys that commits wait for, or give the empty policy";
            Err(ErrorKind::Invalid.error(format_args!("{what} needs a policy: {advice}")))
        };
        let is_standby = log.is_some_and(|log| log.role == wal::Role::Standby);
        let standing = log.map(|log| side_files::load_standing(dir, log.id)).transpose()?;
        let standing = standing.flatten().unwrap_or_default();
        if !is_standby {
            self.name.iter().try_for_each(|name| check_may_be_called(&standing, name))?;
        }
        let promised = standing.promised;
        let term = log.map_or(0, |log| log.term);
        match (self.term, self.policy.as_ref().or(self.initial_policy.as_ref())) {
            (Some(won), _) => check_promise(promised, won).map(|()| Some(won)),
            (None, None) if self.promote && is_standby => lacks_policy("a promotion"),
            // The policy is stored first, so that a crash cannot leave a primary that commits without it.
            (None, Some(policy)) if self.promote && is_standby => {
                let standby = Follower::open(dir, options)?;
                let wal = standby.wal();
                Released::default().trimmed_to(wal.start()).store(wal)?;
                side_files::store_policy(wal, policy)?;
                wal.close_blocking()?;
                let advice = "commits that only other nodes hold are lost, and the old primary may \
                              still commit; a take-over checks both";
                tracing::warn!(lsn = %wal.end(), advice, "promoting without asking the other nodes");
                Ok(Some(promised.max(term) + 1))
            }
            _ if is_standby => Ok(None),
            (None, None)
                if resources.server.is_some() && side_files::load_policy(dir)?.is_none() =>
            {
                lacks_policy("listening for the first time")
            }
            _ => check_promise(promised, term).map(|()| None),
        }
    }

    /// Makes the standing that of this primary under `policy`, and returns what commits wait for.
    fn settle_standing(&self, wal: &Wal, policy: Policy, is_new: bool) -> Result<Policy> {
        let (summary, stored) = (wal.summary(), side_files::load_standing(wal.dir(), wal.id())?);
        let (mut standing, term) =
            (side_files::current_standing(stored.clone(), &summary), summary.term);
        check_promise(standing.promised, term)?;
        if standing.led == term && standing.policies.term() == term {
            standing.name = self.name.clone().or(standing.name);
            let is_asked = |it: &PolicyInForce| it.policy == policy && it.primary == standing.name;
            if !standing.policies.asked().is_some_and(is_asked) {
                standing.policies.change(standing.name.clone(), policy, Change::AtOnce);
            }
        } else {
            let earlier = [&standing.policies.in_force[..], &standing.promises].concat();
            let own = PolicyInForce { term, primary: self.name.clone(), policy };
            standing.lead(&Policies::opening(earlier, own));
            standing.admitted = is_new.then(Default::default);
        }
        if stored.as_ref() != Some(&standing) {
            side_files::store_standing(wal, &standing)?;
        }
        standing
            .policies
            .joint()
            .map_err(|error| ErrorKind::Log.error("standing.meta is wrong").caused_by(error))
    }

    /// Returns the policy that is to be in force, and stores it if it is new.
    fn settle_policy(&self, wal: &Wal) -> Result<Policy> {
        let dir = wal.dir();
        // A stored policy that cannot be read is mended by giving one.
        let stored = side_files::load_policy(dir)
            .or_else(|e| self.policy.as_ref().map(|_| None).ok_or(e))?;
        let chosen = self.policy.as_ref().or(stored.as_ref()).or(self.initial_policy.as_ref());
        let policy = chosen.cloned().unwrap_or_else(Policy::none);

        let known = Released::load(dir)?;
        // The log may have lost its tail, and new records will take those positions.
        let (flushed, unreplicated) =
            (known.flushed.min(wal.end()), known.unreplicated.min(wal.end()));
        let mut released = Released { flushed, unreplicated };
        if !policy.is_none() {
            released = released.trimmed_to(wal.start());
        }
        if released != known {
            released.store(wal)?;
        }

        if chosen != stored.as_ref() {
            side_files::store_policy(wal, &policy)?;
            if let Some(stored) = stored {
                let reason = format!("the stored policy was '{stored}'");
                tracing::warn!(
                    policy = policy.to_string(),
                    reason,
                    "the given policy replaces the stored one"
                );
            }
        }
        Ok(policy)
    }
}

/// Fails if the primary with `standing` would vote under a name that another node may have.
fn check_may_be_called(standing: &Standing, name: &str) -> Result<()> {
    let is_admitted = standing.admitted.iter().flatten().any(|it| it.eq_ignore_ascii_case(name));
    let problem = match &standing.name {
        Some(stored) if !standing.is_called(name) => format!("this primary is called {stored}"),
        None if is_admitted => "one of its standbys has that name".to_owned(),
        _ => return Ok(()),
    };
    Err(ErrorKind::Invalid.error(format_args!("this directory cannot lead as {name}: {problem}")))
}

/// Fails if a node that has `promised` that term must not lead `term`.
fn check_promise(promised: u64, term: u64) -> Result<()> {
    if promised <= term {
        return Ok(());
    }
    Err(ErrorKind::Deposed.error(format_args!(
        "this node led term {term}, and has since given way to term {promised}; start it as a \
         standby, or take over again if that term never opened"
    )))
}

/// Deposes the primary once one of its peers leads a later term.
async fn watch_peers(node: Arc<Node>, peers: Dialer) {
    let log = node.wal.summary();
    let later = later_term(&peers, log.id, log.term).await;
    // A failure stops the log, which reports it.
    let _ = node.learn_term(log.id, later).await;
}
