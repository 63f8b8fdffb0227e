//! A machine has a name, a directory, and a process that runs on that.

use std::collections::BTreeMap;

use super::barrier::Barriers;
use super::copy::Campaign;
use super::directory::Directory;
use super::shared::Shared;
use super::step::Host;
use crate::Lsn;
use crate::replication::proto::configuration::{Connected, Member, NodeId};
use crate::replication::proto::election::Election;
use crate::replication::proto::identity::{Activity, Identity};
use crate::replication::proto::progress::{Acknowledged, Began};

#[derive(Clone, Debug, Hash)]
pub(super) struct Machine {
    pub(super) name: &'static str,
    pub(super) directory: Option<Shared<Directory>>,
    pub(super) process: Process,
    /// Stands for a random number. Each machine counts in a range of its own, so that the order of
    /// steps on different machines makes no difference.
    pub(super) last_id: u64,
}

/// A primary that gives way is a standby at once, since the two answer a candidate alike.
#[derive(Clone, Debug, Hash)]
pub(super) enum Process {
    Standby,
    /// A standby that has proposed, and the set of hosts that have yet to promise.
    Candidate(Shared<Election>, u8),
    /// A primary that is asking its hosts.
    Asking,
    /// A copy of a primary, which must win a term.
    Electing(Shared<Campaign>),
    Leading(Leader),
}

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Leader {
    /// The newest stream of each name.
    pub(super) streams: BTreeMap<&'static str, Stream>,
    pub(super) acknowledged: Acknowledged,
    /// For each name, the records that its standbys had really stored, with a bit for each.
    pub(super) stored: BTreeMap<&'static str, u64>,
    pub(super) barriers: Barriers,
}

#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Stream {
    pub(super) host: Host,
    pub(super) id: NodeId,
    pub(super) began: Began,
    pub(super) stored_from: Lsn,
    /// Whether the standby's end is open. The primary does not know.
    pub(super) is_open: bool,
    /// The latest reply that has arrived.
    pub(super) heard: Reply,
    /// The latest reply that was sent, if the stream is stalled.
    pub(super) held_up: Option<Reply>,
    /// The highest position that has been counted.
    pub(super) vote: Lsn,
    /// The latest round of read barriers that has been counted.
    pub(super) confirmed: u8,
}

#[derive(Clone, Copy, Debug, Default, Hash)]
pub(super) struct Reply {
    pub(super) flush: Lsn,
    pub(super) generation: u64,
    pub(super) round: u8,
}

impl Leader {
    pub(super) fn connected(&self) -> Vec<Connected> {
        let connected = |(&name, stream): (&&str, &Stream)| Connected {
            name: name.to_owned(),
            member: Some(Member { id: stream.id, counts: true }),
            generation: stream.heard.generation,
        };
        self.streams.iter().map(connected).collect()
    }
}

impl Machine {
    pub(super) fn new(host: Host, name: &'static str) -> Machine {
        let last_id = 1000 * (host as u64 + 1);
        Machine { name, directory: None, process: Process::Standby, last_id }
    }

    /// The id that the first directory on `host` takes.
    pub(super) fn first_id(host: Host) -> NodeId {
        NodeId(Machine::new(host, "").new_id())
    }

    pub(super) fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn dir(&self) -> Option<&Directory> {
        self.directory.as_deref()
    }

    pub(super) fn dir_mut(&mut self) -> Option<&mut Directory> {
        self.directory.as_deref_mut()
    }

    pub(super) fn leader(&self) -> Option<&Leader> {
        if let Process::Leading(leader) = &self.process { Some(leader) } else { None }
    }

    pub(super) fn leader_mut(&mut self) -> Option<&mut Leader> {
        if let Process::Leading(leader) = &mut self.process { Some(leader) } else { None }
    }

    pub(super) fn is_primary(&self) -> bool {
        !matches!(self.process, Process::Standby | Process::Candidate(..))
    }

    pub(super) fn identity(&self) -> Option<Identity> {
        let Directory { state, history, released, .. } = self.dir()?;
        let activity = match self.process {
            Process::Standby | Process::Candidate(..) => Activity::Following,
            Process::Asking | Process::Electing(_) => Activity::Starting,
            Process::Leading(_) => Activity::Leading,
        };
        let (state, history) = (state.clone(), history.clone());
        Some(Identity {
            activity,
            listens: true,
            state,
            history,
            released: *released,
            slots: Default::default(),
            advertised: None,
            is_in_contact: false,
            denies_asker: false,
        })
    }

    pub(super) fn renew(&mut self) -> Option<()> {
        let (id, dir) = (NodeId(self.new_id()), self.dir_mut()?);
        dir.state.renew(id, dir.history.start);
        Some(())
    }

    /// Opens the directory as a standby's.
    pub(super) fn stand_by(&mut self) {
        self.process = Process::Standby;
        let name = self.name;
        if let Some(dir) = self.directory.as_mut().filter(|it| it.state.name.is_none()) {
            dir.state.name = Some(name.to_owned());
        }
    }
}
