//! Edits a closed log as `docs/wal-format.md` describes it, to reach in one step what would take a
//! thousand syncs, or a lifetime.

use std::fs;
use std::path::Path;

use commitwait::wal::{Error, Options, Wal};

pub(crate) fn small() -> Options {
    Options::new().segment_bytes(4096).buffer_bytes(4096)
}

/// Writes the control file, or a side file.
pub(crate) fn store(path: &Path, body: &[u8]) {
    let mut file = [&b"cmtwait\n"[..], &1_u32.to_le_bytes(), body].concat();
    file.extend(crc32c::crc32c(&file).to_le_bytes());
    fs::write(path, file).unwrap();
}

fn edit_control(dir: &Path, edit: impl FnOnce(&mut Vec<u64>)) {
    let path = dir.join("control");
    let file = fs::read(&path).unwrap();
    let (words, _checksum) = file[12..].as_chunks();
    let mut words: Vec<_> = words.iter().copied().map(u64::from_le_bytes).collect();
    edit(&mut words);
    store(&path, &words.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>());
}

/// Makes it as if the log had been opened `count` more times, and nothing written.
pub(crate) fn add_epochs(dir: &Path, count: u64) {
    edit_control(dir, |words| {
        let (end, known) = (words[9], words[13]);
        words[13] += count;
        // The epochs' terms come after them all.
        words.truncate(14 + 4 * known as usize);
        words.extend((known + 1..=known + count).flat_map(|counter| [counter, counter, end, 0]));
        words.extend((0..known + count).map(|_| 1));
    });
}

/// Opens a new log that is empty, and ends at `lsn`.
pub(crate) fn open_at(dir: &Path, lsn: u64) -> Result<Wal, Error> {
    small().open(dir)?.close_blocking()?;
    edit_control(dir, |words| words[7..=9].fill(lsn));
    small().open(dir)
}
