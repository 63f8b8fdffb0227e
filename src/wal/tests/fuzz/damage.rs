//! Changes to a stopped log's files.

use super::super::*;
use super::history::Past;
use super::small_files::put;
use crate::fuzz::Input;
use crate::wal::format::control::Control;
use crate::wal::format::envelope;
use crate::wal::format::names::Positioned::Segment;
use crate::wal::format::record::{ALIGN, HEADER_BYTES};

/// Does what a disk or a careless operator does.
pub(super) fn rot(disk: &Memory, past: &Past, input: &mut Input<'_>) {
    let (dir, files, segment_bytes) = (disk.dir(), disk.files(), past.control.segment_bytes);
    if files.is_empty() {
        return;
    }
    let names: Vec<_> = files.keys().collect();
    let (name, other) = (input.pick(&names), &files[input.pick(&names)]);
    let offset = input.below(segment_bytes as usize);
    let fill = |new: &[u8]| disk.corrupt(name, |bytes| overwrite(bytes, offset, new));
    match input.below(12) {
        0..2 => {
            let lsn = past.somewhere(input).wrapping_add(input.below(32) as u64);
            change_from(disk, past, lsn, |bytes| bytes[0] ^= input.bit());
        }
        2..6 => tear(disk, past, input),
        6 => fill(&vec![0; 1 << input.below(13)]),
        7 => fill(&other[input.below(other.len() + 1)..]),
        8 => disk.corrupt(name, |bytes| input.edit(bytes)),
        9 => disk.corrupt(name, |bytes| bytes.resize(2 * offset, 0)),
        10 => dir.remove(name).and_then(|()| dir.sync()).unwrap(),
        _ => {
            let near = past.control.synced + input.below(6) as u64 * segment_bytes;
            put(disk, &place(past, input.number(&[near, FIRST_LSN])).0, other);
        }
    }
}

/// Spoils a record that the control file does not cover, and clears the files from about a window
/// beyond it. One word more or less then decides between damage and a torn tail.
fn tear(disk: &Memory, past: &Past, input: &mut Input<'_>) {
    let Control { synced, window_bytes, segment_bytes, .. } = past.control;
    let highest = past.units.last().map_or(0, |unit| unit.end.get() - window_bytes);
    let records = past.between(Lsn::new(synced)..Lsn::new(highest));
    let Some((range, _)) = records.get(input.below(records.len().max(1))) else { return };
    let bad_end = input.pick(&[range.start.get() + HEADER_BYTES as u64, range.end.get()]);
    change_from(disk, past, bad_end - 1, |bytes| bytes[0] ^= 1);

    let from = bad_end + window_bytes + input.pick(&[0, 8, 0, 8, 16, 4096]);
    for base in disk.files().keys().filter_map(|name| Segment.parse(name)) {
        if base + segment_bytes > from {
            change_from(disk, past, from.max(base), |bytes| bytes.fill(0));
        }
    }
}

/// Puts in a record or a word of the control file, with a checksum that matches.
pub(super) fn forge(disk: &Memory, past: &Past, input: &mut Input<'_>) {
    let (files, lsn) = (disk.files(), past.somewhere(input));
    if input.one_in(2) {
        let lsn = lsn / ALIGN * ALIGN;
        let record = input.record(past.control.framing(), lsn);
        change_from(disk, past, lsn, |bytes| overwrite(bytes, 0, &record));
    } else if let Some(Ok((_, body))) = files.get("control").map(|file| envelope::unwrap(file)) {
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

/// The segment that holds `lsn`, and the offset in it.
fn place(past: &Past, lsn: u64) -> (String, usize) {
    let offset = lsn % past.control.segment_bytes;
    (Segment.name(lsn - offset), offset as usize)
}

/// Runs `change` on the bytes from `lsn` to the end of their file, if there are any.
fn change_from(disk: &Memory, past: &Past, lsn: u64, change: impl FnOnce(&mut [u8])) {
    let (name, offset) = place(past, lsn);
    if disk.dir().list().unwrap().contains(&name) {
        disk.corrupt(&name, |bytes| {
            if offset < bytes.len() {
                change(&mut bytes[offset..]);
            }
        });
    }
}

fn overwrite(bytes: &mut [u8], offset: usize, new: &[u8]) {
    let old = bytes.get_mut(offset..).unwrap_or_default();
    let count = old.len().min(new.len());
    old[..count].copy_from_slice(&new[..count]);
}
