//! A connection to a node.

use std::io;
use std::time::Duration;

use openraft::BasicNode;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::protocol::{Answer, Failure, Request, encode, receive};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Network;

impl Network {
    pub(crate) fn connect(&self, node: &BasicNode) -> Connection {
        Connection { address: node.addr.clone(), idle: None }
    }
}

/// Carries one request at a time, and connects when it has to.
pub(crate) struct Connection {
    address: String,
    idle: Option<TcpStream>,
}

impl Connection {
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
}
