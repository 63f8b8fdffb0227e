//! The fuzz harness of recovery: it writes a log, stops it, damages its files, and opens it.

use std::collections::BTreeMap;

use super::*;
use crate::fuzz::{Input, reach};
use crate::wal::View;
use crate::wal::cut::cut;
use crate::wal::format::control::Control;
use crate::wal::format::envelope;
use crate::wal::format::record::{ALIGN, HEADER_BYTES};
use crate::wal::inspect::inspect_in;
use crate::wal::storage::memory::Fault;
use crate::wal::tail::Reason;

type Files = BTreeMap<String, Vec<u8>>;

/// What was written, and the files that it left.
struct Past {
    records: Vec<Entry>,
    units: Vec<Range<Lsn>>,
    flushed: Lsn,
    control: Control,
    files: Files,
}

pub(crate) fn recovery(input: &mut Input<'_>) {
    let disk = Memory::new(input.below(256) as u64);
    let past = write(&disk, input);
    // Checksums guard against faults. Whoever makes them anew can make the log say anything.
    let is_forged = input.one_in(3);
    for _ in 0..input.below(5) {
        if is_forged && !input.one_in(3) {
            forge(&disk, &past, input);
        } else {
            rot(&disk, &past, input);
        }
    }
    let past = Some(&past).filter(|_| !is_forged);
    if input.one_in(8) {
        rewind(&disk, past, input);
    } else {
        look(&disk, past, input);
        reopen(&disk, past, input);
    }
}

fn write(disk: &Memory, input: &mut Input<'_>) -> Past {
    let mut wal = open(disk);
    let (mut records, mut units) = (Vec::new(), Vec::new());
    for _ in 0..input.below(40) {
        match input.below(16) {
            0..9 => {
                let unit: Vec<_> = (0..input.pick(&[1, 1, 2, 3])).map(|_| data(input)).collect();
                let range = wal.append_unit_blocking(&unit).unwrap();
                let mut start = range.start.get();
                for data in unit {
                    let end = start + (HEADER_BYTES + data.len().next_multiple_of(8)) as u64;
                    records.push((Lsn::new(start)..Lsn::new(end), data));
                    start = end;
                }
                units.push(range);
            }
            9..12 => _ = wal.writer().flush_step(),
            12..14 => while wal.writer().prepare_step() {},
            14 => _ = wal.trim_blocking(somewhere(&records, input)).unwrap(),
            _ => {
                wal.close_blocking().unwrap();
                wal = open(disk);
            }
        }
    }
    if input.one_in(2) {
        disk.inject(input.below(8) as u64, Fault::Halt);
    }
    _ = wal.close_blocking();
    if input.one_in(2) {
        disk.cut_power();
    }
    disk.kill();
    let (flushed, control) = (wal.flushed().get(), disk.dir().require_control().unwrap());
    Past { records, units, flushed, control, files: disk.files() }
}

/// Zeros are a case of their own, since cleared space looks the same.
fn data(input: &mut Input<'_>) -> Vec<u8> {
    let len = input.below(640);
    if input.one_in(4) { vec![0; len] } else { payload(len as u64, len) }
}

/// Mostly the start of a record.
fn somewhere(records: &[Entry], input: &mut Input<'_>) -> u64 {
    let starts = records.iter().rev().map(|(range, _)| range.start.get());
    let end = records.last().map_or(FIRST_LSN, |(range, _)| range.end.get());
    input.number(&starts.chain([end]).collect::<Vec<_>>())
}

/// What a disk or a careless operator does.
fn rot(disk: &Memory, past: &Past, input: &mut Input<'_>) {
    let (dir, files) = (disk.dir(), disk.files());
    if files.is_empty() {
        return;
    }
    let names: Vec<_> = files.keys().collect();
    let (name, other) = (input.pick(&names), &files[input.pick(&names)]);
    let offset = input.below(TINY as usize);
    let fill = |new: &[u8]| {
        disk.corrupt(name, |bytes| {
            bytes.iter_mut().skip(offset).zip(new).for_each(|(byte, new)| *byte = *new);
        });
    };
    match input.below(8) {
        0..2 => {
            let lsn = somewhere(&past.records, input).wrapping_add(input.below(32) as u64);
            let (name, offset) = segment_of(Lsn::new(lsn));
            if files.get(&name).is_some_and(|bytes| offset < bytes.len()) {
                disk.corrupt(&name, |bytes| bytes[offset] ^= input.bit());
            }
        }
        2 => fill(&vec![0; 1 << input.below(13)]),
        3 => fill(&other[input.below(other.len() + 1)..]),
        4 => disk.corrupt(name, |bytes| input.edit(bytes)),
        5 => disk.corrupt(name, |bytes| bytes.resize(2 * offset, 0)),
        6 => dir.remove(name).and_then(|()| dir.sync()).unwrap(),
        _ => {
            let near = past.control.synced + input.below(6) as u64 * TINY;
            let (copy, _) = segment_of(Lsn::new(input.number(&[near, FIRST_LSN])));
            dir.replace(&copy, |file| file.write_at(0, other)).unwrap();
        }
    }
}

/// Puts in a record or a word of the control file, with a checksum that matches.
fn forge(disk: &Memory, past: &Past, input: &mut Input<'_>) {
    let (files, lsn) = (disk.files(), somewhere(&past.records, input));
    if input.one_in(2) {
        let lsn = lsn / ALIGN * ALIGN;
        let record = input.record(past.control.framing(), lsn);
        let (name, offset) = segment_of(Lsn::new(lsn));
        if files.contains_key(&name) {
            disk.corrupt(&name, |bytes| {
                bytes.iter_mut().skip(offset).zip(record).for_each(|(byte, new)| *byte = new);
            });
        }
    } else if let Some(Ok(body)) = files.get("control").map(|file| envelope::unwrap(file)) {
        let mut body = body.to_vec();
        let word = input.below(body.len() / 8) * 8;
        let value = input.number(&[lsn, lsn, 0, 1, 2, 2 * TINY]);
        body[word..][..8].copy_from_slice(&value.to_le_bytes());
        // A log may have files and records of a gibibyte. This disk could not hold the one, and
        // a search across the other would pass for a hang.
        let is_vast = Control::decode(&body).is_some_and(|control| {
            let search = control.payload_bytes_max.min(control.synced - control.start);
            control.segment_bytes.max(search) > 16 * TINY
        });
        if !is_vast {
            disk.corrupt("control", |file| *file = envelope::wrap(&body));
        }
    }
}

/// A reader with no writer, from any position.
fn look(disk: &Memory, past: Option<&Past>, input: &mut Input<'_>) {
    let Ok(view) = View::open_in(&disk.dir()) else { return };
    let from = input.number(&[0, view.start().get() + 1000, view.end().get()]);
    if let Ok(mut reader) = view.read_records(from) {
        let (records, _) = read_some(&mut reader);
        past.inspect(|past| past.assert_wrote(&records));
    }
}

fn reopen(disk: &Memory, past: Option<&Past>, input: &mut Input<'_>) {
    let (report, damaged) = (inspect_in(&disk.dir()), disk.files());
    let sound = report.ok().filter(|report| report.damage.is_empty());
    let wal = match tiny().promote(true).open_in(&disk.dir()) {
        Ok(wal) => wal,
        Err(error) => {
            reach("a refusal");
            if let Some(past) = past {
                assert!(sound.is_none(), "inspect found no damage, but: {error}");
                assert!(damaged != past.files, "nothing was damaged, but: {error}");
                assert!(damaged == disk.files(), "files were changed, but: {error}");
            }
            return;
        }
    };
    let (records, error) = read_some(&mut wal.read_records(Lsn::ZERO).unwrap());
    if let Some(report) = sound {
        reach(if report.torn_tail.is_some() { "a torn tail" } else { "a clean end" });
        assert!(error.is_none(), "inspect found no damage, but: {error:?}");
        assert_eq!((report.records, report.end), (records.len() as u64, wal.end()));
    }
    match (past, &error) {
        (None, _) => reach("a forged log that opens"),
        (Some(_), Some(_)) => reach("damage that a reader finds"),
        (Some(past), None) => assert_eq!(records, past.between(wal.start()..wal.end())),
    }
    if let Some(past) = past {
        past.assert_wrote(&records);
        past.assert_may_end_at(wal.end(), &damaged);
    }

    // Whatever recovery decided, it stands, and nothing that it cleared comes back.
    let added = (wal.commit_blocking("more").unwrap(), b"more".to_vec());
    if input.one_in(2) {
        disk.cut_power();
    }
    drop(wal);
    let wal = open(disk);
    assert_eq!(drain(&mut wal.read_records(added.0.start).unwrap()), std::slice::from_ref(&added));
    let (again, error_again) = read_some(&mut wal.read_records(Lsn::ZERO).unwrap());
    if error.is_none() && past.is_some() {
        assert!(error_again.is_none(), "{error_again:?}");
        assert_eq!(again, [records, vec![added]].concat());
    } else {
        assert!(again.starts_with(&records));
    }
}

/// Cutting off the damage is how an operator gets a log to open again.
fn rewind(disk: &Memory, past: Option<&Past>, input: &mut Input<'_>) {
    let to = Lsn::new(somewhere(past.map_or(&[], |past| &past.records), input));
    if let (Ok(_), Some(past)) = (cut(&disk.dir(), to, Reason::Rewind), past) {
        reach("a rewind");
        let wal = tiny().promote(true).open_in(&disk.dir()).unwrap();
        assert_eq!(wal.end(), to);
        past.assert_wrote(&read_some(&mut wal.read_records(Lsn::ZERO).unwrap()).0);
    }
}

impl Past {
    fn between(&self, range: Range<Lsn>) -> Vec<Entry> {
        self.records.iter().filter(|(place, _)| range.contains(&place.start)).cloned().collect()
    }

    /// Checks that `records` were written, at their positions and with none between them.
    fn assert_wrote(&self, records: &[Entry]) {
        if let (Some(first), Some(last)) = (records.first(), records.last()) {
            assert_eq!(records, self.between(first.0.start..last.0.end));
        }
    }

    /// Checks that a log loses flushed records only where their damage could be a torn write.
    fn assert_may_end_at(&self, end: Lsn, damaged: &Files) {
        assert!(end.get() >= self.control.synced, "{end} is below what was known to be synced");
        assert!(end == at(0) || self.units.iter().any(|unit| unit.end == end), "{end} is no end");
        let flushed = self.units.iter().find(|unit| unit.start == end && unit.end <= self.flushed);
        let Some(lost) = flushed else { return };
        reach("rot that passes for a tear");

        let is_intact = |mut range: Range<u64>| {
            range.all(|lsn| {
                let (name, offset) = segment_of(Lsn::new(lsn));
                let byte = |files: &Files| files.get(&name)?.get(offset).copied();
                byte(damaged) == byte(&self.files)
            })
        };
        assert!(!is_intact(lost.start.get()..lost.end.get()), "{lost:?} was flushed, and is whole");
        for (range, _) in self.between(Lsn::new(lost.end.get() + TINY)..self.flushed) {
            let header = range.start.get()..range.start.get() + HEADER_BYTES as u64;
            assert!(!is_intact(header), "{range:?} shows that {lost:?} was synced");
        }
    }
}

#[test]
fn any_damage_is_refused_or_recovered_from() {
    let milestones = [
        "a refusal",
        "a torn tail",
        "a clean end",
        "a forged log that opens",
        "damage that a reader finds",
        "rot that passes for a tear",
        "a rewind",
    ];
    crate::fuzz::run_seeded(recovery, 500, &milestones);
}
