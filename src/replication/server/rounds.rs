//! A stream's part in its primary's read barriers.

use bytes::BytesMut;

use crate::replication::error::{ErrorKind, Result};
use crate::replication::log::Leadership;
use crate::replication::net::time::success;
use crate::replication::proto::walsender::WalSender;
use crate::{Ack, Lsn, OwnedWait, StandbyHandle, Watermark};

/// Sends a peer each round, and counts what it confirms.
pub(super) struct Confirmer {
    vote: StandbyHandle,
    begun: Watermark,
    /// The latest round that has been counted.
    counted: u64,
    /// Waits for the next round, unless the peer has yet to confirm one. It stays registered from turn
    /// to turn, so a stream with no barriers pays only for polling it.
    next: Option<OwnedWait>,
    /// Whether other tasks are to run before the next round is sent.
    is_gathering: bool,
}

impl Confirmer {
    pub(super) fn new(leader: &Leadership, name: &str) -> Result<Confirmer> {
        let vote = leader.rounds.confirmations.connect(name);
        let vote = vote.map_err(|error| ErrorKind::Unavailable.error(error))?;
        Ok(Confirmer {
            vote,
            begun: leader.rounds.begun().clone(),
            counted: 0,
            next: None,
            is_gathering: false,
        })
    }

    /// Counts the last round that the peer has confirmed, if its replies count, and sends the next.
    pub(super) fn step(&mut self, walsender: &mut WalSender, out: &mut BytesMut, counts: bool) {
        // The readers that a round releases mostly come straight back. If the next round went before
        // they had run, they would split into two groups, and each would wait for two round trips.
        self.is_gathering = self.count(walsender, counts) > 1;
        if self.is_gathering {
            return;
        }
        let before = walsender.confirmed_round().0;
        walsender.handle_round(self.begun.get().get(), out);
        self.count(walsender, counts);
        match walsender.confirmed_round() {
            (_, true) => self.next = None,
            (confirmed, false) if self.next.is_none() || confirmed != before => {
                self.next = Some(self.begun.wait_owned(confirmed + 1));
            }
            _ => {}
        }
    }

    /// Gives the quorum what the peer has confirmed, and returns how many more barriers that is.
    fn count(&mut self, walsender: &WalSender, counts: bool) -> u64 {
        let confirmed = walsender.confirmed_round().0;
        if !counts || confirmed == self.counted {
            return 0;
        }
        // If the stream is replaced or the primary deposed, the stream's other vote ends it.
        let _ = self.vote.ack(Ack::from_fn(|_| Lsn::new(confirmed)));
        confirmed - std::mem::replace(&mut self.counted, confirmed)
    }

    /// Waits until [`Confirmer::step`] has a round to send.
    pub(super) async fn wait(confirmer: Option<&mut Confirmer>) {
        match confirmer {
            Some(Confirmer { is_gathering: true, .. }) => tokio::task::yield_now().await,
            confirmer => success(confirmer.and_then(|it| it.next.as_mut())).await,
        }
    }
}
