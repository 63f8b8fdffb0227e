//! The counters of a system, in a form that can be added and subtracted.

use commitwait::Counters;
use commitwait::wal;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// The quorum's counters, if commits wait on one.
    pub quorum: Option<QuorumCounts>,
    /// The log's counters, if there is one.
    pub log: Option<LogCounts>,
}

#[derive(Clone, Copy)]
pub struct QuorumCounts {
    pub wakeups: u64,
    pub releases: u64,
    pub fast_path_hits: u64,
}

#[derive(Clone, Copy)]
pub struct LogCounts {
    pub flushes: u64,
    buffer_bytes: u64,
    file_bytes: u64,
}

impl Counts {
    pub fn new(quorum: Option<Counters>, log: Option<wal::Counters>) -> Counts {
        Counts {
            quorum: quorum.map(|Counters { wakeups, releases, fast_path_hits, .. }| QuorumCounts {
                wakeups,
                releases,
                fast_path_hits,
            }),
            log: log.map(|wal::Counters { flushes, reads, .. }| LogCounts {
                flushes,
                buffer_bytes: reads.buffer_bytes,
                file_bytes: reads.file_bytes,
            }),
        }
    }

    pub fn since(&self, earlier: &Counts) -> Counts {
        self.combine(earlier, |now, then| now - then)
    }

    pub fn plus(&self, other: &Counts) -> Counts {
        self.combine(other, |ours, theirs| ours + theirs)
    }

    fn combine(&self, other: &Counts, operation: fn(u64, u64) -> u64) -> Counts {
        Counts {
            quorum: self.quorum.zip(other.quorum).map(|(a, b)| QuorumCounts {
                wakeups: operation(a.wakeups, b.wakeups),
                releases: operation(a.releases, b.releases),
                fast_path_hits: operation(a.fast_path_hits, b.fast_path_hits),
            }),
            log: self.log.zip(other.log).map(|(a, b)| LogCounts {
                flushes: operation(a.flushes, b.flushes),
                buffer_bytes: operation(a.buffer_bytes, b.buffer_bytes),
                file_bytes: operation(a.file_bytes, b.file_bytes),
            }),
        }
    }
}

impl LogCounts {
    pub fn buffer_hit_rate(&self) -> Option<f64> {
        let total = self.buffer_bytes + self.file_bytes;
        (total > 0).then(|| self.buffer_bytes as f64 / total as f64)
    }
}
