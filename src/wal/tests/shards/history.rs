//! Changes shards as an input says, beside a plain model of what they should hold.

use std::collections::BTreeMap;
use std::error::Error as StdError;

use super::*;
use crate::fuzz::{Input, reach};
use crate::wal::{AppendError, CommitError};

type Outcome<T = ()> = Result<T, Box<dyn StdError>>;

/// What each shard that is not blank holds.
pub(super) type Contents = BTreeMap<u64, Model>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Model {
    trimmed: u64,
    records: Vec<Bytes>,
    value: Option<Bytes>,
}

/// Stands for some bytes: it is their length and their checksum.
type Bytes = (usize, u32);

fn digest(bytes: &[u8]) -> Bytes {
    (bytes.len(), crc32c::crc32c(bytes))
}

#[derive(Clone, Debug)]
enum Change {
    Append(Vec<u8>),
    Truncate(u64),
    Trim(u64),
    Restart(u64),
    Value(Vec<u8>),
    Remove,
}

impl Model {
    fn last(&self) -> u64 {
        self.trimmed + self.records.len() as u64
    }

    /// Returns `false` if the change must be refused.
    fn apply(&mut self, change: &Change) -> bool {
        match *change {
            Change::Append(ref record) => self.records.push(digest(record)),
            Change::Truncate(index) if index < self.trimmed => return false,
            Change::Truncate(index) => self.records.truncate((index - self.trimmed) as usize),
            Change::Trim(index) if index > self.last() => return false,
            Change::Trim(index) => {
                self.records.drain(..index.saturating_sub(self.trimmed) as usize);
                self.trimmed = self.trimmed.max(index);
            }
            Change::Restart(0) => return false,
            Change::Restart(index) => (self.trimmed, self.records) = (index - 1, Vec::new()),
            Change::Value(ref value) => self.value = Some(digest(value)),
            Change::Remove => *self = Self::default(),
        }
        true
    }
}

/// Reads the shards that have these `ids`.
pub(super) fn contents(shards: &Shards, ids: Range<u64>) -> Result<Contents, Error> {
    let read = |id| {
        let shard = shards.shard(id);
        let records = shard.read_range_blocking(.., u64::MAX)?;
        let trimmed = shard.last_index() - records.len() as u64;
        assert!(records.iter().zip(1..).all(|((index, _), nth)| index == trimmed + nth));
        let records = records.iter().map(|(_, record)| digest(record)).collect();
        Ok((id, Model { trimmed, records, value: shard.value().as_deref().map(digest) }))
    };
    shards.ids().into_iter().filter(|id| ids.contains(id)).map(read).collect()
}

/// What the shards have been asked, and what they have confirmed.
pub(super) struct History {
    /// The shards that this history changes. The first is only ever appended to.
    ids: Range<u64>,
    /// The contents after each change, from the last that was confirmed on. A crash must leave one
    /// of them. No two records are equal, so that also rules out the return of a removed one.
    possible: Vec<Contents>,
    written: u64,
}

impl History {
    pub(super) fn new(ids: Range<u64>) -> Self {
        Self { written: ids.start << 32, ids, possible: vec![Contents::default()] }
    }

    fn latest(&self) -> &Contents {
        self.possible.last().unwrap()
    }

    #[track_caller]
    pub(super) fn assert_latest(&self, shards: &Shards) {
        assert_eq!(contents(shards, self.ids.clone()).unwrap(), *self.latest());
    }

    /// Takes `steps` steps, or stops when the log fails.
    pub(super) fn run(&mut self, shards: &Shards, input: &mut Input<'_>, steps: usize) -> Outcome {
        (0..steps).try_for_each(|_| self.step(shards, input))
    }

    fn step(&mut self, shards: &Shards, input: &mut Input<'_>) -> Outcome {
        match input.below(16) {
            0..9 => self.write(shards, input)?,
            9..12 => {
                // The garbage is what makes the others move.
                let (id, record) = (self.ids.end - 1, self.bytes(shards.max_record_bytes() / 2));
                let last = self.latest().get(&id).map_or(0, Model::last);
                let changes = [(id, Change::Append(record)), (id, Change::Trim(last + 1))];
                self.submit(shards, &changes, false)?;
            }
            12 => while shards.wal().writer().prepare_step() {},
            13 => assert_eq!(contents(shards, self.ids.clone())?, *self.latest()),
            _ => {
                let end = shards.wal().end().get();
                shards.compact_blocking()?;
                if shards.wal().end().get() > end + 200 {
                    reach("a move");
                }
            }
        }
        Ok(())
    }

    fn write(&mut self, shards: &Shards, input: &mut Input<'_>) -> Outcome {
        let count = input.pick(&[1, 1, 2, 4]);
        // Each has 40 bytes of framing, and up to 7 of padding.
        let len_max = (shards.max_record_bytes() / count).saturating_sub(48).min(600) as usize;
        let changes: Vec<_> = (0..count).map(|_| self.choose(input, len_max)).collect();
        self.submit(shards, &changes, input.one_in(3))
    }

    fn choose(&mut self, input: &mut Input<'_>, len_max: usize) -> (u64, Change) {
        let id = self.ids.start + input.below(self.ids.clone().count()) as u64;
        let model = self.latest().get(&id).cloned().unwrap_or_default();
        // This may be one beyond either end.
        let index = (model.trimmed + input.below(model.records.len() + 3) as u64).saturating_sub(1);
        let change = match input.below(16) {
            kind if kind < 8 || id == self.ids.start => {
                Change::Append(self.bytes(input.below(len_max + 1) as u64))
            }
            8 | 9 => Change::Truncate(index),
            10 | 11 => Change::Trim(index),
            12 => Change::Restart(input.pick(&[index, 0, 1, 1000])),
            13 | 14 => Change::Value(self.bytes(len_max.min(40) as u64)),
            _ => Change::Remove,
        };
        (id, change)
    }

    fn bytes(&mut self, len: u64) -> Vec<u8> {
        self.written += 1;
        payload(self.written, len as usize)
    }

    fn submit(&mut self, shards: &Shards, changes: &[(u64, Change)], waits: bool) -> Outcome {
        let (mut unit, mut next, mut is_valid) = (Unit::new(), self.latest().clone(), true);
        let mut indexes = Vec::new();
        for &(id, ref change) in changes {
            let model = next.entry(id).or_default();
            is_valid &= model.apply(change);
            match *change {
                Change::Append(ref record) => {
                    indexes.push(model.last());
                    unit.append(id, record)
                }
                Change::Truncate(index) => unit.truncate_after(id, index),
                Change::Trim(index) => unit.trim_through(id, index),
                Change::Restart(index) => unit.restart_at(id, index),
                Change::Value(ref value) => unit.set_value(id, value),
                Change::Remove => unit.remove(id),
            };
        }
        next.retain(|_, model| *model != Model::default());

        let result = if waits {
            shards.commit_unit_blocking(&unit)
        } else {
            shards.append_unit_blocking(&unit).map_err(CommitError::Refused)
        };
        match result {
            Err(CommitError::Refused(AppendError::Index(_))) if !is_valid => {
                reach("a bad index");
                return Ok(());
            }
            Err(error @ CommitError::Refused(AppendError::Failed(_))) => return Err(error.into()),
            Err(CommitError::Refused(error)) => panic!("{changes:?} were refused: {error}"),
            _ => assert!(is_valid, "{changes:?} were accepted"),
        }
        self.possible.push(next);
        assert_eq!(result?, indexes);
        if waits {
            self.possible.drain(..self.possible.len() - 1);
        }
        Ok(())
    }

    /// Opens the shards after a crash, and checks what they hold. That is confirmed from then on.
    pub(super) fn recover(&mut self, disk: &Memory, options: &Options) -> Shards {
        let shards = try_open(disk, options).unwrap();
        let found = contents(&shards, self.ids.clone()).unwrap();
        assert!(self.possible.contains(&found), "{found:?} is not among {:?}", self.possible);
        if found != *self.latest() {
            reach("a crash that loses unconfirmed changes");
        }
        self.possible = vec![found];
        shards
    }
}
