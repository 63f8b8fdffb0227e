//! Watermarks that the log moves.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use super::Error;
use crate::watermark::{CloseReason, Shared, Wakeups};
use crate::{Lsn, Publisher, WaitError, Watermark};

/// Both ends of a watermark.
///
/// Moving it runs users' wakers. One that panics has been reported by the panic hook, and the other
/// waiters have been woken, so the panic ends here and the log goes on.
#[derive(Debug)]
pub(super) struct Mark {
    publisher: Publisher,
    watermark: Watermark,
}

impl Mark {
    pub(super) fn new(lsn: u64) -> Self {
        let (publisher, watermark) = crate::watermark(lsn);
        Self { publisher, watermark }
    }

    pub(super) fn get(&self) -> u64 {
        self.watermark.get().get()
    }

    pub(super) fn watermark(&self) -> &Watermark {
        &self.watermark
    }

    pub(super) fn advance(&self, lsn: u64) {
        _ = catch_unwind(AssertUnwindSafe(|| self.publisher.advance(lsn)));
    }

    pub(super) fn close(&self, cause: &Error) {
        _ = catch_unwind(AssertUnwindSafe(|| self.publisher.close(cause.clone())));
    }

    /// Waits until someone waits above the watermark.
    pub(super) async fn demand(&self) -> Result<(), WaitError> {
        self.publisher.demand().await
    }
}

/// A watermark that lives only while a user holds it. Wakers' panics end here, as in a [`Mark`].
#[derive(Debug)]
pub(super) struct Lent(Watermark);

/// The log's reference to a [`Lent`] watermark, if there is one.
#[derive(Debug, Default)]
pub(super) struct WeakLent(Weak<Shared>);

impl Lent {
    pub(super) fn new() -> Self {
        Self(Watermark::new(Lsn::ZERO))
    }

    pub(super) fn downgrade(&self) -> WeakLent {
        WeakLent(Arc::downgrade(&self.0.shared))
    }

    pub(super) fn into_watermark(self) -> Watermark {
        self.0
    }

    pub(super) fn advance(&self, lsn: u64) {
        let advance = || self.0.shared.advance(lsn.into(), &mut Wakeups::default());
        _ = catch_unwind(AssertUnwindSafe(advance));
    }

    pub(super) fn close(&self, cause: impl std::error::Error + Send + Sync + 'static) {
        _ = catch_unwind(AssertUnwindSafe(|| self.0.shared.close(&CloseReason::because(cause))));
    }

    /// Closes it at zero, so that every wait fails. This runs no waker: [`Lent::wake_all`] must follow.
    pub(super) fn revoke(&self, cause: impl std::error::Error + Send + Sync + 'static) {
        self.0.shared.mark_revoked(&CloseReason::because(cause));
    }

    pub(super) fn wake_all(&self) {
        _ = catch_unwind(AssertUnwindSafe(|| self.0.shared.wake_all(&mut Wakeups::default())));
    }
}

impl WeakLent {
    pub(super) fn upgrade(&self) -> Option<Lent> {
        self.0.upgrade().map(|shared| Lent(Watermark { shared }))
    }

    pub(super) fn is_held(&self) -> bool {
        self.0.strong_count() > 0
    }
}
