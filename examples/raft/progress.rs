//! Raft's indexes as watermarks.
//!
//! Raft counts entries from 1, so an index is also the exclusive end that a watermark wants.
//!
//! The committed log never changes, so one watermark serves for a node's commit index and one for
//! its applied index. Neither can tell a proposal that it is committed: another leader's entry may
//! be committed at the same index. A leader never overwrites its own log, though. So each term of
//! leadership has a watermark of its own, which is closed before anything from a later term can
//! move it.

use commitwait::{Publisher, WaitError, Watermark, watermark};

/// The publishing side, kept by whoever drives the Raft node.
pub(crate) struct Progress {
    committed: Publisher,
    /// The term that this node leads, and the commit index as of that term.
    leadership: Option<(u64, Publisher)>,
}

impl Progress {
    pub(crate) fn new(committed: Publisher) -> Progress {
        Progress { committed, leadership: None }
    }

    /// Takes the term that the node leads now, if any, and its commit index now. They come
    /// together because one message can depose a leader, replace its entries and commit those.
    pub(crate) fn update(&mut self, leading: Option<u64>, commit_index: u64) {
        if let Some((term, ended)) = self.leadership.take_if(|(term, _)| Some(*term) != leading) {
            ended.close(format!("this node's leadership of term {term} has ended"));
        }
        if let Some(term) = leading {
            let (_, in_term) = self.leadership.get_or_insert_with(|| (term, watermark(0).0));
            in_term.advance(commit_index);
        }
        self.committed.advance(commit_index);
    }

    /// Tracks the entry that this node has appended at `index` since the last update.
    pub(crate) fn proposal(&self, index: u64, applied: Watermark) -> Option<Proposal> {
        let (_, in_term) = self.leadership.as_ref()?;
        Some(Proposal { index, in_term: in_term.watermark(), applied })
    }
}

/// An entry in a leader's log. It may be awaited at any time, or never.
#[derive(Debug)]
pub(crate) struct Proposal {
    index: u64,
    in_term: Watermark,
    applied: Watermark,
}

impl Proposal {
    pub(crate) fn index(&self) -> u64 {
        self.index
    }

    /// Waits until this very entry is committed, and returns its index. After an error the outcome
    /// is unknown: the next leader may keep the entry or overwrite it.
    pub(crate) async fn committed(&self) -> Result<u64, WaitError> {
        self.in_term.wait(self.index).await?;
        Ok(self.index)
    }

    /// Waits until the entry is also applied on the node that took it.
    pub(crate) async fn applied(&self) -> Result<u64, WaitError> {
        // Once the entry is committed, the index can mean no other entry.
        self.applied.wait(self.committed().await?).await?;
        Ok(self.index)
    }
}
