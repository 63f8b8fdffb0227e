//! A connection to a node, and openraft's network on top of it.

use std::io;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::protocol::{Answer, Failure, Request, Types, Values, encode, receive};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Carries one request at a time, and connects when it has to.
pub(crate) struct Connection {
    address: String,
    idle: Option<TcpStream>,
}

impl Connection {
    pub(crate) fn new(node: &BasicNode) -> Self {
        Self { address: node.addr.clone(), idle: None }
    }

    pub(crate) async fn call<T: DeserializeOwned>(&mut self, request: &Request) -> Answer<T> {
        let exchange = timeout(ANSWER_TIMEOUT, self.exchange(request));
        exchange.await.map_err(Failure::unknown)?.map_err(Failure::unknown)?
    }

    /// The stream is put back only after a whole answer, so a call that fails or is dropped cannot
    /// leave its answer to the next.
    async fn exchange<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<T> {
        let mut stream = match self.idle.take() {
            Some(stream) => stream,
            None => {
                let stream = TcpStream::connect(&self.address).await?;
                stream.set_nodelay(true)?;
                stream
            }
        };
        stream.write_all(&encode(request)?).await?;
        let answer = receive(&mut stream).await?;
        self.idle = Some(stream);
        Ok(answer)
    }

    async fn rpc<T: DeserializeOwned>(
        &mut self,
        request: Request,
    ) -> Result<T, Unreachable<Types>> {
        self.call(&request).await.map_err(Unreachable::from_string)
    }
}

pub(crate) struct Network;

impl RaftNetworkFactory<Types> for Network {
    type Network = Connection;

    async fn new_client(&mut self, _: u64, node: &BasicNode) -> Connection {
        Connection::new(node)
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
