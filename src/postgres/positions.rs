//! How far each replica has applied, for as long as the same standbys are connected.
//!
//! A replica that restarts may come back with less applied than it had, and a watermark cannot go
//! back. So any change of standbys closes these watermarks, and their waits start again on new
//! ones.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use super::StandbyStatus;
use crate::{Demand, Lsn, Policy, Publisher, Watermark, watermark};

/// A watermark for the applied position of each replica.
pub(super) struct ReplicaPositions {
    replicas: Vec<(String, Watermark)>,
    /// This never advances. A wait whose replicas are all disconnected waits for it to close.
    end: Watermark,
}

impl ReplicaPositions {
    /// Waits for a replica in `wanted` to apply `lsn`, and returns the first that has. Returns
    /// `None` if the standbys change.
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

/// Advances a [`ReplicaPositions`] after each poll, and closes it when dropped.
pub(super) struct ReplicaPublisher {
    pub(super) positions: Arc<ReplicaPositions>,
    /// For each name, the standbys that have it, as indexes into a poll.
    replicas: Vec<(Publisher, Vec<usize>)>,
    end: Publisher,
}

impl ReplicaPublisher {
    pub(super) fn new(standbys: &[StandbyStatus]) -> ReplicaPublisher {
        let (mut marks, mut replicas) = (Vec::new(), Vec::new());
        for (index, standby) in standbys.iter().enumerate() {
            let same_name: Vec<_> =
                (0..standbys.len()).filter(|&i| standbys[i].has_same_name(standby)).collect();
            // A reader could be sent to any of them, so all must be fit to read from.
            let fit = |&i: &usize| standbys[i].excluded.is_none() && standbys[i].applies();
            if same_name[0] == index && same_name.iter().all(fit) {
                let (publisher, mark) = watermark(0);
                marks.push((standby.name.clone(), mark));
                replicas.push((publisher, same_name));
            }
        }
        let (publisher, end) = watermark(0);
        ReplicaPublisher {
            positions: Arc::new(ReplicaPositions { replicas: marks, end }),
            replicas,
            end: publisher,
        }
    }

    pub(super) fn advance(&self, standbys: &[StandbyStatus]) {
        for (publisher, same_name) in &self.replicas {
            let slowest = same_name.iter().map(|&i| standbys[i].counted().apply).min();
            publisher.advance(slowest.unwrap_or_default());
        }
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.positions.end.waiting() > 0
    }

    pub(super) fn demand(&self) -> Demand<'_> {
        self.end.demand()
    }
}
