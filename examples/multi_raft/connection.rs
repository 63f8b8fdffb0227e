//! One connection to each node, which carries the requests of all groups at once.
//!
//! A request goes with its group, and follows a number of 8 bytes. Its answer follows that number too.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use openraft::BasicNode;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::protocol::{Answer, Failure, Request, encode, receive_encoded};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// An encoded request, and where its encoded answer goes.
type Call = (Vec<u8>, oneshot::Sender<Vec<u8>>);

/// The tasks that own the connections, by address. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Peers(Arc<Mutex<HashMap<String, mpsc::UnboundedSender<Call>>>>);

impl Peers {
    pub(crate) fn network(&self, group: u64) -> Network {
        Network { peers: self.clone(), group }
    }
}

/// One group's share of the connections.
#[derive(Clone)]
pub(crate) struct Network {
    peers: Peers,
    group: u64,
}

impl Network {
    pub(crate) fn connect(&self, node: &BasicNode) -> Connection {
        let mut peers = self.peers.0.lock().unwrap();
        let calls = peers.entry(node.addr.clone()).or_insert_with(|| {
            let (calls, queue) = mpsc::unbounded_channel();
            tokio::spawn(keep_connected(node.addr.clone(), queue));
            calls
        });
        Connection { calls: calls.clone(), group: self.group }
    }
}

/// Reaches one group on one node.
pub(crate) struct Connection {
    calls: mpsc::UnboundedSender<Call>,
    group: u64,
}

impl Connection {
    pub(crate) async fn call<T: DeserializeOwned>(&mut self, request: &Request) -> Answer<T> {
        let (sender, answer) = oneshot::channel();
        let request = encode(&(self.group, request)).map_err(Failure::unknown)?;
        self.calls.send((request, sender)).map_err(Failure::unknown)?;
        let answer = timeout(ANSWER_TIMEOUT, answer).await.map_err(Failure::unknown)?;
        let answer = answer.map_err(|_| Failure::unknown("the connection has failed"))?;
        rmp_serde::from_slice(&answer).map_err(Failure::unknown)?
    }
}

/// Connects whenever there is a call. A connection that fails drops the calls that it has taken.
async fn keep_connected(address: String, mut queue: mpsc::UnboundedReceiver<Call>) {
    while let Some(first) = queue.recv().await {
        _ = exchange(&address, first, &mut queue).await;
    }
}

async fn exchange(
    address: &str,
    first: Call,
    queue: &mut mpsc::UnboundedReceiver<Call>,
) -> io::Result<()> {
    let mut stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (input, mut output) = stream.split();
    let unanswered = Mutex::new(HashMap::new());
    let send = async {
        let (mut calls, mut number) = (vec![first], 0_u64);
        loop {
            let mut bytes = Vec::new();
            for (request, sender) in calls.drain(..) {
                number += 1;
                unanswered.lock().unwrap().insert(number, sender);
                bytes.extend(number.to_be_bytes().into_iter().chain(request));
            }
            output.write_all(&bytes).await?;
            if queue.recv_many(&mut calls, usize::MAX).await == 0 {
                return Ok(());
            }
        }
    };
    let receive = async {
        let mut input = BufReader::new(input);
        loop {
            let (number, answer) = (input.read_u64().await?, receive_encoded(&mut input).await?);
            if let Some(sender) = unanswered.lock().unwrap().remove(&number) {
                _ = sender.send(answer);
            }
        }
    };
    tokio::select! {
        ended = send => ended,
        ended = receive => ended,
    }
}
