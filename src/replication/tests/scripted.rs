//! A client that says just what a test tells it to.

use bytes::BytesMut;

use super::{Host, soon};
use crate::replication::error::Result;
use crate::replication::net::link::Link;
use crate::replication::proto::wire::backend::{Message, Row};
use crate::replication::proto::wire::{Timestamp, frontend};
#[cfg(test)]
use crate::replication::proto::{
    configuration::NodeId, wire::command::StandbyOptions, wire::to_json,
};
use crate::replication::{Error, ErrorKind};
use crate::{Ack, Lsn};

pub(super) fn put_reply(out: &mut BytesMut, ack: Ack, wants_answer: bool) {
    frontend::put_reply(out, ack, wants_answer, Timestamp::default());
}

/// The arguments with which one of our standbys starts a stream of `wal` from its beginning.
#[cfg(test)]
pub(super) fn as_standby(wal: &crate::wal::Wal) -> String {
    let (epoch, began) = (wal.latest_epoch().unwrap(), Default::default());
    let options = StandbyOptions { epoch, id: NodeId(1), listens: false, began, fetches: false };
    format!("{} (standby '{}')", super::FIRST, to_json(&options))
}

pub(super) struct Scripted(pub(super) Link);

impl Scripted {
    pub(super) fn dial(host: &Host) -> Scripted {
        Scripted(Link::new(host.port.connect().unwrap(), 4096))
    }

    pub(super) async fn connect(host: &Host, name: &str) -> Scripted {
        let mut client = Scripted::dial(host);
        frontend::put_startup(&mut client.0.output, &[("user", "u"), ("application_name", name)]);
        client.until_ready().await.unwrap();
        client
    }

    /// Connects, and runs `START_REPLICATION` with `arguments`.
    pub(super) async fn stream(host: &Host, name: &str, arguments: impl ToString) -> Scripted {
        let mut client = Scripted::connect(host, name).await;
        client.query(&format!("START_REPLICATION {}", arguments.to_string())).await.unwrap();
        client
    }

    /// The first row of the answer, with NULL as `-`.
    pub(super) async fn query(&mut self, command: &str) -> Result<Vec<String>> {
        frontend::put_query(&mut self.0.output, command);
        let row = self.until_ready().await?;
        Ok(row.into_iter().map(|value| value.unwrap_or("-".into())).collect())
    }

    pub(super) async fn until_ready(&mut self) -> Result<Row> {
        let mut answer = Ok(Row::new());
        loop {
            match self.message().await {
                Ok(Message::Ready | Message::StreamStarts) => return answer,
                Ok(Message::Row(row)) => answer = Ok(row),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::ClosedByPeer => {
                    return answer.and(Err(error));
                }
                Err(error) => answer = Err(error),
            }
        }
    }

    pub(super) async fn message(&mut self) -> Result<Message> {
        soon(self.0.next(Message::take)).await
    }

    /// The next message with data: its position and its bytes.
    pub(super) async fn data(&mut self) -> (Lsn, Vec<u8>) {
        loop {
            if let Message::Data { start, bytes, .. } = self.message().await.unwrap() {
                return (start, bytes.into());
            }
        }
    }

    /// Reads a physical stream up to `end`.
    pub(super) async fn read_to(&mut self, end: Lsn) -> Vec<u8> {
        let mut all = Vec::new();
        loop {
            let (start, bytes) = self.data().await;
            all.extend(&bytes);
            if start.get() + bytes.len() as u64 >= end.get() {
                return all;
            }
        }
    }

    pub(super) async fn reply(&mut self, ack: Ack) {
        put_reply(&mut self.0.output, ack, false);
        self.0.flush().await.unwrap();
    }

    /// Reads until the server ends the connection, and returns why.
    pub(super) async fn error(mut self) -> Error {
        loop {
            if let Err(error) = self.message().await {
                return error;
            }
        }
    }
}
