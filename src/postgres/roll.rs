//! How far each replica has applied, for as long as the same standbys are connected.
//!
//! A replica that restarts may come back with less applied than it had, and a watermark cannot go
//! back. So any change of standbys ends the roll, and those who wait on it start again.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use super::StandbyStatus;
use crate::{Demand, Lsn, Policy, Publisher, Watermark, watermark};

/// The side that waits.
pub(super) struct Roll {
    replicas: Vec<(String, Watermark)>,
    /// Never advances: it gives a wait whose replicas are all away something to wait on.
    end: Watermark,
}

impl Roll {
    /// The first replica in `wanted` to have applied `lsn`, or `None` if the roll ends.
    pub(super) async fn first_to_apply(&self, wanted: &Policy, lsn: Lsn) -> Option<&str> {
        let listed = self.replicas.iter().filter(|(name, _)| wanted.priority(name) > 0);
        let mut waits: Vec<_> = listed.map(|(name, mark)| (&**name, mark.wait(lsn))).collect();
        waits.sort_by_key(|(name, _)| wanted.priority(name));
        let mut end = self.end.wait(Lsn::MAX);

        poll_fn(|cx| {
            for (name, wait) in &mut waits {
                if let Poll::Ready(applied) = Pin::new(wait).poll(cx) {
                    return Poll::Ready(applied.ok().map(|_| *name));
                }
            }
            Pin::new(&mut end).poll(cx).map(|_| None)
        })
        .await
    }
}

/// The side that the polls feed. Dropping it ends the roll.
pub(super) struct RollKeeper {
    pub(super) roll: Arc<Roll>,
    /// For each name, the standbys that have it, as indexes into a poll.
    replicas: Vec<(Publisher, Vec<usize>)>,
    end: Publisher,
}

impl RollKeeper {
    pub(super) fn new(standbys: &[StandbyStatus]) -> RollKeeper {
        let (mut marks, mut replicas) = (Vec::new(), Vec::new());
        for (index, standby) in standbys.iter().enumerate() {
            let namesakes: Vec<_> =
                (0..standbys.len()).filter(|&i| standbys[i].is_namesake(standby)).collect();
            // A reader could be sent to any of them, so all must be fit to read from.
            let fit = |&i: &usize| standbys[i].excluded.is_none() && standbys[i].applies();
            if namesakes[0] == index && namesakes.iter().all(fit) {
                let (publisher, mark) = watermark(0);
                marks.push((standby.name.clone(), mark));
                replicas.push((publisher, namesakes));
            }
        }
        let (publisher, end) = watermark(0);
        RollKeeper { roll: Arc::new(Roll { replicas: marks, end }), replicas, end: publisher }
    }

    pub(super) fn advance(&self, standbys: &[StandbyStatus]) {
        for (publisher, namesakes) in &self.replicas {
            let slowest = namesakes.iter().map(|&i| standbys[i].ack.apply).min();
            publisher.advance(slowest.unwrap_or_default());
        }
    }

    pub(super) fn demand(&self) -> Demand<'_> {
        self.end.demand()
    }
}
