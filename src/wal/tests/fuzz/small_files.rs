//! The harness of the control file, and the wrapping that it shares with the side files.

use crc32c::crc32c;

use super::super::*;
use crate::fuzz::{Input, reach};
use crate::wal::format::control::Control;
use crate::wal::format::{NUMBER_MAX, VERSION};

const MAGIC: &[u8] = b"cmtwait\n";

/// Creates or replaces a file, durably.
pub(crate) fn put(disk: &Memory, name: &str, bytes: &[u8]) {
    disk.dir().replace(name, |file| file.write_at(0, bytes)).unwrap();
}

/// Wraps `body` as a small file. It may then be edited, before or after its checksum is made.
pub(crate) fn wrap(version: u32, body: &[u8], input: &mut Input<'_>) -> Vec<u8> {
    let version = if input.one_in(16) { input.number(&[0, 1, 4]) as u32 } else { version };
    let mut file = [MAGIC, &version.to_le_bytes(), body].concat();
    while input.one_in(8) {
        input.edit(&mut file);
    }
    file.extend(crc32c(&file).to_le_bytes());
    while input.one_in(8) {
        input.edit(&mut file);
    }
    file
}

/// The version and the body of a small file, by `docs/wal-format.md`, unless it is damaged.
pub(crate) fn unwrap(file: &[u8]) -> Option<(u32, &[u8])> {
    let body = file.get(12..file.len().checked_sub(4)?)?;
    let number = |at: usize| u32::from_le_bytes(file[at..at + 4].try_into().unwrap());
    let is_sound =
        file.starts_with(MAGIC) && crc32c(&file[..file.len() - 4]) == number(file.len() - 4);
    is_sound.then(|| (number(8), body))
}

pub(crate) fn control(input: &mut Input<'_>) {
    let mut words =
        vec![7, 9, 0, 0, TINY, TINY, 2048, FIRST_LSN, FIRST_LSN, FIRST_LSN + 64, 0, 2, 1];
    let epochs = if input.one_in(64) { 1022 + input.below(4) } else { input.below(4) } as u64;
    words.push(epochs);
    words.extend((0..epochs).flat_map(|n| [n + 1, 100 + n, FIRST_LSN + 8 * n, n % 2]));
    let has_terms = !input.one_in(4);
    words.extend((0..epochs).filter(|_| has_terms).map(|n| 1 + n));
    words.extend((has_terms && input.one_in(2)).then_some(1));
    while input.one_in(2) {
        let word = input.below(words.len());
        words[word] = input.number(&[words[word], 0, 1, 2, 3, TINY, FIRST_LSN, NUMBER_MAX]);
    }
    let body: Vec<_> = words.iter().map(|word| word.to_le_bytes()).collect();
    let (file, disk) = (wrap(VERSION, body.as_flattened(), input), Memory::new(0));
    put(&disk, "control", &file);

    match (disk.dir().require_control(), unwrap(&file)) {
        (Ok(control), Some((..=VERSION, body))) => {
            reach("a control file");
            // A file with no terms gets them when it is read.
            let encoded = control.encode();
            let without_terms = &encoded[..encoded.len() - 8 * control.epochs.len()];
            assert!(
                encoded == body || without_terms == body,
                "{control:?} is not what the file says"
            );
            assert_usable(&control);
        }
        (Err(Error::NewerFormat { found, .. }), Some((version, _))) if version > VERSION => {
            reach("a newer format");
            assert_eq!(found, version);
        }
        (Err(Error::Damaged(damage)), unwrapped @ (None | Some((..=VERSION, _)))) => {
            reach(if unwrapped.is_some() { "impossible fields" } else { "a damaged wrapping" });
            assert!(damage.path.ends_with("control"), "{damage}");
        }
        (loaded, unwrapped) => panic!("{loaded:?} from {unwrapped:?}"),
    }
}

/// Checks what recovery and the writer take for granted, so that their sums cannot overflow.
fn assert_usable(control: &Control) {
    let Control { segment_bytes, window_bytes, origin, start, synced, .. } = *control;
    let positions = [origin, start, synced, control.confirmed.unwrap_or(start)];
    let rules = [
        segment_bytes.count_ones() == 1,
        [segment_bytes, window_bytes].iter().all(|bytes| (4096..=1 << 30).contains(bytes)),
        control.payload_bytes_max <= 1 << 30,
        positions.iter().all(|lsn| (8..=1 << 62).contains(lsn) && lsn % 8 == 0),
        origin <= start && start <= synced && start <= control.visible(synced),
        control.rewinds <= control.cuts && control.cuts <= 1 << 62,
        control.epochs.len() <= 1024,
        control.epochs.is_sorted_by(|a, b| a.counter < b.counter && a.start <= b.start),
        control.epochs.is_sorted_by_key(|epoch| epoch.term),
    ];
    assert!(!rules.contains(&false), "{control:?} breaks a rule: {rules:?}");
}

#[test]
fn any_control_file_is_read_exactly_or_refused() {
    let milestones =
        ["a control file", "a newer format", "impossible fields", "a damaged wrapping"];
    crate::fuzz::run_seeded(control, 500, &milestones);
}
