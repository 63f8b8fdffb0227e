//! openraft's network, on top of connections to the nodes.

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;

use crate::connection::{Connection, Network};
use crate::protocol::{Request, Types, Values};

impl Connection {
    async fn rpc<T: DeserializeOwned>(
        &mut self,
        request: Request,
    ) -> Result<T, Unreachable<Types>> {
        self.call(&request).await.map_err(Unreachable::from_string)
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Connection;

    async fn new_client(&mut self, _: u64, node: &BasicNode) -> Connection {
        self.connect(node)
    }
}

impl RaftNetworkV2<Types> for Connection {
    type SnapshotData = Values;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let result: StreamAppendResult<Types> = self.rpc(Request::Append(request)).await?;
        Ok(result.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.rpc(Request::Vote(request)).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.rpc(Request::PreVote(request)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Values>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Ok(self.rpc(Request::Snapshot(vote, snapshot.meta, snapshot.snapshot)).await?)
    }
}
