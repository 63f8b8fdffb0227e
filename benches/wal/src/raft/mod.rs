//! The rate and latency of writes through openraft, on each log store.

#[path = "../../../../tests/openraft/cluster.rs"]
mod cluster;
#[path = "../../../../tests/openraft/memory.rs"]
mod memory;
mod peer;

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use commitwait::openraft_0_10::{Commits, LogStore};
use commitwait::wal::Options;
use openraft::Config;
use openraft::storage::RaftLogStorage;
use tokio::runtime::Runtime;

use self::cluster::{Cluster, Counter, Raft, Types};
use self::peer::Flushing;
use crate::harness::clients::{Log, RECORD, Timings, runtime, tasks};
use crate::harness::logs::{self, Contender, Sampler};
use crate::harness::sample_time;

/// Letters, as many as a record has bytes.
static REQUEST: LazyLock<String> =
    LazyLock::new(|| RECORD.iter().map(|byte| char::from(b'a' + byte % 26)).collect());

#[derive(Clone, Copy)]
enum Store {
    Commitwait,
    /// The same store, whose clients write through `Commits` and not through `client_write`.
    CommitwaitProposals,
    CommitwaitFlushing,
    RaftLog(Flushing, Option<usize>),
    Memory,
}

const OURS: [(&str, Store); 4] = [
    ("commitwait", Store::Commitwait),
    ("through `Commits`", Store::CommitwaitProposals),
    ("the core task flushes", Store::CommitwaitFlushing),
    ("no log, in memory", Store::Memory),
];

const RAFT_LOG: [(&str, Store); 6] = [
    ("each append, 5 µs", Store::RaftLog(Flushing::EachAppend { wait_micros: 5 }, None)),
    ("each append, 100 µs", Store::RaftLog(Flushing::EachAppend { wait_micros: 100 }, None)),
    ("one in flight", Store::RaftLog(Flushing::OneInFlight, None)),
    ("yielding", Store::RaftLog(Flushing::Yielding, None)),
    ("yielding, 16 MiB files", Store::RaftLog(Flushing::Yielding, Some(16 << 20))),
    ("from a task", Store::RaftLog(Flushing::FromTask, None)),
];

/// Measures clusters of `size` nodes. Each runs from the first sample to the last.
pub fn compare(name: &str, size: usize) {
    let (dir, runtime) = (tempfile::tempdir().unwrap(), runtime());
    let start = |(row, store)| {
        let running = runtime.block_on(Running::start(store, &dir.path().join(row), size));
        // This lasts until every log has begun to purge, and those with small files to remove them.
        running.sample(&runtime, 750, sample_time(1000));
        (row, running)
    };
    let (ours, theirs) = (OURS.map(start), RAFT_LOG.map(start));
    logs::compare(
        name,
        &[1, 8, 32, 750],
        &ours.each_ref().map(|(row, running)| Contender::new(row, running.sampler(&runtime))),
        &[Contender::best_of(
            "raft-log",
            theirs.iter().map(|(way, it)| (way, it.sampler(&runtime))),
        )],
    );
    ours.iter().chain(&theirs).for_each(|(_, running)| runtime.block_on(running.cluster.stop()));
}

struct Running {
    cluster: Cluster,
    commits: Option<Commits<Types, Counter>>,
}

impl Running {
    async fn start(store: Store, dir: &Path, size: usize) -> Self {
        let cluster = match store {
            Store::Commitwait | Store::CommitwaitProposals | Store::CommitwaitFlushing => {
                let flushes = matches!(store, Store::CommitwaitFlushing);
                let options = Options::new().block_executor_to_flush(flushes);
                start(dir, size, |dir| LogStore::open_with(dir, &options).unwrap()).await
            }
            Store::RaftLog(flushing, file_bytes) => {
                start(dir, size, |dir| peer::Store::open(dir, flushing, file_bytes)).await
            }
            Store::Memory => start(dir, size, |_| memory::Store::default()).await,
        };
        let proposes = matches!(store, Store::CommitwaitProposals);
        Self { commits: proposes.then(|| Commits::new(&cluster.nodes[0])), cluster }
    }

    fn sampler<'a>(&'a self, runtime: &'a Runtime) -> Sampler<'a> {
        Box::new(|clients, time| self.sample(runtime, clients, time))
    }

    fn sample(&self, runtime: &Runtime, clients: usize, time: Duration) -> Timings {
        let nodes = &self.cluster.nodes;
        runtime.block_on(async {
            let timings = match &self.commits {
                Some(commits) => tasks(commits, clients, time).await,
                None => tasks(&nodes[0], clients, time).await,
            };
            // A follower that lags would otherwise catch up during another contender's turn.
            let last = nodes[0].client_write(String::new()).await.unwrap().log_id.index;
            for node in nodes {
                node.wait(None).applied_index_at_least(Some(last), "the sample").await.unwrap();
            }
            timings
        })
    }
}

/// Starts a cluster with openraft's defaults, but with timeouts that a busy machine cannot reach.
async fn start<S: RaftLogStorage<Types>>(
    dir: &Path,
    size: usize,
    open: impl Fn(&Path) -> S,
) -> Cluster {
    let stores = (0..size).map(|id| {
        let dir = dir.join(id.to_string());
        std::fs::create_dir_all(&dir).unwrap();
        open(&dir)
    });
    let config = Config {
        heartbeat_interval: 1000,
        election_timeout_min: 10_000,
        election_timeout_max: 20_000,
        ..Config::default()
    };
    Cluster::start(stores.collect(), config).await
}

impl Log for Raft {
    async fn commit_record(&self) {
        self.client_write(REQUEST.clone()).await.unwrap();
    }
}

impl Log for Commits<Types, Counter> {
    async fn commit_record(&self) {
        self.propose(REQUEST.clone()).await.unwrap().applied().await.unwrap();
    }
}
