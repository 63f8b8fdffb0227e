//! The line that a node is started with. It stays as it is until the operator has a reason to change it.

use std::sync::Arc;

use super::network::Name;
use crate::replication::config::Settings;
use crate::replication::net::transport::Transport;
use crate::replication::{Applier, ApplyFrom, Error, Node, NodeBuilder, TakeOver, Url};
use crate::{Lsn, Policy};

#[derive(Clone, Debug)]
pub(super) enum Line {
    Primary(PrimaryLine),
    Standby(StandbyLine),
}

#[derive(Clone, Debug, Default)]
pub(super) struct PrimaryLine {
    pub(super) is_nameless: bool,
    pub(super) policy: Option<Policy>,
    /// Whether the policy is only for a log that has none.
    pub(super) is_initial: bool,
    /// Whether it knows its peers, and follows them once it is deposed.
    pub(super) then_follows: bool,
    pub(super) takes_over: bool,
    pub(super) promotes: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct StandbyLine {
    /// The one host that it follows, if it does not list them all.
    pub(super) upstream: Option<Name>,
    /// Whether its disk has been rolled back since it was last opened.
    pub(super) is_restored: bool,
}

/// What a node is given whichever line it has.
pub(super) struct Setup {
    pub(super) name: Name,
    pub(super) hosts: Url,
    pub(super) settings: Settings,
    pub(super) transport: Arc<dyn Transport>,
    /// How far its user's code has applied the log, if it has such code.
    pub(super) applied: Option<Lsn>,
}

pub(super) fn url(hosts: &[Name]) -> Url {
    format!("postgres://{}", hosts.join(",")).parse().unwrap()
}

impl Line {
    /// Returns the line of a standby that lists every host.
    pub(super) fn standby() -> Line {
        Line::Standby(StandbyLine::default())
    }

    pub(super) fn standby_of(upstream: Name) -> Line {
        Line::Standby(StandbyLine { upstream: Some(upstream), is_restored: false })
    }

    pub(super) fn upstream(&self) -> Option<Name> {
        if let Line::Standby(line) = self { line.upstream } else { None }
    }

    pub(super) fn takes_over(&self) -> bool {
        matches!(self, Line::Primary(line) if line.takes_over)
    }

    /// Returns `true` if the node goes on as a standby once it is deposed.
    pub(super) fn then_follows(&self) -> bool {
        !matches!(self, Line::Primary(line) if !line.then_follows)
    }

    pub(super) async fn open(&self, setup: Setup) -> Result<(Node, Option<Applier>), Error> {
        let mut builder = Node::builder("");
        (builder.settings, builder.transport) = (setup.settings, setup.transport);
        let line = match self {
            Line::Primary(line) => {
                return Ok((line.configure(builder, setup.name, setup.hosts).open().await?, None));
            }
            Line::Standby(line) => line,
        };
        let upstream = line.upstream.map_or(setup.hosts, |host| url(&[host]));
        builder =
            builder.name(setup.name).peers(upstream).start_as_standby().restored(line.is_restored);
        let from = match setup.applied {
            None => return Ok((builder.open().await?, None)),
            Some(Lsn::ZERO) => ApplyFrom::Oldest,
            Some(lsn) => ApplyFrom::After(lsn),
        };
        let (node, applier) = builder.open_applying_from(from).await?;
        Ok((node, Some(applier)))
    }
}

impl PrimaryLine {
    fn configure(&self, builder: NodeBuilder, name: Name, hosts: Url) -> NodeBuilder {
        let mut builder = builder.founder(true).promote(self.promotes);
        if !self.is_nameless {
            builder = builder.name(name);
        }
        if self.then_follows {
            builder = builder.peers(hosts.clone());
        }
        if self.takes_over {
            builder = builder.start_by_take_over(TakeOver::new(hosts));
        }
        match self.policy.clone() {
            Some(policy) if self.is_initial => builder.initial_policy(policy),
            Some(policy) => builder.policy(policy),
            None => builder,
        }
    }
}
