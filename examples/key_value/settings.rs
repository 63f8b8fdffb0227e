//! What a node is told. It is the same at every start.

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;

use commitwait::Policy;
use commitwait::replication::Url;
use serde::{Deserialize, Serialize};

use crate::Result;

/// The environment variable that holds a node's [`Settings`], as JSON.
pub(crate) const VARIABLE: &str = "KEY_VALUE_NODE";

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Settings {
    pub(crate) name: String,
    pub(crate) dir: PathBuf,
    /// Every node, this one included.
    pub(crate) members: Vec<Member>,
    /// The passwords with which the nodes follow each other, and take over.
    pub(crate) password: String,
    pub(crate) admin_password: String,
    /// How far the log grows between two snapshots.
    pub(crate) snapshot_bytes: u64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) replication: SocketAddr,
    pub(crate) http: SocketAddr,
}

impl Settings {
    /// Returns this process's settings, if it was started as a node.
    pub(crate) fn from_environment() -> Result<Option<Settings>> {
        Ok(env::var(VARIABLE).ok().map(|json| serde_json::from_str(&json)).transpose()?)
    }

    pub(crate) fn own(&self) -> Result<&Member> {
        let own = self.members.iter().find(|member| member.name == self.name);
        Ok(own.ok_or_else(|| format!("{} is not among the members", self.name))?)
    }

    /// Returns a URL that lists every member, so that it serves whichever of them leads.
    pub(crate) fn hosts(&self) -> Result<Url> {
        let hosts = Vec::from_iter(self.members.iter().map(|it| it.replication.to_string()));
        Ok(format!("postgres://{}", hosts.join(",")).parse::<Url>()?.or_password(&self.password))
    }

    /// Returns a majority of the members, such as `ANY 2 (a, b, c)`. The primary is one of them.
    pub(crate) fn policy(&self) -> Result<Policy> {
        let names = Vec::from_iter(self.members.iter().map(|member| member.name.as_str()));
        Ok(format!("ANY {} ({})", names.len() / 2 + 1, names.join(", ")).parse()?)
    }
}
