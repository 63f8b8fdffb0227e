//! What one directory holds, going by its disk and not by what its node says.

use std::ops::Range;

use super::network::Name;
use super::world::note;
use crate::wal::Wal;
use crate::wal::format::record::HEADER_BYTES;
use crate::wal::replica::Summary;
use crate::wal::storage::memory::Memory;
use crate::{Lsn, Policy, Watermark};

/// A directory, as last seen. One that has been replaced stays as it was, because a commit may yet
/// be acknowledged on its word.
pub(super) struct Directory {
    /// The name of the node that runs on it.
    pub(super) name: Name,
    disk: Memory,
    /// The latest opening of its log, and how many there have been.
    pub(super) log: Option<Wal>,
    pub(super) openings: u64,
    /// Where its log began, or last started again.
    began: Lsn,
    /// The parts of the log that it had flushed when it started again.
    earlier: Vec<Range<Lsn>>,
    /// The policies that its primary has been asked for, and has yet to answer about.
    pub(super) changes: Vec<Policy>,
    /// How far it has applied the log, in each of its times as a standby.
    pub(super) applied: Vec<Watermark>,
}

impl Directory {
    pub(super) fn new(name: Name, disk: &Memory) -> Directory {
        let (earlier, applied) = (Vec::new(), Vec::new());
        Directory {
            name,
            disk: disk.clone(),
            log: None,
            openings: 0,
            began: Lsn::ZERO,
            earlier,
            changes: Vec::new(),
            applied,
        }
    }

    /// No opening of a log may lack what an earlier one showed, unless that was set aside.
    pub(super) fn opened(&mut self, log: &Wal) {
        self.openings += 1;
        self.changes.clear();
        let Some(last) = self.log.replace(log.clone()) else {
            self.began = log.summary().origin;
            return;
        };
        let (name, shown, now) = (self.name, last.durable().get(), log.flushed().get());
        let cuts = |wal: &Wal| wal.steps().control(|control| control.cuts);
        if log.start() > last.start() && log.start() == log.end() {
            note(name, "started its log again", format_args!("from {shown} at {now}"));
            self.earlier.push(self.began..last.end());
            self.began = log.start();
            return;
        }
        assert!(log.start() <= last.start(), "{name} lost the start of its log");
        if log.summary().rewinds > last.summary().rewinds {
            return note(name, "set records aside", format_args!("from {shown} to {now}"));
        }
        assert!(now >= shown, "{name} fell from {shown} to {now}");
        if cuts(log) > cuts(&last) {
            note(name, "discarded early bytes", format_args!("up to {}", last.end()));
        }
    }

    /// Returns `true` if a power cut now would leave it with the record, or it had that and has
    /// trimmed it.
    pub(super) fn holds(&self, range: &Range<Lsn>, payload: &[u8]) -> bool {
        let Some(log) = self.log.as_ref().filter(|_| self.began <= range.start) else {
            return self.earlier.iter().any(|it| it.start <= range.start && range.end <= it.end);
        };
        let (mut at, mut rest) = (range.start.get() + HEADER_BYTES as u64, payload);
        while !rest.is_empty() && range.start >= log.start() {
            let offset = at % log.segment_bytes();
            let part;
            (part, rest) = rest.split_at(rest.len().min((log.segment_bytes() - offset) as usize));
            if !self.disk.has_synced(&format!("{:016X}.wal", at - offset), offset as usize, part) {
                return self.has_just_skipped(log, range.end);
            }
            at += part.len() as u64;
        }
        true
    }

    /// Returns `true` if `log` had flushed up to `lsn`, and has been closed in order to start again
    /// beyond that. The next opening is yet to come.
    fn has_just_skipped(&self, log: &Wal, lsn: Lsn) -> bool {
        if !log.flushed().is_closed() || log.flushed().get() < lsn {
            return false;
        }
        // A copy is read, because the disk itself may have a fault.
        let copy = Memory::new(0);
        copy.restore(self.disk.files());
        Summary::load(&copy.dir()).unwrap().is_some_and(|stored| stored.start > log.flushed().get())
    }

    pub(super) fn has_applied(&self, lsn: Lsn) -> bool {
        self.applied.iter().any(|mark| mark.get() >= lsn)
    }
}
