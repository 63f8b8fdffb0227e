//! The whole pipeline: a primary and its standbys, each with a real log, over loopback.

use std::path::Path;
use std::sync::Arc;

use commitwait::replication::{Durability, Listen, Primary, Standby, Url};
use commitwait::wal::{Options, Wal};
use commitwait::{Lsn, Mode, Quorum};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::clients::{self, PATIENCE, Target};
use super::report::{LogFigures, Report};
use super::{Args, Cluster};
use crate::failure::Failure;

/// Each log is trimmed to about this, so that a long run does not fill the disk.
const RETAIN_BYTES: u64 = 64 << 20;

struct Pipeline {
    primary: Primary,
    standbys: Vec<(Standby, Wal)>,
    cluster: Cluster,
    durability: Durability,
    record: Vec<u8>,
}

pub async fn run(args: &Args, cluster: &Cluster, dir: &Path) -> Result<Report, Failure> {
    let pipeline = Arc::new(Pipeline::start(args, cluster, dir).await?);
    let Pipeline { primary, standbys, .. } = &*pipeline;
    let mut stopped = JoinSet::new();
    for (standby, _) in standbys.clone() {
        stopped.spawn(async move { standby.stopped().await });
    }
    let measured = tokio::select! {
        measured = clients::run(Arc::clone(&pipeline), args.clients, args.duration, PATIENCE) => measured?,
        Some(Ok(Err(error))) = stopped.join_next() => return Err(error.into()),
    };

    pipeline.catch_up().await?;
    let stats = primary.wal().stats();
    let counters = args.durability.mode().map(|_| primary.counters());
    for (standby, _) in standbys {
        standby.shutdown().await?;
    }
    primary.shutdown().await?;
    let log = Some(LogFigures { flushes: stats.flushes, reads: stats.reads });
    Ok(Report { counters, log, ..Report::new(args, cluster, measured) })
}

impl Pipeline {
    async fn start(args: &Args, cluster: &Cluster, dir: &Path) -> Result<Pipeline, Failure> {
        let options = Options::new().direct_io(args.direct_io);
        let primary = Primary::builder(dir.join("primary"))
            .log_options(options.clone())
            .retain_bytes(RETAIN_BYTES)
            .policy(cluster.policy.clone())
            .send_early(args.send_early)
            .listen(Listen::on("127.0.0.1:0").max_connections(Quorum::MAX_STANDBYS))
            .open()
            .await?;
        let url =
            Url::from(primary.local_addr().ok_or_else(|| stalled("the primary has no address"))?);

        // One at a time, since the order in which they connect breaks ties under FIRST.
        let mut standbys = Vec::new();
        for (number, name) in cluster.names.iter().enumerate() {
            let builder =
                Standby::builder(dir.join(format!("standby-{number}")), url.clone(), name);
            let standby =
                builder.log_options(options.clone()).retain_bytes(RETAIN_BYTES).open().await?;
            let first = primary.wal().append([]).await?;
            reach(&standby, first.end).await?;
            let wal = standby.wal().ok_or_else(|| stalled("a standby has no log"))?;
            standbys.push((standby, wal));
        }
        let (cluster, durability) = (cluster.clone(), args.durability);
        Ok(Pipeline { primary, standbys, cluster, durability, record: args.record() })
    }

    /// Every standby must end up with every record, which it checks as it stores it.
    async fn catch_up(&self) -> Result<(), Failure> {
        for (standby, _) in &self.standbys {
            reach(standby, self.primary.wal().end()).await?;
        }
        Ok(())
    }
}

async fn reach(standby: &Standby, lsn: Lsn) -> Result<(), Failure> {
    loop {
        let before = standby.applied().get();
        match timeout(PATIENCE, standby.applied().wait(lsn)).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(ended)) => {
                return Err(standby.stopped().await.map_or_else(Failure::from, |()| ended.into()));
            }
            Err(_) if standby.applied().get() > before => {}
            Err(_) => {
                return Err(stalled(&format!("a standby stands at {before}, short of {lsn}")));
            }
        }
    }
}

fn stalled(reason: &str) -> Failure {
    Failure::Failed(format!("stall: {reason}"))
}

impl Target for Pipeline {
    async fn commit(&self) -> Result<(), Failure> {
        let lsn = self.primary.commit(&self.record, self.durability).await?.lsn();
        let Some(mode) = self.durability.mode() else { return Ok(()) };
        // These are the standbys' own logs, not what they have said of them.
        self.cluster.check_commit(lsn, |i| match (mode, &self.standbys[i]) {
            (Mode::Write, (_, wal)) => wal.end(),
            (Mode::Flush, (_, wal)) => wal.flushed().get(),
            (Mode::Apply, (standby, _)) => standby.applied().get(),
        })
    }
}
