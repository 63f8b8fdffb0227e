//! A stream's part in its primary's read barriers.

use std::sync::Arc;

use bytes::BytesMut;

use crate::replication::error::{ErrorKind, Result};
use crate::replication::log::Leadership;
use crate::replication::net::time::success;
use crate::replication::proto::walsender::WalSender;
use crate::{Ack, Lsn, OwnedWait, StandbyHandle};

/// Sends a peer each round, with one under way at a time, and counts what it confirms.
pub(super) struct Confirmer {
    leader: Arc<Leadership>,
    vote: StandbyHandle,
    /// The latest round that has been counted.
    counted: u64,
    state: State,
}

enum State {
    /// No round is under way. This waits for the next, and stays registered from turn to turn.
    Idle(OwnedWait),
    /// The peer has yet to confirm a round.
    Asking,
    /// A round has just been confirmed, and other tasks are to run before the next is sent. The readers
    /// that it has released mostly come straight back. If they missed the next round, they would split
    /// into two groups, and each would wait for two round trips.
    Gathering,
}

impl Confirmer {
    pub(super) fn new(leader: &Arc<Leadership>, name: &str) -> Result<Confirmer> {
        let vote = leader.rounds.confirmations.connect(name);
        let vote = vote.map_err(|error| ErrorKind::Unavailable.error(error))?;
        Ok(Confirmer { leader: Arc::clone(leader), vote, counted: 0, state: State::Gathering })
    }

    /// Sends the next round if that is due, and counts the last that the peer has confirmed if its
    /// replies count.
    pub(super) fn step(&mut self, walsender: &mut WalSender, out: &mut BytesMut, counts: bool) {
        let rounds = &self.leader.rounds;
        if !matches!(self.state, State::Asking) {
            let (begun, last) = (rounds.begun().get().get(), walsender.confirmed_round().0);
            if begun > last {
                rounds.seal(begun);
                walsender.handle_round(begun, out);
                self.state = State::Asking;
            } else if matches!(self.state, State::Gathering) {
                self.state = State::Idle(rounds.begun().wait_owned(last + 1));
            }
        }
        let (confirmed, is_under_way) = walsender.confirmed_round();
        if matches!(self.state, State::Asking) && !is_under_way {
            self.state = State::Gathering;
        }
        if counts && confirmed > self.counted {
            self.counted = confirmed;
            // If the stream is replaced or the primary deposed, the stream's other vote ends it.
            let _ = self.vote.ack(Ack::from_fn(|_| Lsn::new(confirmed)));
        }
    }

    /// Waits until [`Confirmer::step`] may have a round to send.
    pub(super) async fn wait(confirmer: Option<&mut Confirmer>) {
        match confirmer.map(|confirmer| &mut confirmer.state) {
            Some(State::Gathering) => tokio::task::yield_now().await,
            Some(State::Idle(next)) => success(Some(next)).await,
            Some(State::Asking) | None => std::future::pending().await,
        }
    }
}
