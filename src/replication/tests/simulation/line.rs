//! The line that a node is started with. It stays as it is until the operator has a reason to change it.

use std::sync::Arc;

use super::network::Name;
use crate::replication::config::Settings;
use crate::replication::net::transport::Transport;
use crate::replication::{Applier, Error, Primary, Resumed, Standby, TakeOver, Url};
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

    pub(super) async fn open(&self, setup: Setup) -> Result<(Resumed, Option<Applier>), Error> {
        match self {
            Line::Primary(line) => Ok((line.open(setup).await?, None)),
            Line::Standby(line) => {
                let (standby, applier) = line.open(setup).await?;
                Ok((Resumed::Standby(standby), applier))
            }
        }
    }
}

impl PrimaryLine {
    async fn open(&self, setup: Setup) -> Result<Resumed, Error> {
        let mut builder = Primary::builder("").promote(self.promotes);
        (builder.settings, builder.transport) = (setup.settings, setup.transport);
        if !self.is_nameless {
            builder = builder.name(setup.name);
        }
        if self.then_follows {
            builder = builder.peers(setup.hosts.clone());
        }
        builder = match self.policy.clone() {
            Some(policy) if self.is_initial => builder.initial_policy(policy),
            Some(policy) => builder.policy(policy),
            None => builder,
        };
        builder.resume(self.takes_over.then(|| TakeOver::new(setup.hosts)).as_ref()).await
    }
}

impl StandbyLine {
    async fn open(&self, setup: Setup) -> Result<(Standby, Option<Applier>), Error> {
        let upstream = self.upstream.map_or(setup.hosts, |host| url(&[host]));
        let mut builder = Standby::builder("", upstream, setup.name).restored(self.is_restored);
        (builder.settings, builder.transport) = (setup.settings, setup.transport);
        let Some(from) = setup.applied else { return Ok((builder.open().await?, None)) };
        let (standby, applier) = builder.open_applying(from).await?;
        Ok((standby, Some(applier)))
    }
}
