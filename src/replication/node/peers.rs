//! The connections to a node. Its status shows them, and its trims keep what they need.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use crate::replication::proto::standing::Membership;
use crate::replication::proto::vote::{Candidate, NoVote, why_no_vote};
use crate::replication::proto::walsender::Progress;
use crate::replication::status::{StreamKind, StreamStatus};
use crate::sync::lock;
use crate::wal::Role;
use crate::{Lsn, Mode, Quorum, SyncState};

#[derive(Default)]
pub(crate) struct Peers {
    /// The connections, in the order in which they were admitted.
    list: Mutex<Vec<Weak<Peer>>>,
    /// ORDERING: Relaxed, since this counter only hands out ids.
    admitted: AtomicU64,
    /// The flush position at which each of our standbys last left, by its name in lower case.
    last_flushed: Mutex<BTreeMap<String, Lsn>>,
    /// The latest part of the log that the ended streams of each name had applied without a gap.
    /// The names are in lower case.
    applied: Mutex<BTreeMap<String, Range<Lsn>>>,
}

/// One connection. It is listed until it is dropped.
pub(crate) struct Peer {
    /// A number that no other connection to this node has had.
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
    /// Whether the peer is one of our standbys.
    pub(crate) is_ours: bool,
    /// The position from which the peer has stored everything.
    pub(crate) first: Lsn,
    /// The peer holds all of each unit of records that ends after this, which is `first` or more.
    pub(crate) first_unit: Lsn,
    /// The peer may have skipped the records up to here, though its apply position passes them.
    pub(crate) applies_from: Lsn,
    /// Whether the stream is kept from voting because it lacks a commit that a requirement awaits.
    pub(crate) lacks_required_commit: bool,
    /// Whether a newer physical stream has the same name.
    pub(crate) is_superseded: bool,
    /// This is `None` for a peer that takes no bulletins, and so never counts in a take-over.
    pub(crate) membership: Option<Membership>,
    pub(crate) evidence: Evidence,
    pub(crate) progress: Progress,
}

impl StreamState {
    /// The part of the log that the peer's acknowledgement in `mode` is true of. A commit is in it
    /// if it ends after the start, and not after the end.
    pub(super) fn covered(&self, mode: Mode) -> Range<Lsn> {
        let skipped = if mode == Mode::Apply { self.applies_from } else { Lsn::ZERO };
        self.first_unit.max(skipped)..self.progress.ack.get(mode)
    }
}

/// What a stream that is in the quorum has shown since a bulletin was issued.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Evidence {
    /// The serial of the latest bulletin that the peer has stored, or has no use for.
    pub(crate) serial: u64,
    /// Whether it has flushed all that was released or inherited by then.
    pub(crate) has_caught_up: bool,
    /// Whether its copy also begins early enough to hold all of that.
    pub(crate) holds_all: bool,
}

/// A peer that has taken the latest bulletin.
#[derive(Clone)]
pub(super) struct Witness {
    pub(super) peer: Arc<Peer>,
    pub(super) membership: Option<Membership>,
    pub(super) evidence: Evidence,
}

impl Witness {
    pub(super) fn counts(&self) -> bool {
        self.membership == Some(Membership::Counts)
    }
}

impl Peer {
    pub(crate) fn state(&self) -> MutexGuard<'_, PeerState> {
        lock(&self.state)
    }

    /// Shows how far the peer's stream has got. Returns `true` if more than its positions changed.
    pub(crate) fn set_progress(
        &self,
        progress: Progress,
        lacks_required_commit: bool,
        evidence: Evidence,
    ) -> bool {
        let mut state = self.state();
        state.needs = Some(progress.stored);
        let Some(stream) = &mut state.stream else { return false };
        let flags = |stream: &StreamState| {
            let Progress { is_catching_up, ack, .. } = stream.progress;
            (is_catching_up, ack.flush == Lsn::ZERO, stream.lacks_required_commit, stream.evidence)
        };
        let before = flags(stream);
        (stream.progress, stream.lacks_required_commit) = (progress, lacks_required_commit);
        stream.evidence = evidence;
        flags(stream) != before
    }

    pub(crate) fn membership(&self) -> Option<Membership> {
        self.state().stream.as_ref()?.membership
    }

    /// Has the next bulletin tell the peer that it counts in a take-over.
    pub(super) fn confirm(&self) {
        self.state()
            .stream
            .iter_mut()
            .for_each(|stream| stream.membership = Some(Membership::Counts));
    }

    fn has_same_name(&self, other: &Peer) -> bool {
        self.name.eq_ignore_ascii_case(&other.name)
    }
}

impl Peers {
    pub(crate) fn add(&self, name: String) -> Arc<Peer> {
        let id = self.admitted.fetch_add(1, Relaxed);
        let peer = Arc::new(Peer { id, name, state: Mutex::default() });
        let mut peers = lock(&self.list);
        peers.retain(|peer| peer.strong_count() > 0);
        peers.push(Arc::downgrade(&peer));
        peer
    }

    fn all(&self) -> Vec<Arc<Peer>> {
        lock(&self.list).iter().filter_map(Weak::upgrade).collect()
    }

    /// Returns `true` if a connection that was admitted after `peer` has a physical stream under
    /// the same name.
    pub(crate) fn has_newer_stream(&self, peer: &Peer) -> bool {
        self.all().iter().filter(|other| other.id > peer.id && other.has_same_name(peer)).any(
            |other| {
                other
                    .state()
                    .stream
                    .as_ref()
                    .is_some_and(|stream| stream.kind == StreamKind::Physical)
            },
        )
    }

    /// Lists the new stream of `peer`. A physical one supersedes all others with its name.
    pub(crate) fn begin_stream(&self, peer: &Peer, stream: StreamState) {
        let StreamState { kind, is_ours, progress: Progress { sent: lsn, .. }, .. } = stream;
        if kind == StreamKind::Physical {
            for other in self.all().iter().filter(|other| other.has_same_name(peer)) {
                other.state().stream.iter_mut().for_each(|stream| stream.is_superseded = true);
            }
        }
        *peer.state() = PeerState { needs: Some(lsn), stream: Some(stream) };

        // Our standbys resume from their durable end, which falls only if they have lost their log.
        let last =
            is_ours.then(|| lock(&self.last_flushed).remove(&peer.name.to_ascii_lowercase()));
        if let Some(flushed) = last.flatten().filter(|&flushed| flushed > lsn) {
            let (standby, bytes) = (&peer.name, flushed.get() - lsn.get());
            let advice = "it was emptied or restored; until it has caught up, earlier commits have \
                          one copy fewer, and it does not count in a take-over";
            tracing::warn!(standby, %lsn, bytes, advice, "a standby lacks what it had acknowledged");
            if let Some(StreamState { membership: Some(it @ Membership::Counts), .. }) =
                &mut peer.state().stream
            {
                *it = Membership::Unconfirmed;
            }
        }
    }

    /// Takes the stream of `peer` off the list, and remembers how much it had acknowledged.
    pub(crate) fn end_stream(&self, peer: &Peer) {
        // This comes first, so that `holding` finds the stream in one place or the other.
        self.remember_applied(peer);
        let ended = std::mem::take(&mut *peer.state()).stream.filter(|stream| stream.is_ours);
        let (mut last, name) = (lock(&self.last_flushed), peer.name.to_ascii_lowercase());
        if last.len() < Quorum::MAX_STANDBYS || last.contains_key(&name) {
            last.extend(ended.map(|stream| (name, stream.progress.ack.flush)));
        }
    }

    fn remember_applied(&self, peer: &Peer) {
        let stream = peer.state().stream.clone().filter(|it| it.kind == StreamKind::Physical);
        let part = stream.map(|stream| stream.covered(Mode::Apply));
        let Some(part) = part.filter(|part| !part.is_empty()) else { return };
        let (mut applied, name) = (lock(&self.applied), peer.name.to_ascii_lowercase());
        let has_room = applied.len() < Quorum::MAX_STANDBYS;
        match applied.get_mut(&name) {
            Some(known) if known.start <= part.end && part.start <= known.end => {
                *known = known.start.min(part.start)..known.end.max(part.end);
            }
            Some(known) => *known = part,
            None => applied.extend(has_room.then_some((name, part))),
        }
    }

    /// The lowest position that a connection may yet ask for.
    pub(super) fn lowest(&self) -> Lsn {
        self.all().iter().filter_map(|peer| peer.state().needs).min().unwrap_or(Lsn::MAX)
    }

    /// Returns the names of the peers that began before the commit at `lsn`, and have acknowledged it
    /// in `mode`. A peer that has applied it is among them even if it has left.
    pub(super) fn holding(&self, lsn: Lsn, mode: Mode) -> Vec<String> {
        let has_commit = |part: &Range<Lsn>| part.start < lsn && lsn <= part.end;
        let holds = |stream: &StreamState| {
            stream.kind == StreamKind::Physical && has_commit(&stream.covered(mode))
        };
        let holders =
            self.all().into_iter().filter(|peer| peer.state().stream.as_ref().is_some_and(holds));
        let mut names: Vec<_> = holders.map(|peer| peer.name.clone()).collect();
        if mode == Mode::Apply {
            let applied = lock(&self.applied);
            names
                .extend(applied.iter().filter(|(_, part)| has_commit(part)).map(|it| it.0.clone()));
        }
        names
    }

    /// Returns the peers that have taken the bulletin numbered `serial`.
    pub(super) fn witnesses(&self, serial: u64) -> Vec<Witness> {
        let witness = |peer: Arc<Peer>| {
            let StreamState { membership, evidence, is_superseded, .. } =
                *peer.state().stream.as_ref()?;
            let is_witness = evidence.serial == serial && !is_superseded;
            is_witness.then_some(Witness { peer, membership, evidence })
        };
        self.all().into_iter().filter_map(witness).collect()
    }

    /// Describes the streams, apart from their lag in time. `votes` is the status of a primary's quorum.
    pub(super) fn status(
        &self,
        flushed: Lsn,
        settled: Lsn,
        term_start: Lsn,
        votes: Option<&crate::Status>,
    ) -> Vec<StreamStatus> {
        let describe = |peer: &Arc<Peer>| {
            let StreamState {
                kind,
                slot,
                first,
                lacks_required_commit,
                is_superseded,
                membership,
                progress,
                ..
            } = peer.state().stream.clone()?;
            let mut voters = votes.iter().flat_map(|votes| &votes.standbys);
            let voter = voters.find(|voter| voter.name == peer.name && !voter.replaced);
            let reports_flush = progress.ack.flush != Lsn::ZERO;
            let no_vote = why_no_vote(Candidate {
                server: if votes.is_some() { Role::Primary } else { Role::Standby },
                kind,
                is_superseded,
                is_listed: votes.is_some_and(|votes| votes.policy.priority(&peer.name) > 0),
                first,
                settled,
                lacks_required_commit,
                is_catching_up: progress.is_catching_up
                    || (reports_flush && progress.ack.flush < term_start),
                reports_flush,
                abstains: membership == Some(Membership::Abstains),
            });
            let voter = voter.filter(|_| no_vote.is_none());
            Some(StreamStatus {
                name: peer.name.clone(),
                kind,
                slot,
                catching_up: progress.is_catching_up,
                sent: progress.sent,
                ack: progress.ack,
                lag_bytes: flushed.get().saturating_sub(progress.stored.get()),
                lag: Duration::ZERO,
                state: voter.map_or(SyncState::Async, |voter| voter.state),
                priority: voter.map_or(0, |voter| voter.priority),
                no_vote: no_vote.map(|reason| reason.to_string()),
                no_vote_kind: no_vote.map(NoVote::kind),
                reads: progress.reads,
            })
        };
        self.all().iter().filter_map(describe).collect()
    }
}
