//! The counters of a system, in a form that can be subtracted.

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
        Counts {
            quorum: self.quorum.zip(earlier.quorum).map(|(now, then)| QuorumCounts {
                wakeups: now.wakeups - then.wakeups,
                releases: now.releases - then.releases,
                fast_path_hits: now.fast_path_hits - then.fast_path_hits,
            }),
            log: self.log.zip(earlier.log).map(|(now, then)| LogCounts {
                flushes: now.flushes - then.flushes,
                buffer_bytes: now.buffer_bytes - then.buffer_bytes,
                file_bytes: now.file_bytes - then.file_bytes,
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
