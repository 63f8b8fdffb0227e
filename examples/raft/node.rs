//! One member of a group: openraft on a `LogStore`, with writes and reads that wait through `Commits`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use commitwait::openraft_0_10::{Commits, LogStore, ProposalError};
use openraft::async_runtime::watch::WatchReceiver;
use openraft::raft::StreamAppendResult;
use openraft::storage::Snapshot;
use openraft::{BasicNode, ChangeMembers, Config, Raft, ReadPolicy};
use serde::Serialize;

use crate::Result;
use crate::connection::Network;
use crate::machine::Machine;
use crate::protocol::{Answer, Failure, Leader, Request, Set, Types, Values, encode};

/// An entry that is too large for one message could never commit, so a write is checked first.
pub(crate) const WRITE_BYTES_MAX: usize = 64 << 10;

const READ_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Node {
    raft: Raft<Types, Machine>,
    commits: Commits<Types, Machine>,
    machine: Machine,
    network: Network,
}

impl Node {
    pub(crate) async fn start(
        id: u64,
        config: Config,
        network: Network,
        store: LogStore<Types>,
        machine: Machine,
    ) -> Result<Self> {
        let config = Arc::new(config.validate()?);
        let raft = Raft::new(id, config, network.clone(), store, machine.clone()).await?;
        Ok(Self { commits: Commits::new(&raft), raft, machine, network })
    }

    /// Waits until the node fails, and says why.
    pub(crate) async fn failed(&self) -> Result {
        // No entry has this index.
        Ok(self.commits.applied().wait(u64::MAX).await.map(drop)?)
    }

    pub(crate) async fn shut_down(&self) -> Result {
        Ok(self.raft.shutdown().await?)
    }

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
                self.network.connect(&leader).call(&Request::ConfirmLeader).await?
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

    /// Returns the answer to `request`, encoded.
    pub(crate) async fn answer(&self, request: Request) -> io::Result<Vec<u8>> {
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
