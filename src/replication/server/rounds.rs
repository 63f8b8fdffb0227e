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
}

impl Confirmer {
    pub(super) fn new(leader: &Leadership, name: &str) -> Result<Confirmer> {
        let vote = leader.rounds.confirmations.connect(name);
        let vote = vote.map_err(|error| ErrorKind::Unavailable.error(error))?;
        Ok(Confirmer { vote, begun: leader.rounds.begun().clone(), counted: 0, next: None })
    }

    /// Sends the latest round if that is due, and counts the last that the peer has confirmed if its
    /// replies count.
    pub(super) fn step(&mut self, walsender: &mut WalSender, out: &mut BytesMut, counts: bool) {
        let before = walsender.confirmed_round();
        walsender.handle_round(self.begun.get().get(), out);
        let (confirmed, is_under_way) = walsender.confirmed_round();
        if counts && confirmed > self.counted {
            self.counted = confirmed;
            // If the stream is replaced or the primary deposed, the stream's other vote ends it.
            let _ = self.vote.ack(Ack::from_fn(|_| Lsn::new(confirmed)));
        }
        if is_under_way {
            self.next = None;
        } else if self.next.is_none() || before.0 != confirmed {
            self.next = Some(self.begun.wait_owned(confirmed + 1));
        }
    }

    /// Waits until [`Confirmer::step`] has a round to send.
    pub(super) async fn wait(confirmer: Option<&mut Confirmer>) {
        success(confirmer.and_then(|it| it.next.as_mut())).await;
    }
}
