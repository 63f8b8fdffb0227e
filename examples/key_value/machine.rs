//! The state that every node builds from the log. It depends on nothing but the writes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a record of the log holds.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Write {
    pub(crate) id: RequestId,
    pub(crate) key: String,
    pub(crate) change: Change,
}

/// A client makes one write at a time, and gives each a higher number. A retry keeps its number.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct RequestId {
    pub(crate) client: String,
    pub(crate) number: u64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) enum Change {
    Set(String),
    Append(String),
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Machine {
    values: BTreeMap<String, String>,
    /// Each client's latest write. This is part of the state, so that a retry is recognised after a
    /// take-over, and by a node that has started from a snapshot.
    latest: BTreeMap<String, Done>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Done {
    number: u64,
    length: usize,
}

impl Machine {
    /// A write that is in the log twice takes effect only the first time.
    pub(crate) fn apply(&mut self, Write { id, key, change }: Write) {
        if self.latest.get(&id.client).is_some_and(|done| done.number >= id.number) {
            return;
        }
        let value = self.values.entry(key).or_default();
        match change {
            Change::Set(text) => *value = text,
            Change::Append(text) => value.push_str(&text),
        }
        self.latest.insert(id.client, Done { number: id.number, length: value.len() });
    }

    pub(crate) fn get(&self, key: &str) -> Option<String> {
        self.values.get(key).cloned()
    }

    /// Returns the length that a write left its value with, if it is its client's latest.
    pub(crate) fn length_after(&self, id: &RequestId) -> Option<usize> {
        self.latest.get(&id.client).filter(|done| done.number == id.number).map(|done| done.length)
    }
}
