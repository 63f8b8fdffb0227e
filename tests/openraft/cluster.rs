//! openraft nodes in one process, on any log store. The benchmark uses this file too.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, RwLock};

use futures::{Stream, TryStreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::storage::{EntryResponder, RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::{
    LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf,
};
use openraft::{
    BasicNode, Config, EntryPayload, RaftNetworkFactory, RaftNetworkV2, RaftSnapshotBuilder,
    StoredMembership,
};

openraft::declare_raft_types!(pub(crate) Types: D = String, R = u64);

pub(crate) type Raft = openraft::Raft<Types, Counter>;

/// A snapshot's data is the counter's total.
type Snapshot = SnapshotOf<Types, u64>;

/// A state machine that adds up the lengths of its requests, and answers each with the total.
#[derive(Clone, Default)]
pub(crate) struct Counter {
    total: u64,
    applied: SnapshotMetaOf<Types>,
    snapshot: Arc<Mutex<Option<Snapshot>>>,
}

impl RaftStateMachine<Types> for Counter {
    type SnapshotData = u64;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(request) => self.total += request.len() as u64,
                EntryPayload::Membership(members) => {
                    self.applied.last_membership =
                        StoredMembership::new(Some(entry.log_id), members);
                }
            }
            responder.into_iter().for_each(|responder| responder.send(self.total));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        total: u64,
    ) -> io::Result<()> {
        (self.total, self.applied) = (total, meta.clone());
        self.build_snapshot().await.map(drop)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.snapshot.lock().unwrap().clone())
    }
}

impl RaftSnapshotBuilder<Types> for Counter {
    type SnapshotData = u64;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let built = Snapshot { meta: self.applied.clone(), snapshot: self.total };
        let mut current = self.snapshot.lock().unwrap();
        if current.as_ref().is_none_or(|it| it.meta.last_log_id <= built.meta.last_log_id) {
            *current = Some(built.clone());
        }
        Ok(built)
    }
}

/// The nodes that can reach each other.
pub(crate) type Connected = Arc<RwLock<BTreeMap<u64, Raft>>>;

/// Carries a message by calling the node that it is for.
#[derive(Clone)]
struct Link {
    connected: Connected,
    from: u64,
    to: u64,
}

impl Link {
    fn peer(&self) -> Result<Raft, Unreachable<Types>> {
        let connected = self.connected.read().unwrap();
        let peer = connected.get(&self.to).filter(|_| connected.contains_key(&self.from));
        peer.cloned().ok_or_else(|| Unreachable::from_string("the link is cut"))
    }
}

impl RaftNetworkFactory<Types> for Link {
    type Network = Self;

    async fn new_client(&mut self, to: u64, _: &BasicNode) -> Self {
        Self { to, ..self.clone() }
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = u64;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(self.peer()?.append_entries(request).await.map_err(Unreachable::from_string)?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.peer()?.vote(request).await.map_err(Unreachable::from_string)?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: Snapshot,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let response = self.peer()?.install_full_snapshot(vote, snapshot).await;
        Ok(response.map_err(Unreachable::from_string)?)
    }
}

/// Nodes that are numbered from 0. They hold an election only when they are told to.
pub(crate) struct Cluster {
    pub(crate) nodes: Vec<Raft>,
    pub(crate) connected: Connected,
}

impl Cluster {
    /// Starts a node on each store, and waits until node 0 has committed an entry as their leader.
    pub(crate) async fn start(stores: Vec<impl RaftLogStorage<Types>>, config: Config) -> Self {
        let config = Arc::new(Config { enable_elect: false, ..config }.validate().unwrap());
        let (mut nodes, connected) = (Vec::new(), Connected::default());
        for (id, store) in (0..).zip(stores) {
            let link = Link { connected: Arc::clone(&connected), from: id, to: id };
            let node = Raft::new(id, Arc::clone(&config), link, store, Counter::default());
            let node = node.await.unwrap();
            connected.write().unwrap().insert(id, node.clone());
            nodes.push(node);
        }
        let members = (0..nodes.len() as u64).map(|id| (id, BasicNode::default()));
        nodes[0].initialize(members.collect::<BTreeMap<_, _>>()).await.unwrap();
        nodes[0].wait(None).applied_index_at_least(Some(1), "the first term").await.unwrap();
        Self { nodes, connected }
    }

    pub(crate) async fn stop(&self) {
        self.connected.write().unwrap().clear();
        for node in &self.nodes {
            node.shutdown().await.unwrap();
        }
    }
}
