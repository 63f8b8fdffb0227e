//! What a node knows of its primary: who that is, and whether it still answers.
//!
//! A standby asks its primary whether it still leads only while someone here wants to know, so an
//! idle cluster with no failure detector sends nothing.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Core;
use crate::replication::error::Result;
use crate::replication::leader::Leader;
use crate::replication::log::Log;
use crate::replication::proto::identity::{Activity, Identity};
use crate::sync::lock;
use crate::{Demand, Publisher, Watermark};

/// How long a standby must have asked in vain, before it tells a candidate that it has no primary.
const SILENCE: Duration = Duration::from_millis(500);
/// How long it listens even so. If it was itself paused, the answer may be waiting in its socket.
const LAST_CHANCE: Duration = Duration::from_millis(25);
/// How long a primary has to show a candidate that it can commit. Standbys look for it every second.
pub(crate) const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);
/// A failure detector asks this many times within its limit.
const QUESTIONS_PER_LIMIT: u32 = 10;

pub(crate) struct Contact {
    /// Counts the times that a primary was heard. A wait on it makes the stream ask.
    heard: (Publisher, Watermark),
    state: Mutex<State>,
}

struct State {
    /// The primary that the node is streaming from.
    leader: Option<Leader>,
    /// Since when a question has gone unanswered, or there has been nobody to ask.
    silent_since: Option<Instant>,
}

/// A stream from a primary. The node knows of none once this is dropped.
pub(crate) struct Connected<'a>(&'a Core);

impl Contact {
    pub(super) fn new() -> Contact {
        let state = Mutex::new(State { leader: None, silent_since: Some(Instant::now()) });
        Contact { heard: crate::watermark(0), state }
    }

    /// Completes when someone waits to hear the primary.
    pub(crate) fn demand(&self) -> Demand<'_> {
        self.heard.0.demand()
    }

    pub(crate) fn note_asked(&self) {
        lock(&self.state).silent_since.get_or_insert_with(Instant::now);
    }

    pub(crate) fn note_heard(&self) {
        lock(&self.state).silent_since = None;
        self.heard.0.advance(self.heard.1.get().get() + 1);
    }

    /// Counts the silence from now, because a candidate that this node has promised needs time to open.
    pub(super) fn expect_successor(&self) {
        lock(&self.state).silent_since = Some(Instant::now());
    }
}

impl Drop for Connected<'_> {
    fn drop(&mut self) {
        lock(&self.0.contact.state).leader = None;
        self.0.contact.note_asked();
        self.0.context.announce_change();
    }
}

impl Core {
    /// Notes that the node has begun to stream from `leader`.
    pub(crate) fn connect_to(&self, leader: Leader) -> Connected<'_> {
        lock(&self.contact.state).leader = Some(leader);
        self.contact.note_heard();
        self.context.announce_change();
        Connected(self)
    }

    /// Returns the primary that this node is, or is streaming from.
    pub(crate) fn leader(&self) -> Option<Leader> {
        match self.log().filter(|_| self.is_primary()) {
            Some(log) => {
                let has_begun = log.leader.iter().any(|it| it.activity() == Activity::Leading);
                has_begun.then(|| self.as_leader(&log))
            }
            None => self.followed(),
        }
    }

    /// Describes this node as the primary that has `log`.
    pub(crate) fn as_leader(&self, log: &Log) -> Leader {
        log.identity().as_leader(self.address.map(|address| address.to_string()))
    }

    /// Returns the primary that this node is streaming from.
    pub(crate) fn followed(&self) -> Option<Leader> {
        lock(&self.contact.state).leader.clone()
    }

    /// Returns `true` if the node is a primary that runs, and has not been deposed.
    fn is_primary(&self) -> bool {
        let log = self.log().filter(|log| self.tenure_leads() && log.is_running());
        log.is_some_and(|log| log.leader.iter().any(|it| it.activity() != Activity::Deposed))
    }

    /// Waits until a primary is heard, after this call, or the node is one itself.
    async fn hear_primary(&self) {
        let heard = &self.contact.heard.1;
        tokio::select! {
            biased;
            () = self.context.wait_for(|| self.is_primary().then_some(())) => {}
            _ = heard.wait(heard.get().get() + 1) => {}
        }
    }

    /// Waits until no primary has been heard for `limit`.
    pub(crate) async fn primary_silent(&self, limit: Duration) {
        loop {
            self.context.wait_for(|| (!self.is_primary()).then_some(())).await;
            if timeout(limit, self.hear_primary()).await.is_err() {
                return;
            }
            sleep(limit / QUESTIONS_PER_LIMIT).await;
        }
    }

    /// Finds out whether a primary can commit, or a standby hears its primary. Returns the identity
    /// that says so.
    pub(crate) async fn probe(&self) -> Result<Identity> {
        let (began, mut is_heard) = (Instant::now(), false);
        let deadline = || {
            let silent_since = lock(&self.contact.state).silent_since.unwrap_or(began);
            (silent_since + SILENCE).clamp(began + LAST_CHANCE, began + CONFIRM_TIMEOUT)
        };
        while !is_heard && Instant::now() < deadline() {
            is_heard = timeout_at(deadline(), self.hear_primary()).await.is_ok();
        }
        let log = self.open_log().await?;
        let is_in_contact = match &log.leader {
            // A barrier touches no disk.
            Some(_) if log.disk_hangs() => false,
            Some(leader) => log.read_barrier(leader, CONFIRM_TIMEOUT).await.is_ok(),
            None => is_heard,
        };
        Ok(Identity { is_in_contact, ..log.identity() })
    }
}
