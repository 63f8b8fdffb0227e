//! `--standbys 0`: commits to a real log, and a reader that follows it and counts them.

use std::path::Path;
use std::sync::Arc;

use commitwait::Lsn;
use commitwait::wal::{Options, ReadStats, RecordReader, TryRead, Wal};
use tokio::task::{JoinHandle, spawn_blocking};

use super::clients::{self, PATIENCE, Target};
use super::report::{LogFigures, Report};
use super::{Args, Cluster};
use crate::failure::Failure;
use commitwait::replication::Durability;

/// What has been read is trimmed this often, so that a long run does not fill the disk.
const TRIM_BYTES: u64 = 256 << 20;

pub async fn run(args: &Args, cluster: &Cluster, dir: &Path) -> Result<Report, Failure> {
    let wal = Options::new().direct_io(args.direct_io).open(dir)?;
    let reader = tokio::spawn(follow(wal.clone(), wal.read_records(Lsn::ZERO)?));
    let target = Arc::new(Local {
        wal: wal.clone(),
        record: args.record(),
        waits: args.durability != Durability::Off,
    });

    let measured = clients::run(target, args.clients, args.duration, PATIENCE).await;
    let closed = wal.close().await;
    let (measured, ()) = (measured?, closed?);

    let ((records, reads), commits) = (reader.await??, measured.latency_ns.len());
    if records != commits {
        return Err(Failure::Failed(format!(
            "{commits} commits left {records} records in the log"
        )));
    }
    let log = Some(LogFigures { flushes: wal.stats().flushes, reads });
    Ok(Report { log, ..Report::new(args, cluster, measured) })
}

struct Local {
    wal: Wal,
    record: Vec<u8>,
    waits: bool,
}

impl Target for Local {
    async fn commit(&self) -> Result<(), Failure> {
        if self.waits {
            self.wal.commit(&self.record).await?;
        } else {
            self.wal.append(&self.record).await?;
        }
        Ok(())
    }
}

/// Reads and checks every record until the log closes, and returns their number.
async fn follow(wal: Wal, mut reader: RecordReader) -> Result<(u64, ReadStats), Failure> {
    let (mut records, mut trimmed) = (0, reader.position());
    let mut trimming: Option<JoinHandle<_>> = None;
    loop {
        match reader.try_read()? {
            TryRead::Ready(_) => records += 1,
            TryRead::CaughtUp => {
                if reader.wait().await.is_err() {
                    return Ok((records, reader.stats()));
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
            // A trim that fails in earnest stops the log, and the close reports that.
            trimming = Some(spawn_blocking(move || wal.trim_blocking(trimmed)));
        }
    }
}
