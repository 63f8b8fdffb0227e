//! A watermark that the log both moves and reads.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Error;
use crate::{Publisher, WaitError, Watermark};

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
