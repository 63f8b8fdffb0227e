//! Who is connected to a node, for its status and so that trimming can spare them.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use crate::replication::status::{StreamKind, StreamStatus};
use crate::sync::lock;
use crate::{Lsn, SyncState};

#[derive(Default)]
pub(crate) struct Peers(Mutex<Vec<Weak<Peer>>>);

/// One connection. It is listed until it is dropped.
pub(crate) struct Peer {
    pub(crate) name: String,
    seen: Mutex<Seen>,
}

#[derive(Default)]
pub(crate) struct Seen {
    /// The position from which it may yet ask for the log.
    pub(crate) needs: Option<Lsn>,
    pub(crate) stream: Option<StreamStatus>,
    /// That of its claim, if it is one of our standbys.
    instance: Option<u64>,
    /// Whether a stream with its name has started since, from some other process.
    pub(crate) has_rival: bool,
}

impl Peer {
    pub(crate) fn seen(&self) -> MutexGuard<'_, Seen> {
        lock(&self.seen)
    }
}

impl Peers {
    pub(crate) fn add(&self, name: String) -> Arc<Peer> {
        let peer = Arc::new(Peer { name, seen: Mutex::default() });
        let mut peers = lock(&self.0);
        peers.retain(|peer| peer.strong_count() > 0);
        peers.push(Arc::downgrade(&peer));
        peer
    }

    fn all(&self) -> Vec<Arc<Peer>> {
        lock(&self.0).iter().filter_map(Weak::upgrade).collect()
    }

    /// Notes that `peer` is about to stream, and so to take over from any namesake.
    pub(crate) fn introduce(&self, peer: &Peer, instance: Option<u64>) {
        for other in self.all().iter().filter(|other| other.name.eq_ignore_ascii_case(&peer.name)) {
            let mut seen = other.seen();
            seen.has_rival |= instance.is_none() || seen.instance != instance;
        }
        let mut seen = peer.seen();
        (seen.instance, seen.has_rival) = (instance, false);
    }

    pub(super) fn lowest(&self) -> Lsn {
        self.all().iter().filter_map(|peer| peer.seen().needs).min().unwrap_or(Lsn::MAX)
    }

    pub(super) fn status(&self, flushed: Lsn, votes: Option<&crate::Status>) -> Vec<StreamStatus> {
        let describe = |peer: &Arc<Peer>| {
            let seen = peer.seen();
            let mut stream = seen.stream.clone()?;
            stream.lag_bytes = flushed.get().saturating_sub(seen.needs?.get());
            stream.no_vote = match votes {
                None => Some("it follows a standby".to_owned()),
                Some(_) if stream.kind == StreamKind::Logical => Some("it is logical".to_owned()),
                Some(_) if seen.has_rival => Some("a newer connection has its name".to_owned()),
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
