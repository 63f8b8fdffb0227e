//! Who is connected to a node, for its status and so that trimming can spare them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use crate::replication::status::{StreamKind, StreamStatus};
use crate::sync::lock;
use crate::{Lsn, Quorum, SyncState};

/// In the order in which they got in.
#[derive(Default)]
pub(crate) struct Peers {
    list: Mutex<Vec<Weak<Peer>>>,
    /// ORDERING: Relaxed, since it only hands out numbers.
    admitted: AtomicU64,
    /// By name in lower case, the flush position that the last stream ended with.
    last_flushed: Mutex<BTreeMap<String, Lsn>>,
}

/// One connection. It is listed until it is dropped.
pub(crate) struct Peer {
    /// A number that no other connection to this node has had.
    pub(crate) id: u64,
    pub(crate) name: String,
    seen: Mutex<PeerState>,
}

#[derive(Default)]
pub(crate) struct PeerState {
    /// The position from which it may yet ask for the log.
    pub(crate) needs: Option<Lsn>,
    pub(crate) stream: Option<StreamStatus>,
    /// Whether another stream with its name has started since.
    is_superseded: bool,
}

impl Peer {
    pub(crate) fn state(&self) -> MutexGuard<'_, PeerState> {
        lock(&self.seen)
    }

    fn has_same_name(&self, other: &Peer) -> bool {
        self.name.eq_ignore_ascii_case(&other.name)
    }
}

impl Peers {
    pub(crate) fn add(&self, name: String) -> Arc<Peer> {
        let peer = Arc::new(Peer {
            id: self.admitted.fetch_add(1, Relaxed),
            name,
            seen: Mutex::default(),
        });
        let mut peers = lock(&self.list);
        peers.retain(|peer| peer.strong_count() > 0);
        peers.push(Arc::downgrade(&peer));
        peer
    }

    fn all(&self) -> Vec<Arc<Peer>> {
        lock(&self.list).iter().filter_map(Weak::upgrade).collect()
    }

    /// Whether a connection that got in after `peer` is streaming bytes under its name.
    pub(crate) fn has_overtaken(&self, peer: &Arc<Peer>) -> bool {
        let all = self.all();
        let later = all.iter().rev().take_while(|other| !Arc::ptr_eq(other, peer));
        later.filter(|other| other.has_same_name(peer)).any(|other| {
            other.state().stream.as_ref().is_some_and(|stream| stream.kind == StreamKind::Physical)
        })
    }

    /// Notes that `peer` has been granted a stream, and so takes over from any namesake.
    pub(crate) fn introduce(&self, peer: &Arc<Peer>) {
        for other in self.all().iter().filter(|other| other.has_same_name(peer)) {
            other.state().is_superseded = !Arc::ptr_eq(other, peer);
        }
    }

    /// Remembers how much the stream of `peer` had acknowledged when it ended.
    pub(crate) fn remember(&self, peer: &Peer, flushed: Lsn) {
        let (mut last, name) = (lock(&self.last_flushed), peer.name.to_ascii_lowercase());
        if last.len() < Quorum::MAX_STANDBYS || last.contains_key(&name) {
            last.insert(name, flushed);
        }
    }

    /// Takes what [`Peers::remember`] has stored under the name of `peer`.
    pub(crate) fn take_last_flushed(&self, peer: &Peer) -> Option<Lsn> {
        lock(&self.last_flushed).remove(&peer.name.to_ascii_lowercase())
    }

    pub(super) fn lowest(&self) -> Lsn {
        self.all().iter().filter_map(|peer| peer.state().needs).min().unwrap_or(Lsn::MAX)
    }

    pub(super) fn status(&self, flushed: Lsn, votes: Option<&crate::Status>) -> Vec<StreamStatus> {
        let describe = |peer: &Arc<Peer>| {
            let seen = peer.state();
            let mut stream = seen.stream.clone()?;
            stream.lag_bytes = flushed.get().saturating_sub(seen.needs?.get());
            stream.no_vote = match votes {
                None => Some("it follows a standby".to_owned()),
                Some(_) if stream.kind == StreamKind::Logical => Some("it is logical".to_owned()),
                Some(_) if seen.is_superseded => Some("a newer connection has its name".to_owned()),
                Some(votes) => vote(&mut stream, votes),
            };
            Some(stream)
        };
        self.all().iter().filter_map(describe).collect()
    }
}

/// Fills in the stream's part in the quorum, or says why it has none.
fn vote(stream: &mut StreamStatus, votes: &crate::Status) -> Option<String> {
    if votes.policy.priority(&stream.name) == 0 {
        return Some("the policy does not list it".to_owned());
    }
    if stream.no_vote.is_some() {
        return stream.no_vote.take();
    }
    if stream.catching_up {
        return Some("it is catching up".to_owned());
    }
    let voter = votes.standbys.iter().find(|voter| voter.name == stream.name && !voter.replaced);
    (stream.state, stream.priority) =
        voter.map_or((SyncState::Async, 0), |v| (v.state, v.priority));
    (stream.state == SyncState::Async).then(|| "it reports no flush position".to_owned())
}
