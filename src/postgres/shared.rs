//! What the waits read, and how a wait finds the history that its token belongs to.
//!
//! The driver publishes a [`View`] after each poll, and only then finishes the round. A wait starts
//! on a view's watermarks only if its token lies within the WAL that the view's primary has
//! flushed. Those watermarks are closed before anything from another history is counted.
//!
//! The view must be newer than the wait, even if an older one seems to cover the token: an idle
//! monitor does not notice that the primary has lost WAL and is handing out its positions again.

use std::sync::{Arc, Weak};

use super::history::History;
use super::positions::ReplicaPositions;
use super::rounds::Rounds;
use super::snapshot::Snapshot;
use super::{Error, ErrorKind, Token};
use crate::sync::{ArcSwap, Mutex};
use crate::{Policy, Quorum, Watermark};

pub(super) struct Shared {
    /// The latest view. Only the driver stores it.
    pub(super) view: ArcSwap<View>,
    pub(super) polls: Rounds,
    /// Searches of every host for a primary on a later timeline.
    pub(super) searches: Rounds,
    /// Policies that the driver has yet to add. No wait takes this lock.
    pub(super) new_policies: Mutex<Vec<Weak<Policy>>>,
}

pub(super) struct View {
    pub(super) history: Arc<History>,
    /// The last poll that succeeded.
    pub(super) snapshot: Snapshot,
    /// Why the last poll failed, if it did.
    pub(super) error: Option<Error>,
    /// The primary's flush position. It is closed when the primary restarts.
    pub(super) flushed: Watermark,
    pub(super) quorums: Vec<(Weak<Policy>, Quorum)>,
    pub(super) positions: Arc<ReplicaPositions>,
}

impl View {
    pub(super) fn check_holds(&self, token: Token) -> Result<(), Error> {
        self.history.check_holds(token, self.snapshot.primary.flushed)
    }

    pub(super) fn quorum(&self, policy: &Arc<Policy>) -> Option<&Quorum> {
        let found = self.quorums.iter().find(|(owner, _)| owner.as_ptr() == Arc::as_ptr(policy));
        found.map(|(_, quorum)| quorum)
    }
}

impl Shared {
    /// Waits for a view that is newer than this call.
    pub(super) async fn fresh_view(&self) -> Result<Arc<View>, Error> {
        loop {
            self.polls.next().await?;
            let view = self.view.load_full();
            match &view.error {
                None => return Ok(view),
                // This view's snapshot may be from before this call.
                Some(error) if error.kind() == ErrorKind::Unavailable => {}
                Some(error) => return Err(error.clone()),
            }
        }
    }

    /// Waits for a view that is newer than this call, and whose history holds `token`.
    pub(super) async fn locate(&self, token: Token) -> Result<Arc<View>, Error> {
        let before = Arc::clone(&self.view.load_full().history);
        if before.timeline.is_after(token.timeline) {
            // The monitor never goes back, so there is nothing to ask.
            before.check_holds(token, token.lsn)?;
        }
        let mut view = self.fresh_view().await?;
        if token.timeline.is_after(view.history.timeline) {
            self.searches.next().await?;
            view = self.fresh_view().await?;
        }
        // If this timeline has been reused meanwhile, the token could be from either history.
        if let Some(end_reason) =
            before.end_reason.get().filter(|_| before.timeline == token.timeline)
        {
            return Err(end_reason.clone());
        }
        view.check_holds(token).map(|()| view)
    }
}
