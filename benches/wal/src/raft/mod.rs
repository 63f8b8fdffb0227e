//! The rate and latency of writes through openraft, on each log store.

#[path = "../../../../tests/openraft/cluster.rs"]
mod cluster;
#[path = "../../../../tests/openraft/memory.rs"]
mod memory;
mod peer;

use std::path::Path;
use std::sync::LazyLock;

use commitwait::openraft_0_10::{Commits, LogStore};
use commitwait::wal::Options;
use openraft::Config;
use openraft::storage::RaftLogStorage;
use tokio::runtime::Runtime;

use self::cluster::{Cluster, Counter, Raft, Types};
use self::peer::Flushing;
use crate::harness::clients::{Log, RECORD, Timings, runtime, tasks};
use crate::harness::{Base, Table, interleave_figures, sample_time};

const CLIENTS: [(&str, usize); 3] = [("1 client", 1), ("32 clients", 32), ("750 clients", 750)];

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

const CONTENDERS: [(&str, Store); 8] = [
    ("commitwait", Store::Commitwait),
    ("commitwait, through `Commits`", Store::CommitwaitProposals),
    ("commitwait, the core task flushes", Store::CommitwaitFlushing),
    ("raft-log, a flush for each append", Store::RaftLog(Flushing::EachAppend, None)),
    ("raft-log, one flush in flight", Store::RaftLog(Flushing::OneInFlight, None)),
    ("raft-log, yielding", Store::RaftLog(Flushing::OneInFlightYielding, None)),
    (
        "raft-log, yielding, 16 MiB files",
        Store::RaftLog(Flushing::OneInFlightYielding, Some(16 << 20)),
    ),
    ("in memory", Store::Memory),
];

/// Measures clusters of `size` nodes. Each runs from the first sample to the last.
pub fn compare(name: &str, size: usize) {
    let (dir, runtime) = (tempfile::tempdir().unwrap(), runtime());
    let clusters = CONTENDERS.map(|(row, store)| {
        let running = runtime.block_on(Running::start(store, &dir.path().join(row), size));
        // This lasts until every log has begun to purge, and those with small files to remove them.
        running.sample(&runtime, 750, 1000);
        running
    });
    let columns = CLIENTS.map(|(_, clients)| {
        interleave_figures(9, &clusters, |running| running.sample(&runtime, clients, 200).figures())
    });
    clusters.iter().for_each(|running| runtime.block_on(running.cluster.stop()));

    for (figure, (suffix, title)) in Timings::TABLES.into_iter().enumerate().take(2) {
        let names = CLIENTS.map(|(column, _)| column);
        let mut table = Table::new(&format!("{name}{suffix}"), title, Base::FirstRow, names);
        for (index, (row, _)) in CONTENDERS.iter().enumerate() {
            table.push(row, columns.iter().map(|column| column[index][figure].clone()));
        }
        table.finish();
    }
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

    fn sample(&self, runtime: &Runtime, clients: usize, millis: u64) -> Timings {
        let (time, nodes) = (sample_time(millis), &self.cluster.nodes);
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
