//! What the waits read, and how a wait finds the history that its token belongs to.
//!
//! The driver publishes a [`View`] after each poll, and only then finishes the round. A wait starts
//! on a view's watermarks only if its token lies within the WAL that the view's primary has
//! flushed. Those watermarks are closed before anything from another history is counted.
//!
//! The view must be newer than the wait, even if an older one seems to cover the token: an idle
//! monitor does not notice that the primary has lost WAL and is handing out its positions again.

use std::sync::{Arc, Weak};

use super::history::{History, Timeline};
use super::lineage::Lineage;
use super::positions::ReplicaPositions;
use super::rounds::Rounds;
use super::snapshot::Snapshot;
use super::{Error, ErrorKind, Token};
use crate::sync::{ArcSwap, Mutex};
use crate::{Lsn, Policy, Quorum, Watermark};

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
    /// The WAL of earlier primaries that this one is proven to hold.
    pub(super) inherited: Lineage,
    /// The last poll that succeeded.
    pub(super) snapshot: Snapshot,
    /// Why the last poll failed, if it did.
    pub(super) error: Option<Error>,
    /// The primary's flush position. It is closed when the primary restarts or is replaced, before
    /// the next one's standbys are counted.
    pub(super) flushed: Watermark,
    pub(super) quorums: Vec<(Weak<Policy>, Quorum)>,
    /// The lowest position for which an exact token may wait on a quorum. The quorums outlive a
    /// restart, and what they released before it may be other WAL than this run has there.
    pub(super) lowest_exact: Lsn,
    /// The lowest position that no [presumed](super::StandbyStatus::presumed) report covers. A wait
    /// for an exact token asks for at least this.
    pub(super) past_presumed: Lsn,
    pub(super) positions: Arc<ReplicaPositions>,
}

impl View {
    pub(super) fn check_holds(&self, token: Token) -> Result<(), Error> {
        let primary = &self.snapshot.primary;
        if !token.is_exact() || primary.made(token) {
            self.history.check_holds(token, primary.flushed)
        } else if self.inherited.covers(token) {
            Ok(())
        } else {
            Err(primary.unproven(token))
        }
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

    /// Like [`fresh_view`](Shared::fresh_view), but looks for a primary on `timeline` if the present
    /// one is on an earlier timeline.
    pub(super) async fn fresh_view_of(&self, timeline: Timeline) -> Result<Arc<View>, Error> {
        let view = self.fresh_view().await?;
        if !timeline.is_after(view.history.timeline) {
            return Ok(view);
        }
        self.searches.next().await?;
        self.fresh_view().await
    }

    /// Waits for a view that is newer than this call, and whose history holds `token`.
    pub(super) async fn locate(&self, token: Token) -> Result<Arc<View>, Error> {
        if token.is_exact() {
            let view = self.fresh_view_of(token.timeline).await?;
            return view.check_holds(token).map(|()| view);
        }
        let before = Arc::clone(&self.view.load_full().history);
        if before.timeline.is_after(token.timeline) {
            // The monitor never goes back, so there is nothing to ask.
            before.check_holds(token, token.lsn)?;
        }
        let view = self.fresh_view_of(token.timeline).await?;
        // If this timeline has been reused meanwhile, the token could be from either history.
        if let Some(end_reason) =
            before.end_reason.get().filter(|_| before.timeline == token.timeline)
        {
            return Err(end_reason.clone());
        }
        view.check_holds(token).map(|()| view)
    }
}
