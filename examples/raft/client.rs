//! A client, which tries the nodes in turn until one serves it.

use std::time::Duration;

use openraft::BasicNode;
use serde::de::DeserializeOwned;

use crate::network::Connection;
use crate::protocol::{Answer, Failure, Leader, Request, Set};

const RETRY_DELAY: Duration = Duration::from_millis(10);

pub(crate) struct Client {
    /// The first is the one that served the last request.
    nodes: Vec<Connection>,
}

impl Client {
    pub(crate) fn new(nodes: impl IntoIterator<Item = BasicNode>) -> Self {
        Self { nodes: nodes.into_iter().map(|node| Connection::new(&node)).collect() }
    }

    pub(crate) async fn set(&mut self, key: &str, value: &str) -> Answer<()> {
        self.call(Request::Set(Set { key: key.to_owned(), value: value.to_owned() })).await
    }

    pub(crate) async fn leader(&mut self) -> Answer<Leader> {
        self.call(Request::ConfirmLeader).await
    }

    /// Sends `request` until it succeeds, or is found invalid.
    ///
    /// It is sent again after an unknown outcome, so it may take effect twice. That is harmless here,
    /// where each key only ever gets one value. Any other command needs a request id, by which the
    /// state machine can tell a repeat.
    pub(crate) async fn call<T: DeserializeOwned>(&mut self, request: Request) -> Answer<T> {
        loop {
            match self.nodes[0].call(&request).await {
                Err(Failure::NotLeader | Failure::Unknown(_)) => self.nodes.rotate_left(1),
                answer => return answer,
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
}
