//! Writes a log through failed writes, failed syncs, kills and power cuts, and remembers what its
//! writers were promised. None of these faults may lose a flushed record or stop the log opening.

use super::super::*;
use super::faults::{arm, interrupt};
use super::image::{Files, Image};
use super::{assert_durable, assert_tidy};
use crate::fuzz::{Input, reach};
use crate::wal::View;
use crate::wal::format::control::Control;
use crate::wal::format::record::{HEADER_BYTES, framed_bytes};
use crate::wal::storage::memory::Fault;

/// What was written, and the files that it left.
pub(super) struct Past {
    /// The options of the last writer.
    pub(super) options: Options,
    pub(super) records: Vec<Entry>,
    pub(super) units: Vec<Range<Lsn>>,
    flushed: Lsn,
    pub(super) control: Control,
    pub(super) files: Files,
    /// The last writer ended in a power cut, so all that the files show is on the disk.
    pub(super) lost_power: bool,
}

impl Past {
    pub(super) fn write(disk: &Memory, input: &mut Input<'_>) -> Past {
        // With the larger buffers, a record can be longer than a window and than a segment.
        let buffer_bytes = input.pick(&[TINY, 8 * TINY]);
        let options = tiny().segment_bytes(TINY << input.below(3)).buffer_bytes(buffer_bytes);
        let mut wal = options.open_in(&disk.dir()).unwrap();
        let mut past = Past {
            options,
            records: Vec::new(),
            units: Vec::new(),
            flushed: wal.end(),
            control: wal.writer().control(Control::clone),
            files: Files::new(),
            lost_power: false,
        };
        for lives_left in (0..=input.pick(&[0, 0, 1, 2])).rev() {
            if input.one_in(2) {
                past.reach_a_reused_segment(&wal, input);
            }
            for _ in 0..input.below(24) {
                past.step(&wal, buffer_bytes / 2, input);
            }
            if input.one_in(4) {
                // A record of zeros is valid as soon as its header is written, however long it is.
                past.append(&wal, vec![vec![0; input.below(buffer_bytes as usize / 2 - 32)]]);
            }
            past.stop(disk, &wal, input);
            if lives_left > 0 {
                wal = past.restart(disk, input);
            }
        }
        Past { control: disk.dir().require_control().unwrap(), files: disk.files(), ..past }
    }

    fn step(&mut self, wal: &Wal, unit_bytes_max: u64, input: &mut Input<'_>) {
        let longest = |count| unit_bytes_max as usize / count - 2 * HEADER_BYTES;
        match input.below(16) {
            0..9 => {
                let count = input.pick(&[1, 1, 2, 3]);
                self.append(wal, (0..count).map(|_| data(longest(count), input)).collect());
            }
            9 => {
                let data = data(longest(1), input);
                (0..4).for_each(|_| self.append(wal, vec![data.clone()]));
            }
            10 => {
                // The next header then starts a segment, or straddles two.
                let taken = wal.end().get() + input.pick(&[24, 24, 16]);
                let len = taken.next_multiple_of(wal.segment_bytes()) - taken;
                self.append(wal, vec![payload(len, longest(1).min(len as usize))]);
            }
            11..14 => _ = wal.writer().flush_step(),
            14 => while wal.writer().prepare_step() {},
            _ => _ = wal.trim_blocking(self.somewhere(input)).unwrap(),
        }
    }

    /// Writes equal records until the log's end is in a reused file. Their size divides a
    /// segment's, so a later record of that size has the same bytes as the one that it replaces.
    fn reach_a_reused_segment(&mut self, wal: &Wal, input: &mut Input<'_>) {
        let len = input.pick(&[1024, 2048]) - HEADER_BYTES;
        let segments = &wal.writer().source.segments;
        while !segments.is_reused(wal.end().get()).unwrap() {
            self.append(wal, vec![payload(len as u64, len)]);
            wal.writer().flush_step();
            wal.trim_blocking(segments.base(wal.end().get()) + len as u64).unwrap();
            while wal.writer().prepare_step() {}
        }
    }

    fn append(&mut self, wal: &Wal, unit: Vec<Vec<u8>>) {
        let range = wal.append_unit_blocking(&unit).unwrap();
        let mut start = range.start.get();
        for data in unit {
            let end = start + framed_bytes(data.len() as u64);
            self.records.push((Lsn::new(start)..Lsn::new(end), data));
            start = end;
        }
        self.units.push(range);
    }

    /// Ends a writer. Mostly a fault strikes while it flushes, trims or closes.
    fn stop(&mut self, disk: &Memory, wal: &Wal, input: &mut Input<'_>) {
        let fault = (!input.one_in(4)).then(|| arm(disk, 8, input));
        if input.one_in(8) {
            _ = wal.trim_blocking(self.somewhere(input));
        }
        _ = wal.close_blocking();
        self.flushed = wal.flushed().get();
        disk.clear_hook();
        disk.kill();
        // What a reader is shown must last too, but no reader can make up for a failed sync.
        if fault == Some(Fault::Halt) && input.one_in(4) {
            let shown = View::open_in(&disk.dir()).unwrap().end();
            assert!(shown >= self.flushed, "a view ends at {shown}, below {}", self.flushed);
            self.flushed = shown;
        }
        self.lost_power = input.one_in(2);
        if self.lost_power {
            disk.cut_power();
        }
    }

    /// Opens the log again. All that it then shows counts as flushed.
    fn restart(&mut self, disk: &Memory, input: &mut Input<'_>) -> Wal {
        self.options = self.options.clone().max_unsynced_bytes(input.pick(&[TINY, TINY, 6000]));
        while input.one_in(2) {
            let open = || self.options.open_in(&disk.dir()).map(|wal| wal.flushed().get());
            self.flushed = interrupt(disk, input, open).unwrap_or_default().max(self.flushed);
        }
        let wal = self.options.open_in(&disk.dir()).unwrap();
        let end = wal.end();
        assert!(end >= self.flushed, "the log ends at {end}, below {}", self.flushed);
        assert!(self.is_boundary(end), "no unit ends at {end}");
        assert!(replay(&wal) == self.between(wal.start()..end), "the records differ");
        assert_tidy(&disk.files(), end);
        self.records.retain(|(range, _)| range.end <= end);
        self.units.retain(|range| range.end <= end);
        self.flushed = end;
        if input.one_in(2) {
            assert_durable(disk);
            return self.options.open_in(&disk.dir()).unwrap();
        }
        wal
    }

    /// A position, which is mostly the start of a record.
    pub(super) fn somewhere(&self, input: &mut Input<'_>) -> u64 {
        let starts = self.records.iter().rev().map(|(range, _)| range.start.get());
        let end = self.records.last().map_or(FIRST_LSN, |(range, _)| range.end.get());
        input.number(&starts.chain([end]).collect::<Vec<_>>())
    }

    pub(super) fn is_boundary(&self, lsn: Lsn) -> bool {
        lsn == at(0) || self.units.iter().any(|unit| unit.end == lsn)
    }

    pub(super) fn between(&self, range: Range<Lsn>) -> &[Entry] {
        let index = |lsn| self.records.partition_point(|(place, _)| place.start < lsn);
        &self.records[index(range.start)..index(range.end.max(range.start))]
    }

    /// Checks that `records` were written, at their positions and with none between them.
    pub(super) fn assert_wrote(&self, records: &[Entry]) {
        if let (Some(first), Some(last)) = (records.first(), records.last()) {
            assert!(records == self.between(first.0.start..last.0.end), "the records differ");
        }
    }

    /// Checks that a log loses flushed records only where their damage could be a torn write.
    pub(super) fn assert_may_end_at(&self, end: Lsn, damaged: &Files) {
        assert!(end.get() >= self.control.synced, "{end} is below what was known to be synced");
        assert!(self.is_boundary(end), "no unit ends at {end}");
        let flushed = self.units.iter().find(|unit| unit.start == end && unit.end <= self.flushed);
        let Some(lost) = flushed else { return };
        reach("rot that passes for a tear");

        let [before, after] =
            [&self.files, damaged].map(|files| Image::with_control(files, self.control.clone()));
        let is_intact = |range: Range<u64>| before.read(range.clone()) == after.read(range);
        assert!(!is_intact(lost.start.get()..lost.end.get()), "{lost:?} was flushed, and is whole");
        let window_end = Lsn::new(lost.end.get() + self.control.window_bytes);
        for (range, _) in self.between(window_end..self.flushed) {
            let header = range.start.get()..range.start.get() + HEADER_BYTES as u64;
            assert!(!is_intact(header), "{range:?} shows that {lost:?} was synced");
        }
    }
}

/// A payload. Zeros are a case of their own, since cleared space looks the same.
fn data(longest: usize, input: &mut Input<'_>) -> Vec<u8> {
    let len = match input.below(8) {
        0..3 => input.below(640),
        // Records of these sizes put headers exactly on the edges of windows and segments.
        3..6 => (256 << input.below(4)) - HEADER_BYTES - input.pick(&[0, 0, 8]),
        _ => input.below(longest),
    };
    let mut data = payload(len as u64, len.min(longest));
    let zeros_from = input.pick(&[data.len(), data.len(), data.len() / 8, 0]);
    data[zeros_from..].fill(0);
    data
}
