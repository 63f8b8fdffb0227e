//! What the waits read, and how a wait finds the primary that holds its token.
//!
//! The driver publishes a [`View`] after each poll, and only then finishes the round. A wait starts
//! on a view's quorums only if the view's primary holds its token. Those quorums are closed before
//! any standby of another run is counted.
//!
//! The view must be newer than the wait, even if an older one seems to cover the token: an idle
//! monitor does not notice that the primary has lost WAL and is handing out its positions again.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use crate::postgres::probe::Snapshot;
use crate::postgres::rounds::Rounds;
use crate::postgres::schedule::pause_to_retry;
use crate::postgres::token::Timeline;
use crate::postgres::topology::Topology;
use crate::postgres::{Error, ErrorKind, Origin, Token};
use crate::sync::{ArcSwap, Mutex};
use crate::{Lsn, Policy, Quorum};

const ADVICE: &str = "look on the primary to see whether the commit is there";

/// How long a wait leaves the primary to flush by itself, as a busy one does, before it asks for a
/// marker.
const FLUSH_GRACE: Duration = Duration::from_millis(3);

pub(super) struct Shared {
    /// The latest view. Only the driver stores it.
    pub(super) view: ArcSwap<View>,
    pub(super) polls: Rounds,
    /// Searches of every host for a primary on a later timeline.
    pub(super) searches: Rounds,
    /// Policies that the driver has yet to add. No wait takes this lock.
    pub(super) new_policies: Mutex<Vec<Weak<Policy>>>,
    /// Whether a read needs the primary to flush the rest of a record. It guards no data, and a wait
    /// that is not heard asks again, so every access is `Relaxed`.
    pub(super) flush_wanted: AtomicBool,
    /// The furthest position that a wait needs the primary to flush, or zero. It is `Relaxed` too.
    pub(super) flush_awaited: AtomicU64,
}

pub(super) struct View {
    pub(super) topology: Topology,
    /// The last poll that succeeded.
    pub(super) snapshot: Snapshot,
    /// Why the last poll failed, if it did.
    pub(super) error: Option<Error>,
    /// Each policy's quorums, in the order of the position from which their voters hold the WAL.
    pub(super) quorums: Vec<(Weak<Policy>, Lsn, Quorum)>,
}

impl View {
    pub(super) fn timeline(&self) -> Timeline {
        self.snapshot.primary.origin.timeline
    }

    /// Fails unless the primary holds `token`.
    pub(super) fn check_holds(&self, token: Token) -> Result<(), Error> {
        let primary = &self.snapshot.primary;
        if !self.topology.has_applied(primary.id(), token) {
            return Err(self.unproven(token));
        } else if token.lsn > primary.flushed {
            return Err(Error::other_history(format!(
                "the token is beyond the primary's WAL, which ends at {}; {ADVICE}",
                primary.flushed
            )));
        }
        Ok(())
    }

    /// Returns the error for a token that the primary is not proven to hold.
    pub(super) fn unproven(&self, token: Token) -> Error {
        let (ours, theirs) = (self.timeline(), token.origin.timeline);
        Error::other_history(if ours.is_after(theirs) {
            format!(
                "the commit is from {theirs}, which has since failed over, and the new primary \
                 was not seen to receive it; {ADVICE}"
            )
        } else if ours != theirs {
            format!(
                "the token is from {theirs}, but the monitor finds the primary on {ours}; check \
                 that its connection string leads to the server that committed"
            )
        } else {
            format!(
                "the primary has crashed, restarted or been replaced since the commit, and nothing \
                 proves that it has the same WAL; {ADVICE}"
            )
        })
    }

    /// Returns the policy's quorum of all the standbys that hold the WAL just before `lsn`. For zero,
    /// those are the ones that hold all of it.
    pub(super) fn quorum(&self, policy: &Arc<Policy>, lsn: Lsn) -> Option<&Quorum> {
        let found = self.quorums.iter().rfind(|(owner, from, _)| {
            owner.as_ptr() == Arc::as_ptr(policy) && (*from == Lsn::ZERO || *from < lsn)
        });
        found.map(|(.., quorum)| quorum)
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
    async fn fresh_view_of(&self, timeline: Timeline) -> Result<Arc<View>, Error> {
        let view = self.fresh_view().await?;
        if !timeline.is_after(view.timeline()) {
            return Ok(view);
        }
        self.searches.next().await?;
        self.fresh_view().await
    }

    /// Waits for a view that is newer than this call, and whose primary holds `token`.
    pub(super) async fn locate(&self, token: Token) -> Result<Arc<View>, Error> {
        let view = self.fresh_view_of(token.origin.timeline).await?;
        view.check_holds(token).map(|()| view)
    }

    /// Returns a token for all that a connection to `origin` has committed by now, and a view whose
    /// primary has flushed that.
    pub(super) async fn locate_commits(&self, origin: Origin) -> Result<(Token, Arc<View>), Error> {
        let view = self.fresh_view_of(origin.run.timeline).await?;
        let primary = &view.snapshot.primary;
        if primary.origin != origin.run || primary.recovered.unwrap_or_default() != origin.recovered
        {
            return Err(view.unproven(origin.run.at(Lsn::ZERO)));
        }
        self.flush(view).await
    }

    /// Returns a token for all that is committed by now, once the primary has flushed that.
    pub(super) async fn current_token(&self) -> Result<Token, Error> {
        let (token, _) = self.flush(self.fresh_view().await?).await?;
        Ok(token)
    }

    /// Waits until the primary has flushed all the WAL that it had in `view`, where a commit under
    /// `synchronous_commit = off` may lie. Returns a token for that, and a view that shows the flush.
    async fn flush(&self, mut view: Arc<View>) -> Result<(Token, Arc<View>), Error> {
        let (began, mut asks) = (Instant::now(), 0);
        let Snapshot { primary, inserted, .. } = view.snapshot;
        let token = primary.origin.at(inserted.max(primary.flushed));
        while view.snapshot.primary.flushed < token.lsn {
            if began.elapsed() >= FLUSH_GRACE {
                self.flush_awaited.fetch_max(token.lsn.get(), Relaxed);
            }
            pause_to_retry(began, &mut asks).await;
            view = self.fresh_view().await?;
            if !view.snapshot.primary.continues(&primary) {
                return Err(view.unproven(token));
            }
        }
        Ok((token, view))
    }
}
