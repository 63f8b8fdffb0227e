//! What a stream carries beside the log: a primary's bulletins, and how far the log is released.

use std::time::{Duration, Instant};

use bytes::BytesMut;

use crate::Lsn;
use crate::replication::net::time::{Timer, success};
use crate::replication::node::{Evidence, Issued, Node, Peer};
use crate::replication::proto::standing::Membership;
use crate::replication::proto::walsender::Progress;
use crate::replication::proto::wire::backend::{self, Bulletin};
use crate::replication::proto::wire::command::StandbyOptions;

/// How seldom a standby hears of releases, unless it waits for them.
const RELEASE_INTERVAL: Duration = Duration::from_millis(100);

/// The bulletins of one stream.
pub(super) struct Bulletins {
    /// This is `None` for a peer that takes no bulletins.
    membership: Option<Membership>,
    /// The serial and the end of the last bulletin that was sent, or passed over.
    serial: u64,
    end: Lsn,
}

impl Bulletins {
    pub(super) fn new(membership: Option<Membership>) -> Bulletins {
        Bulletins { membership, serial: 0, end: Lsn::MAX }
    }

    pub(super) fn abstains(&self) -> bool {
        self.membership == Some(Membership::Abstains)
    }

    /// Adds the node's latest bulletin to `out`, if it is new and no earlier output is stuck.
    pub(super) fn poll_transmit(&mut self, node: &Node, peer: &Peer, out: &mut BytesMut) {
        if node.bulletin_serial().get().get() == self.serial || !out.is_empty() {
            return;
        }
        let Issued { serial, end, policies } = node.latest_bulletin();
        // The membership is read last, because a peer is confirmed before its bulletin is issued.
        *self = Bulletins { membership: peer.membership(), serial, end };
        if let Some(membership) = self.membership {
            let counts = membership == Membership::Counts;
            backend::put_bulletin(out, &Bulletin { serial, counts, policies });
        }
    }

    /// `starts_late` says whether the peer's copy lacks commits that are not released.
    pub(super) fn evidence(&self, progress: &Progress, starts_late: bool) -> Evidence {
        if self.membership.is_some() && progress.bulletin != self.serial {
            return Evidence::default();
        }
        let has_caught_up = progress.ack.flush >= self.end;
        Evidence { serial: self.serial, has_caught_up, holds_all: has_caught_up && !starts_late }
    }
}

/// Tells one of our standbys how far the log is released.
pub(super) struct Releases {
    /// Whether the standby is to hear of each release at once.
    is_urgent: bool,
    told: Lsn,
    /// The released position at the last look, which may be beyond what has been sent.
    seen: Lsn,
    rests_until: Option<Instant>,
    timer: Timer,
}

impl Releases {
    /// Returns `None` for a peer that is not to be told.
    pub(super) fn new(standby: Option<StandbyOptions>) -> Option<Releases> {
        let is_urgent = standby.filter(|it| it.membership.is_some())?.awaits_releases;
        let (told, seen) = (Lsn::ZERO, Lsn::ZERO);
        Some(Releases { is_urgent, told, seen, rests_until: None, timer: Timer::default() })
    }

    /// Adds a message to `out` if one is due. It covers no more than has been `sent`, so that it is
    /// about bytes which the standby has from this history.
    pub(super) fn poll_transmit(
        &mut self,
        node: &Node,
        sent: Lsn,
        out: &mut BytesMut,
        now: Instant,
    ) {
        if self.rests_until.is_some_and(|end| now < end) && !node.shutdown.is_cancelled() {
            return;
        }
        (self.seen, self.rests_until) = (node.released().get(), None);
        if self.seen.min(sent) > self.told {
            self.told = self.seen.min(sent);
            backend::put_released(out, self.told);
            self.rests_until = (!self.is_urgent).then(|| now + RELEASE_INTERVAL);
        }
    }

    /// Waits until [`Releases::poll_transmit`] may have something to add.
    pub(super) async fn wait(releases: Option<&mut Releases>, node: &Node) {
        match releases {
            Some(Releases { rests_until: end @ Some(_), timer, .. }) => timer.expired(*end).await,
            it => success(it.map(|it| node.released().wait(it.seen.get() + 1))).await,
        }
    }
}
