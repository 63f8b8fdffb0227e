//! `--standbys 0`: commits to a real log, and a reader that follows it and counts them.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use commitwait::replication::Durability;
use commitwait::wal::{RecordReader, TryRead, Wal};
use commitwait::{Lsn, Publisher};
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};

use super::{Background, Commit, Counts, System};
use crate::failure::Failure;
use crate::load::checker::check_flushed;
use crate::load::faults::Faults;
use crate::load::plan::Plan;

/// What has been read is trimmed this often, so that a long run does not fill the disk.
const TRIM_BYTES: u64 = 256 << 20;

pub struct Local {
    wal: Wal,
    record: Vec<u8>,
    waits: bool,
    read: Progress,
}

/// Where the reader was when it last caught up.
#[derive(Clone)]
struct Progress {
    position: Publisher,
    records: Publisher,
}

impl Local {
    pub fn start(plan: &Plan, dir: &Path, background: Background) -> Result<Local, Failure> {
        let wal = plan.args.log_options().open(dir)?;
        let [position, records] = [wal.end(), Lsn::ZERO].map(|lsn| commitwait::watermark(lsn).0);
        let read = Progress { position, records };
        background.spawn(follow(wal.clone(), wal.read_records(Lsn::ZERO)?, read.clone()));
        let waits = plan.args.durability != Durability::Off;
        Ok(Local { wal, record: plan.record(), waits, read })
    }
}

impl Commit for Local {
    async fn commit(&self) -> Result<(), Failure> {
        if self.waits {
            check_flushed(&self.wal, self.wal.commit(&self.record).await?.end)?;
        } else {
            self.wal.append(&self.record).await?;
        }
        Ok(())
    }
}

impl System for Local {
    fn start_outages(self: &Arc<Self>, _: &Faults) -> JoinSet<Result<(), Failure>> {
        JoinSet::new()
    }

    async fn wait_for_catch_up(&self) -> Result<(), Failure> {
        let end = self.wal.end();
        self.wal.wait(end).await?;
        self.read.position.watermark().wait(end).await?;
        Ok(())
    }

    fn counts(&self) -> Counts {
        Counts::new(None, Some(self.wal.counters()))
    }

    async fn finish(&self, records: RangeInclusive<u64>) -> Result<(), Failure> {
        self.wal.close().await?;
        let (commits, found) = (records.start(), self.read.records.watermark().get().get());
        if records.contains(&found) {
            return Ok(());
        }
        Err(Failure::Failed(format!("{commits} commits left {found} records in the log")))
    }
}

/// Reads and checks every record until the log closes, and publishes their number.
async fn follow(wal: Wal, mut reader: RecordReader, progress: Progress) -> Result<(), Failure> {
    let (mut records, mut trimmed) = (0, reader.position());
    let mut trimming: Option<JoinHandle<_>> = None;
    loop {
        match reader.try_read()? {
            TryRead::Ready(_) => records += 1,
            TryRead::CaughtUp => {
                progress.records.advance(records);
                progress.position.advance(reader.position());
                if reader.wait().await.is_err() {
                    return Ok(());
                }
            }
            TryRead::NeedsFiles => {
                reader = spawn_blocking(move || reader.fetch_blocking().map(|()| reader)).await??;
            }
        }
        let is_due = reader.position().get() - trimmed.get() >= TRIM_BYTES;
        if is_due && trimming.as_ref().is_none_or(JoinHandle::is_finished) {
            trimmed = reader.position();
            let wal = wal.clone();
            // A trim that fails with an I/O error stops the log, and the close reports that.
            trimming = Some(spawn_blocking(move || wal.trim_blocking(trimmed)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_last_check_counts_the_records() {
        for (commits, passes) in [(1, false), (2, true), (3, false)] {
            let dir = tempfile::tempdir().unwrap();
            let plan = Plan::of(&["--standbys", "0"]);
            let local = Local::start(&plan, dir.path(), Background::new().0).unwrap();
            tokio::try_join!(local.commit(), local.commit()).unwrap();
            local.wait_for_catch_up().await.unwrap();
            assert_eq!(local.finish(commits..=commits).await.is_ok(), passes);
        }
    }
}
