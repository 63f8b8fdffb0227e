//! A client, which tries the nodes in turn until one serves it.

use std::time::Duration;

use openraft::BasicNode;
use serde::de::DeserializeOwned;

use crate::connection::{Connection, Network};
use crate::protocol::{Answer, Failure, Leader, Request, Set, Values};

const RETRY_DELAY: Duration = Duration::from_millis(10);

pub(crate) struct Client {
    /// The first is the one that served the last request.
    nodes: Vec<Connection>,
}

impl Client {
    pub(crate) fn new(network: &Network, nodes: impl IntoIterator<Item = BasicNode>) -> Self {
        Self { nodes: nodes.into_iter().map(|node| network.connect(&node)).collect() }
    }

    pub(crate) async fn set(&mut self, key: &str, value: &str) -> Answer<()> {
        self.call(Request::Set(Set { key: key.to_owned(), value: value.to_owned() })).await
    }

    pub(crate) async fn leader(&mut self) -> Answer<Leader> {
        self.call(Request::ConfirmLeader).await
    }

    /// Reads the keys of `expected`, and compares their values.
    pub(crate) async fn check(&mut self, expected: &Values) -> crate::Result {
        let found: Values = self.call(Request::Get(expected.keys().cloned().collect())).await?;
        match expected.iter().find(|&(key, value)| found.get(key) != Some(value)) {
            Some((key, _)) => Err(format!("the write of {key} is lost").into()),
            None => Ok(()),
        }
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
