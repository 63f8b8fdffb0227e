//! One node: openraft on a `LogStore`, with writes and reads that wait through `Commits`.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use commitwait::openraft_0_10::{Commits, LogStore, ProposalError};
use commitwait::wal::Options;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::raft::StreamAppendResult;
use openraft::storage::Snapshot;
use openraft::{BasicNode, ChangeMembers, Config, Raft, ReadPolicy, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use crate::Result;
use crate::machine::Machine;
use crate::network::{Connection, Network};
use crate::protocol::{Answer, Failure, Leader, Request, Set, Types, Values, encode, receive};

/// What a node prints before its address.
pub(crate) const LISTENING: &str = "listening on ";

/// An entry that is too large for one message could never commit, so a write is checked first.
pub(crate) const WRITE_BYTES_MAX: usize = 64 << 10;

const READ_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Deserialize, Serialize)]
pub(crate) struct Settings {
    pub(crate) id: u64,
    pub(crate) dir: PathBuf,
    pub(crate) address: SocketAddr,
}

/// Runs a node until its input ends or it fails.
pub(crate) async fn run(settings: Settings) -> Result {
    // Segments are small and snapshots frequent, so that a short run purges and frees some log.
    let options = Options::new().segment_bytes(64 << 10);
    let config = Config {
        snapshot_policy: SnapshotPolicy::LogsSinceLast(500),
        max_in_snapshot_log_to_keep: 100,
        heartbeat_interval: 100,
        election_timeout_min: 300,
        election_timeout_max: 600,
        enable_pre_vote: Some(true),
        ..Config::default()
    };
    let store = LogStore::open_with(settings.dir.join("log"), &options)?;
    let (log, machine) = (store.handle(), Machine::new(&settings.dir));
    let config = Arc::new(config.validate()?);
    let raft = Raft::new(settings.id, config, Network, store, machine.clone()).await?;
    let node = Node { commits: Commits::new(&raft), raft, machine };

    let listener = TcpListener::bind(settings.address).await?;
    println!("{LISTENING}{}", listener.local_addr()?);
    tokio::select! {
        result = node.accept(listener) => result?,
        // No entry has this index, so the wait ends when the node fails, and says why.
        result = node.commits.applied().wait(u64::MAX) => result.map(drop)?,
        () = end_of_input() => {}
    }
    node.raft.shutdown().await?;
    Ok(log.close().await?)
}

/// The input ends with the process that started this one, so no node is left behind.
async fn end_of_input() {
    let (ended, end) = oneshot::channel();
    std::thread::spawn(|| ended.send(io::copy(&mut io::stdin(), &mut io::sink())));
    _ = end.await;
}

#[derive(Clone)]
struct Node {
    raft: Raft<Types, Machine>,
    commits: Commits<Types, Machine>,
    machine: Machine,
}

impl Node {
    async fn set(&self, set: Set) -> Answer<()> {
        if set.key.len() + set.value.len() > WRITE_BYTES_MAX {
            return Err(Failure::Invalid("a key and its value may take 64 KiB".into()));
        }
        // This needs no timeout: it ends with the term, or when the leader loses its quorum.
        let commit = async { self.commits.propose(set).await?.committed().await };
        commit.await.map(drop).map_err(|error| match error {
            ProposalError::NotLeader(_) => Failure::NotLeader,
            ProposalError::Unknown { reason, .. } => Failure::Unknown(reason),
            error => Failure::unknown(error),
        })
    }

    /// A linearizable read, on any member.
    async fn get(&self, keys: Vec<String>) -> Answer<Values> {
        let leader: Leader = match self.raft.as_leader() {
            Ok(_) => self.confirm_leader().await?,
            Err(forward) => {
                let leader = forward.leader_node.ok_or(Failure::NotLeader)?;
                Connection::new(&leader).call(&Request::ConfirmLeader).await?
            }
        };
        let applied = self.commits.applied().wait_timeout(leader.read_index, READ_TIMEOUT);
        applied.await.map_err(Failure::unknown)?;
        Ok(self.machine.get(keys))
    }

    async fn confirm_leader(&self) -> Answer<Leader> {
        let confirmed = self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
        let log_id = *confirmed.map_err(|_| Failure::NotLeader)?.log_id();
        let purged = self.raft.metrics().borrow_watched().purged;
        Ok(Leader {
            id: log_id.leader_id.node_id,
            term: log_id.leader_id.term,
            read_index: log_id.index,
            purged_index: purged.map(|log_id| log_id.index),
        })
    }

    /// The new node is a learner until it has caught up, so that it cannot hold commits back.
    async fn add_member(&self, id: u64, node: BasicNode) -> Answer<()> {
        self.raft.add_learner(id, node, true).await.map_err(Failure::unknown)?;
        let change = self.raft.change_membership(ChangeMembers::AddVoterIds([id].into()), false);
        change.await.map(drop).map_err(Failure::unknown)
    }

    async fn accept(&self, listener: TcpListener) -> io::Result<()> {
        loop {
            let (stream, _) = listener.accept().await?;
            tokio::spawn(self.clone().serve(stream));
        }
    }

    /// Answers requests until the peer leaves, or sends something else.
    async fn serve(self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        loop {
            let answer = self.answer(receive(&mut stream).await?).await?;
            stream.write_all(&answer).await?;
        }
    }

    async fn answer(&self, request: Request) -> io::Result<Vec<u8>> {
        fn forward(
            result: std::result::Result<impl Serialize, impl ToString>,
        ) -> io::Result<Vec<u8>> {
            encode(&result.map_err(Failure::unknown))
        }

        match request {
            Request::Append(request) => {
                let result = self.raft.append_entries(request).await;
                forward(result.map(|it| -> StreamAppendResult<Types> { it.map_err(Into::into) }))
            }
            Request::Vote(request) => forward(self.raft.vote(request).await),
            Request::PreVote(request) => forward(self.raft.pre_vote(request).await),
            Request::Snapshot(vote, meta, snapshot) => {
                forward(self.raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await)
            }
            Request::Initialize(members) => forward(self.raft.initialize(members).await),
            Request::AddMember(id, node) => encode(&self.add_member(id, node).await),
            Request::ConfirmLeader => encode(&self.confirm_leader().await),
            Request::Set(set) => encode(&self.set(set).await),
            Request::Get(keys) => encode(&self.get(keys).await),
        }
    }
}
