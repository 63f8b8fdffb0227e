//! How far a run has come.

use std::fmt;
use std::time::Duration;

use super::units::{counted, grouped};

/// A part of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The load runs for the [warm-up](super::Load::warmup).
    WarmUp,
    /// The load runs for the [duration](super::Load::duration).
    Measure,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Phase::WarmUp => "warming up",
            Phase::Measure => "measuring",
        })
    }
}

/// How far a phase has come. It prints as one line.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The phase that is running.
    pub phase: Phase,
    /// Its clients.
    pub clients: usize,
    /// How long it has run.
    pub elapsed: Duration,
    /// How long it is to run.
    pub duration: Duration,
    /// Its commits so far. Clients hand theirs in by batches, so this lags a little.
    pub commits: u64,
    /// Whether this is the phase's last news.
    pub is_last: bool,
}

impl Progress {
    /// Returns the text that rewrites a terminal's line with this progress, or wipes it at the end.
    pub fn for_terminal(&self) -> String {
        if self.is_last { "\r\x1b[K".into() } else { format!("\r\x1b[K{self}") }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (elapsed, duration) = (self.elapsed.as_secs_f64(), self.duration.as_secs_f64());
        let rate = grouped((self.commits as f64 / elapsed.max(1e-3)) as u64);
        let (phase, clients) = (self.phase, counted(self.clients as u64, "client"));
        write!(f, "{phase}, {clients}: {elapsed:.1} of {duration:.1} s, {rate} commits/s")
    }
}
