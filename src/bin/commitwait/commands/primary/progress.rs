//! How far the input has got, for the message of a primary that ends before its commits do.

use std::fmt::Display;
use std::sync::atomic::AtomicU64;
// Each count has one writer, and no other memory is read on the strength of it.
use std::sync::atomic::Ordering::Relaxed;

use crate::failure::Failure;

#[derive(Default)]
pub struct Progress {
    /// The number of lines that are in the log, or on their way into it.
    taken: AtomicU64,
    /// The number of lines whose ends are written to stdout.
    printed: AtomicU64,
}

impl Progress {
    pub fn set_taken(&self, lines: u64) {
        self.taken.store(lines, Relaxed);
    }

    pub fn set_printed(&self, lines: u64) {
        self.printed.store(lines, Relaxed);
    }

    pub fn printed(&self) -> u64 {
        self.printed.load(Relaxed)
    }

    pub fn is_all_reported(&self) -> bool {
        self.printed() >= self.taken.load(Relaxed)
    }

    /// The failure to end with now, if any line may be committed and is not reported.
    pub fn unreported(&self, why: impl Display) -> Option<Failure> {
        let (first, last) = (self.printed() + 1, self.taken.load(Relaxed));
        (first <= last).then(|| {
            Failure::OutcomeUnknown(format!(
                "outcome unknown: {why}; lines {first} to {last} may be committed, and are not \
                 reported"
            ))
        })
    }
}
