//! The usual raft-rs loop, with a log in memory that is never compacted.

use std::collections::HashMap;
use std::time::Duration;

use commitwait::Watermark;
use raft::StateRole;
use raft::prelude::{Config, Message, RawNode};
use raft::storage::MemStorage;
use tokio::sync::{mpsc, oneshot};

use crate::network::Network;
use crate::progress::{Progress, Proposal};

pub(crate) const TICK: Duration = Duration::from_millis(10);

pub(crate) enum Request {
    Step(Box<Message>),
    Propose(String, oneshot::Sender<Option<Proposal>>),
    /// Asks for the leader's commit index, confirmed by a majority.
    ReadIndex(oneshot::Sender<u64>),
}

pub(crate) struct Driver {
    node: RawNode<MemStorage>,
    network: Network,
    progress: Progress,
    applied: Watermark,
    /// The pending reads, by their numbers.
    reads: HashMap<u64, oneshot::Sender<u64>>,
    reads_started: u64,
    ticks: u64,
}

impl Driver {
    pub(crate) fn new(
        id: u64,
        log: MemStorage,
        network: Network,
        progress: Progress,
        applied: Watermark,
    ) -> raft::Result<Driver> {
        // With `check_quorum` a leader that is cut off steps down, which ends its clients' waits.
        let config = Config { id, check_quorum: true, pre_vote: true, ..Config::default() };
        let node = RawNode::new(&config, log, &slog::Logger::root(slog::Discard, slog::o!()))?;
        let reads = HashMap::new();
        Ok(Driver { node, network, progress, applied, reads, reads_started: 0, ticks: 0 })
    }

    pub(crate) async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Request>) {
        let mut ticks = tokio::time::interval(TICK);
        loop {
            tokio::select! {
                _ = ticks.tick() => self.tick(),
                Some(request) = inbox.recv() => self.handle(request),
            }
            while self.node.has_ready() {
                self.handle_ready();
            }
            let raft = &self.node.raft;
            let leading = (raft.state == StateRole::Leader).then_some(raft.term);
            self.progress.update(leading, raft.raft_log.committed);
            self.node.advance_apply_to(self.applied.get().into());
        }
    }

    fn tick(&mut self) {
        self.node.tick();
        self.ticks += 1;
        // Raft drops a read silently when there is no leader, or a message is lost.
        self.reads.retain(|_, reader| !reader.is_closed());
        for &read in self.reads.keys() {
            self.node.read_index(self.tag(read));
        }
    }

    /// Names one attempt at a read. A retry must not reuse a tag: the leader would take late
    /// confirmations of the first attempt for new ones, and answer every read queued in between.
    fn tag(&self, read: u64) -> Vec<u8> {
        [read, self.node.raft.id, self.ticks].map(u64::to_be_bytes).concat()
    }

    fn handle(&mut self, request: Request) {
        match request {
            // Raft refuses only messages from unknown peers, and local messages that arrive over
            // the network.
            Request::Step(message) => drop(self.node.step(*message)),
            Request::Propose(item, reply) => drop(reply.send(self.propose(item))),
            Request::ReadIndex(reply) => {
                self.reads_started += 1;
                self.node.read_index(self.tag(self.reads_started));
                self.reads.insert(self.reads_started, reply);
            }
        }
    }

    fn propose(&mut self, item: String) -> Option<Proposal> {
        // A follower would forward the proposal, and never learn its index.
        if self.node.raft.state != StateRole::Leader {
            return None;
        }
        self.node.propose(vec![], item.into_bytes()).ok()?;
        self.progress.proposal(self.node.raft.raft_log.last_index(), self.applied.clone())
    }

    fn handle_ready(&mut self) {
        let mut ready = self.node.ready();
        self.network.send(ready.take_messages());

        let mut log = self.node.store().wl();
        log.append(ready.entries()).expect("Raft's entries follow on from its log");
        if let Some(state) = ready.hs() {
            log.set_hardstate(state.clone());
        }
        drop(log);
        self.network.send(ready.take_persisted_messages());

        for read in ready.take_read_states() {
            let number = read.request_ctx.first_chunk().copied().map(u64::from_be_bytes);
            if let Some(reader) = number.and_then(|number| self.reads.remove(&number)) {
                let _ = reader.send(read.index);
            }
        }
        self.network.send(self.node.advance_append(ready).take_messages());
    }
}
