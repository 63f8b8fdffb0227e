//! How far the input has got, and why it has stopped, for the message with which the command ends.

use std::fmt::Display;
use std::sync::atomic::AtomicU64;
// Each count has one writer, and no other memory is read on the strength of it.
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::SetOnce;

use crate::failure::Failure;

#[derive(Default)]
pub struct Progress {
    /// The number of lines that are in the log, or on their way into it.
    taken: AtomicU64,
    /// The number of lines whose ends are written to stdout.
    printed: AtomicU64,
    /// Why a line could not be read or appended. That ends the command, whatever the node's role.
    failure: SetOnce<Failure>,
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

    pub fn fail(&self, failure: Failure) {
        _ = self.failure.set(failure);
    }

    /// Waits until the input has failed.
    pub async fn failed(&self) {
        self.failure.wait().await;
    }

    /// Returns the input's failure, if it has failed.
    pub fn outcome(&self) -> Result<(), Failure> {
        self.failure.get().cloned().map_or(Ok(()), Err)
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
