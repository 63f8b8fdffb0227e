//! The connections to a log. Its status shows them, and its trims keep what they need.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::Log;
use crate::replication::proto::configuration::{Connected, Member};
use crate::replication::proto::progress::{Acknowledged, Began};
use crate::replication::proto::walsender::Progress;
use crate::replication::status::StreamKind;
use crate::sync::lock;
use crate::{Lsn, Mode};

#[derive(Default)]
pub(crate) struct Peers {
    /// The connections, in the order in which they logged in.
    list: Mutex<Vec<Weak<Peer>>>,
    /// ORDERING: Relaxed, since this counter only hands out ids.
    next_id: AtomicU64,
    /// What the physical streams that have ended had acknowledged.
    ended: Mutex<Acknowledged>,
}

/// One connection. It is listed until it is dropped.
pub(crate) struct Peer {
    /// A number that no other connection to this log has had.
    pub(crate) id: u64,
    pub(crate) name: String,
    state: Mutex<PeerState>,
}

#[derive(Default)]
pub(crate) struct PeerState {
    /// The position from which the peer may yet ask for the log.
    pub(crate) needs: Option<Lsn>,
    pub(crate) stream: Option<StreamState>,
}

#[derive(Clone)]
pub(crate) struct StreamState {
    pub(crate) kind: StreamKind,
    pub(crate) slot: Option<String>,
    /// This is `None` unless the peer is one of our standbys.
    pub(crate) member: Option<Member>,
    /// See [`Voter::first`](crate::replication::proto::vote::Voter::first).
    pub(crate) first: Lsn,
    pub(crate) began: Began,
    /// Whether a newer physical stream has the same name.
    pub(crate) is_superseded: bool,
    pub(crate) progress: Progress,
}

impl Peer {
    pub(crate) fn state(&self) -> MutexGuard<'_, PeerState> {
        lock(&self.state)
    }

    /// Shows how far the peer's stream has got. Returns `true` if more than its positions changed.
    pub(crate) fn set_progress(&self, progress: Progress) -> bool {
        let mut state = self.state();
        state.needs = Some(progress.stored);
        let flags = |it: Progress| (it.is_catching_up, it.ack.flush == Lsn::ZERO, it.generation);
        let before =
            state.stream.as_mut().map(|stream| std::mem::replace(&mut stream.progress, progress));
        before.is_some_and(|before| flags(before) != flags(progress))
    }

    fn physical_stream(&self) -> Option<StreamState> {
        self.state().stream.clone().filter(|stream| stream.kind == StreamKind::Physical)
    }

    fn add_acknowledged(&self, to: &mut Acknowledged) {
        if let Some(stream) = self.physical_stream() {
            to.add(&self.name, stream.began, stream.progress.ack);
        }
    }

    fn has_same_name(&self, other: &Peer) -> bool {
        self.name.eq_ignore_ascii_case(&other.name)
    }
}

impl Peers {
    pub(crate) fn add(&self, name: String) -> Arc<Peer> {
        let id = self.next_id.fetch_add(1, Relaxed);
        let peer = Arc::new(Peer { id, name, state: Mutex::default() });
        let mut peers = lock(&self.list);
        peers.retain(|peer| peer.strong_count() > 0);
        peers.push(Arc::downgrade(&peer));
        peer
    }

    pub(super) fn all(&self) -> Vec<Arc<Peer>> {
        lock(&self.list).iter().filter_map(Weak::upgrade).collect()
    }

    /// Returns `true` if a connection that logged in after `peer` has a physical stream under the
    /// same name.
    pub(crate) fn has_newer_stream(&self, peer: &Peer) -> bool {
        let is_newer = |other: &Arc<Peer>| other.id > peer.id && other.has_same_name(peer);
        self.all().iter().any(|other| is_newer(other) && other.physical_stream().is_some())
    }

    /// Takes the stream of `peer` off the list, and remembers how much it had acknowledged.
    pub(crate) fn end_stream(&self, peer: &Peer) {
        // The lock is held throughout, so that `holders` finds the stream in one place or the other.
        let mut ended = lock(&self.ended);
        peer.add_acknowledged(&mut ended);
        *peer.state() = PeerState::default();
    }

    /// The lowest position that a connection may yet ask for.
    pub(super) fn lowest(&self) -> Lsn {
        self.all().iter().filter_map(|peer| peer.state().needs).min().unwrap_or(Lsn::MAX)
    }

    /// Returns the names, in lower case, under which the commit at `lsn` was acknowledged in `mode`.
    pub(super) fn holders(&self, lsn: Lsn, mode: Mode) -> Vec<String> {
        let ended = lock(&self.ended);
        let mut all = ended.clone();
        for peer in self.all() {
            peer.add_acknowledged(&mut all);
        }
        all.holders(lsn, mode).into_iter().map(str::to_owned).collect()
    }

    /// Returns the newest physical stream of each name.
    pub(super) fn connected(&self) -> Vec<Connected> {
        let entry = |peer: &Arc<Peer>| {
            let StreamState { member, progress, .. } =
                peer.physical_stream().filter(|it| !it.is_superseded)?;
            let name = peer.name.to_ascii_lowercase();
            Some((name.clone(), Connected { name, member, generation: progress.generation }))
        };
        BTreeMap::from_iter(self.all().iter().filter_map(entry)).into_values().collect()
    }
}

impl Log {
    /// Lists the new stream of `peer`. A physical one supersedes all others with its name.
    pub(crate) fn begin_stream(&self, peer: &Peer, stream: StreamState) {
        let (standby, lsn) = (&peer.name, stream.progress.sent);
        if stream.kind == StreamKind::Physical {
            for other in self.peers.all().iter().filter(|other| other.has_same_name(peer)) {
                if let Some(stream) = &mut other.state().stream {
                    stream.is_superseded = true;
                }
            }
            if let Some(leader) = &self.leader {
                leader.note_began(stream.began);
            }
        }
        // Our standbys resume from their durable end, which falls only if they have lost their log.
        let holders = self.peers.holders(Lsn::new(lsn.get() + 1), Mode::Flush);
        if stream.member.is_some() && holders.contains(&standby.to_ascii_lowercase()) {
            let advice = "it was emptied or restored; until it has caught up, earlier commits \
                          have one copy fewer";
            tracing::warn!(standby, %lsn, advice, "a standby lacks what it had acknowledged");
        }
        *peer.state() = PeerState { needs: Some(lsn), stream: Some(stream) };
    }
}
