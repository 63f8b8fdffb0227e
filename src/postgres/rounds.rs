//! Work that is done on demand, once for all who have asked.
//!
//! A round that is under way may have looked at the server too early to see a caller's commit, so
//! a caller waits for the end of a round that has not yet started.

use super::Error;
use crate::{Demand, Publisher, Watermark, watermark};

pub(super) fn rounds() -> (RoundRunner, Rounds) {
    let (start, started) = watermark(0);
    let (finish, finished) = watermark(0);
    (RoundRunner { start, finish, count: 0 }, Rounds { started, finished })
}

/// The handle with which a wait asks for a round.
pub(super) struct Rounds {
    started: Watermark,
    finished: Watermark,
}

impl Rounds {
    pub(super) async fn next(&self) -> Result<(), Error> {
        let finished = self.finished.wait(self.started() + 1).await;
        finished.map(drop).map_err(|_| Error::stopped())
    }

    pub(super) fn started(&self) -> u64 {
        self.started.get().get()
    }
}

/// The handle with which the driver runs rounds. A round that it never finishes is made up for by
/// the next.
pub(super) struct RoundRunner {
    start: Publisher,
    finish: Publisher,
    count: u64,
}

impl RoundRunner {
    pub(super) fn demand(&self) -> Demand<'_> {
        self.finish.demand()
    }

    /// Returns `true` if someone is waiting for a round.
    pub(super) fn is_wanted(&self) -> bool {
        self.finish.watermark().waiting() > 0
    }

    pub(super) fn start(&mut self) {
        self.count += 1;
        self.start.advance(self.count);
    }

    pub(super) fn finish(&self) {
        self.finish.advance(self.count);
    }
}
