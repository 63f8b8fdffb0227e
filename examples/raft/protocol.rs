//! What nodes and clients say to each other. A message is its length, and then MessagePack.

use std::collections::BTreeMap;
use std::{fmt, io};

use openraft::BasicNode;
use openraft::raft::{AppendEntriesRequest, VoteRequest};
use openraft::type_config::alias::{SnapshotMetaOf, VoteOf};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

/// The largest message. A snapshot is sent as one, so a larger state needs to be sent in parts.
const MESSAGE_BYTES_MAX: usize = 64 << 20;

openraft::declare_raft_types!(pub(crate) Types: D = Set, R = (), Node = BasicNode);

pub(crate) type Values = BTreeMap<String, String>;

/// The one command that goes through the log.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Set {
    pub(crate) key: String,
    pub(crate) value: String,
}

impl fmt::Display for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "set {}", self.key)
    }
}

/// Each is answered with an [`Answer`] of the type that it names.
#[derive(Deserialize, Serialize)]
pub(crate) enum Request {
    /// `StreamAppendResult`
    Append(AppendEntriesRequest<Types>),
    /// `VoteResponse`
    Vote(VoteRequest<Types>),
    /// `VoteResponse`
    PreVote(VoteRequest<Types>),
    /// `SnapshotResponse`
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, Values),
    /// `()`, once this node has stored the members of a new cluster.
    Initialize(BTreeMap<u64, BasicNode>),
    /// `()`, once the node has caught up and can vote.
    AddMember(u64, BasicNode),
    /// [`Leader`], once a quorum has confirmed that this node leads.
    ConfirmLeader,
    /// `()`, once the write is committed.
    Set(Set),
    /// [`Values`], of those of the keys that are set. Any member serves this.
    Get(Vec<String>),
}

pub(crate) type Answer<T> = Result<T, Failure>;

#[derive(Debug, Deserialize, Serialize, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the node does not lead, and did nothing")]
    NotLeader,
    #[error("the request is invalid: {0}")]
    Invalid(String),
    /// The request may have taken effect, or may yet.
    #[error("outcome unknown: {0}")]
    Unknown(String),
}

impl Failure {
    pub(crate) fn unknown(error: impl ToString) -> Self {
        Self::Unknown(error.to_string())
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Leader {
    pub(crate) id: u64,
    pub(crate) term: u64,
    /// Every write that was acknowledged before the request is at or below this index.
    pub(crate) read_index: u64,
    /// The last index that only a snapshot holds.
    pub(crate) purged_index: Option<u64>,
}

pub(crate) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = rmp_serde::to_vec_named(message).map_err(io::Error::other)?;
    check_len(body.len())?;
    Ok([&(body.len() as u32).to_be_bytes()[..], &body].concat())
}

pub(crate) async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<T> {
    rmp_serde::from_slice(&receive_encoded(stream).await?).map_err(io::Error::other)
}

pub(crate) async fn receive_encoded(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let len = stream.read_u32().await? as usize;
    check_len(len)?;
    let mut body = vec![0; len];
    stream.read_exact(&mut body).await?;
    Ok(body)
}

fn check_len(len: usize) -> io::Result<()> {
    if len > MESSAGE_BYTES_MAX {
        return Err(io::Error::other(format!("a message of {len} bytes is over 64 MiB")));
    }
    Ok(())
}
