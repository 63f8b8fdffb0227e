//! A primary in this process, and its standbys in another, over loopback.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use commitwait::Policy;
use commitwait::replication::{Durability, Listen, Primary, Standby, StreamStatus};
use commitwait::wal::Options;
use tempfile::TempDir;

use super::harness::clients::{Log, RECORD, Timings, runtime, tasks};

const CHILD: &str = "--standbys";

#[derive(Clone, Copy)]
pub(crate) struct Setup {
    /// The number of standbys. Commits wait for the primary and enough of them for a majority.
    pub(crate) standbys: usize,
    /// The size of a standby's files and of its buffers. It retains four times this.
    pub(crate) standby_bytes: u64,
    pub(crate) send_early: bool,
}

impl Setup {
    /// One standby, and the default options.
    pub(crate) const PAIR: Setup = Setup { standbys: 1, standby_bytes: 16 << 20, send_early: true };
}

pub(crate) struct Cluster {
    primary: Primary,
    standbys: Child,
    _dir: TempDir,
}

impl Cluster {
    /// Starts the cluster. The program's `main` must begin with [`serve_if_child`].
    pub(crate) async fn start(setup: Setup) -> Cluster {
        let dir = tempfile::tempdir().unwrap();
        let primary = Primary::builder(dir.path().join("primary"))
            .retain_bytes(64 << 20)
            .policy(Policy::any(setup.standbys.div_ceil(2), names(setup.standbys)).unwrap())
            .send_early(setup.send_early)
            .listen(Listen::on("127.0.0.1:0"))
            .open()
            .await
            .unwrap();
        let standbys = Command::new(std::env::current_exe().unwrap())
            .arg(CHILD)
            .arg(dir.path())
            .arg(format!("postgres://{}", primary.local_addr().unwrap()))
            .args([setup.standbys.to_string(), setup.standby_bytes.to_string()])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let cluster = Cluster { primary, standbys, _dir: dir };
        cluster.primary.commit(&*RECORD, Durability::Local).await.unwrap();
        cluster.catch_up(setup.standbys).await;
        cluster
    }

    /// Runs the clients. The time for the rate ends when every standby has flushed every commit.
    pub(crate) async fn sample(
        &self,
        clients: usize,
        level: Durability,
        time: Duration,
    ) -> Timings {
        let standbys = self.primary.status().streams.len();
        let start = Instant::now();
        let mut timings = tasks(&Committer(self.primary.clone(), level), clients, time).await;
        let committing = start.elapsed();
        self.catch_up(standbys).await;
        timings.rate *= committing.div_duration_f64(start.elapsed());
        timings
    }

    async fn catch_up(&self, standbys: usize) {
        let (start, end) = (Instant::now(), self.primary.wal().end());
        let has_all = |stream: &&StreamStatus| stream.ack.flush >= end;
        while self.primary.status().streams.iter().filter(has_all).count() < standbys {
            assert!(start.elapsed().as_secs() < 60, "standbys are stuck: {:?}", self.primary);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // This closes the child's input first, which ends it.
        self.standbys.wait().unwrap();
    }
}

#[derive(Clone)]
struct Committer(Primary, Durability);

impl Log for Committer {
    async fn commit_record(&self) {
        assert!(self.0.commit(&*RECORD, self.1).await.unwrap().is_replicated());
    }
}

pub(crate) fn names(standbys: usize) -> impl Iterator<Item = String> {
    (0..standbys).map(|index| format!("s{index}"))
}

/// In the process that [`Cluster::start`] made, runs the standbys until its input closes.
pub(crate) fn serve_if_child() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [CHILD, dir, url, standbys, bytes] = args.iter().map(|arg| &**arg).collect::<Vec<_>>()[..]
    else {
        return;
    };
    let (runtime, bytes) = (runtime(), bytes.parse().unwrap());
    let open = |name: String| {
        let builder = Standby::builder(Path::new(dir).join(&name), url.parse().unwrap(), name)
            .log_options(Options::new().segment_bytes(bytes).buffer_bytes(bytes))
            .retain_bytes(4 * bytes);
        runtime.block_on(builder.open()).unwrap()
    };
    let _standbys: Vec<_> = names(standbys.parse().unwrap()).map(open).collect();
    std::io::read_to_string(std::io::stdin()).unwrap();
    std::process::exit(0);
}
