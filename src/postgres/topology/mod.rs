//! Answers "does this server hold this token?" for the monitor and the reader.
//!
//! It has no socket and no clock. It takes in what the [probes](super::probe) have found, and
//! credits a server only with what they prove. A position alone proves nothing, because two
//! servers can write different WAL at the same positions of the same timeline.
//!
//! | conclusion | proof | where |
//! |---|---|---|
//! | A primary holds a token | It is the token's origin, or replayed the token before its promotion | `node.rs` |
//! | A standby has applied a token | Its walreceiver met the primary's challenge, and it has replayed that far | `node.rs` |
//! | A walsender's row is about this primary's WAL | Replay has advanced twice on that connection | `followers.rs` |

mod followers;
mod lineage;
mod node;
#[cfg(test)]
mod tests;

use self::followers::Followers;
use self::lineage::Lineage;
use self::node::Node;
use super::Token;
use super::probe::{Primary, Recovery, Server, ServerId, Snapshot, Stream};

const DIVERGED: &str = "it has replayed WAL that this primary lacks, so it must be rebuilt";

#[derive(Clone, Debug, Default)]
pub(super) struct Topology {
    /// For each host that has answered, by its index, the server that it last led to.
    hosts: Vec<(usize, ServerId)>,
    nodes: Vec<Node>,
    /// The last poll's primary, and its replication connections.
    polled: Option<(Primary, Followers)>,
    /// The positions that a server has used twice in one run, as one does that is restored from an
    /// image of its memory. A token this low could mean either WAL.
    reused: Lineage,
}

impl Topology {
    /// Returns `true` if a query on `server` sees the token's commit. A primary is taken to have all
    /// the tokens of its own run.
    pub(super) fn has_applied(&self, server: ServerId, token: Token) -> bool {
        self.node(server).is_some_and(|node| node.has_applied(token)) && !self.reused.covers(token)
    }

    /// Returns `true` if `server` has the token's commit to pass on, whether or not it has applied it.
    pub(super) fn can_send(&self, server: ServerId, token: Token) -> bool {
        self.node(server).is_some_and(|node| node.held().covers(token))
            && !self.reused.covers(token)
    }

    /// Returns `true` if the standby `server` is behind the token, and may yet get its commit.
    pub(super) fn may_get(&self, server: ServerId, token: Token) -> bool {
        self.node(server).is_some_and(|node| node.may_get(token))
    }

    /// Returns `true` if `server` streams from an upstream that has yet to be identified.
    pub(super) fn wants_survey(&self, server: ServerId) -> bool {
        self.node(server).is_some_and(Node::wants_survey)
    }

    /// Takes in a look at one host, unless it may be older than the last look at the same server,
    /// which can have come by another host or another task.
    pub(super) fn record(&mut self, look: &Recovery) {
        if self.node(look.server.id).is_none_or(|node| node.server.answered <= look.server.asked) {
            self.update(look);
            self.inherit();
        }
    }

    /// Takes in a poll of the primary, which must be newer than the last. Notes on each of its
    /// standbys what is proven.
    pub(super) fn record_poll(&mut self, snapshot: &mut Snapshot) {
        let primary = snapshot.primary;
        let server = Server { primary: Some(primary), ..snapshot.server };
        self.update(&Recovery { server, startup: None, receiver: None });

        let earlier = self.polled.take().filter(|(earlier, _)| primary.continues(earlier));
        let mut followers = earlier.map(|(_, followers)| followers).unwrap_or_default();
        followers.record(snapshot);
        self.polled = Some((primary, followers));

        for standby in &mut snapshot.standbys {
            let mut streams = self.nodes.iter().filter_map(Node::stream);
            standby.identified =
                streams.any(|s| s.upstream == server.id && s.senders.contains(&standby.id));
            let is_it =
                |node: &Node| node.has_diverged_from(&primary) && node.goes_by(&standby.name);
            if self.nodes.iter().any(is_it) {
                standby.excluded = Some(DIVERGED);
            }
        }
        self.record_senders(snapshot);
    }

    /// Credits the identified standbys with what their walsenders report in a recorded poll.
    pub(super) fn record_senders(&mut self, Snapshot { primary, standbys, .. }: &Snapshot) {
        self.nodes.iter_mut().for_each(|node| node.record_senders(primary, standbys));
        self.inherit();
    }

    /// Takes in the connections that a survey has proven.
    pub(super) fn add_streams(&mut self, streams: &[Stream]) {
        for stream in streams {
            let mut primaries = self.nodes.iter().filter_map(|node| node.server.primary);
            let Some(primary) = primaries.find(|p| p.origin == stream.origin) else { continue };
            if let Some(node) = self.node_mut(stream.standby)
                && !node.has_diverged_from(&primary)
            {
                node.attach(stream);
            }
        }
        self.inherit();
    }

    fn update(&mut self, look: &Recovery) {
        let Server { id, host, primary, .. } = look.server;
        self.hosts.retain(|&(other, _)| other != host);
        self.hosts.push((host, id));
        self.nodes.retain(|node| self.hosts.iter().any(|&(_, id)| id == node.server.id));

        if let (Some(now), Some(earlier)) = (primary, self.node(id).and_then(|n| n.server.primary))
            && now.origin == earlier.origin
            && now.flushed < earlier.flushed
        {
            self.reused.add(earlier.token());
            self.nodes.iter_mut().for_each(Node::forget);
        }
        if self.node(id).is_none() {
            self.nodes.push(Node::new(look));
        }
        if let Some(node) = self.node_mut(id) {
            node.record(look);
        }
    }

    /// Passes what each server holds on to those that stream from it, until nothing changes.
    fn inherit(&mut self) {
        for _ in 0..self.nodes.len() {
            let mut has_changed = false;
            for index in 0..self.nodes.len() {
                let node = &self.nodes[index];
                // A look from before the upstream changed timelines may show WAL that it has dropped.
                let upstream = node.stream().and_then(|stream| self.node(stream.upstream));
                let upstream = upstream.filter(|upstream| upstream.timeline() >= node.timeline());
                let held = upstream.map(Node::held).unwrap_or_default();
                has_changed |= self.nodes[index].inherit(&held);
            }
            if !has_changed {
                return;
            }
        }
    }

    fn node(&self, id: ServerId) -> Option<&Node> {
        self.nodes.iter().find(|node| node.server.id == id)
    }

    fn node_mut(&mut self, id: ServerId) -> Option<&mut Node> {
        self.nodes.iter_mut().find(|node| node.server.id == id)
    }
}
