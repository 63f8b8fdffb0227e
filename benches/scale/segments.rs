//! The life of a log with many files. They are small, so that any cost of their number shows.

use std::time::Instant;

use commitwait::Lsn;
use commitwait::wal::{Options, Wal, inspect};

use crate::support::harness::clients::RECORD;

const SEGMENT_BYTES: u64 = 64 << 10;
const APPENDED_SEGMENTS: u64 = 10;
const SINGLE_TRIMS: usize = 5;
const SEEKS: usize = 1000;

pub(crate) const FIGURES: [&str; 7] = [
    "open",
    "seek to a random record",
    "record read",
    "segment inspected",
    "record appended",
    "trim of one segment",
    "segment trimmed with all the rest",
];

/// Returns the [`FIGURES`] in microseconds, with the files in the page cache.
pub(crate) fn sample(segments: u64) -> [f64; 7] {
    let dir = tempfile::tempdir().unwrap();
    let open = || Options::new().segment_bytes(SEGMENT_BYTES).open(&dir).unwrap();
    let records = append(&open(), segments);

    // The reopened log's buffers are empty, so every read is from a file.
    let (wal, opening) = timed(open);
    let ((), seeking) = timed(|| {
        for _ in 0..SEEKS {
            let mut reader = wal.read_records(*fastrand::choice(&records).unwrap()).unwrap();
            reader.read_blocking().unwrap().unwrap();
        }
    });
    let (read, reading) = timed(|| {
        let mut reader = wal.read_records(wal.start()).unwrap();
        std::iter::from_fn(|| reader.read_blocking().unwrap().map(drop)).count()
    });
    let (report, inspecting) = timed(|| inspect(&dir).unwrap());
    assert_eq!([read, report.records as usize], [records.len(); 2]);
    let (appended, appending) = timed(|| append(&wal, APPENDED_SEGMENTS));
    let ((), trimming_one) = timed(|| {
        for _ in 0..SINGLE_TRIMS {
            // The trim goes past the first record that starts in the next segment.
            let next = (wal.start().get() / SEGMENT_BYTES + 1) * SEGMENT_BYTES;
            let start = wal.trim_blocking(next + SEGMENT_BYTES / 2).unwrap();
            assert_eq!(start.get() / SEGMENT_BYTES, next / SEGMENT_BYTES);
        }
    });
    let from = wal.start();
    let (start, trimming) = timed(|| wal.trim_blocking(appended[0]).unwrap());
    let trimmed = (start.get() - from.get()).div_ceil(SEGMENT_BYTES);
    [
        opening,
        seeking / SEEKS as f64,
        reading / read as f64,
        inspecting / segments as f64,
        appending / appended.len() as f64,
        trimming_one / SINGLE_TRIMS as f64,
        trimming / trimmed as f64,
    ]
}

/// Fills and flushes this many segments, and returns where the records start.
fn append(wal: &Wal, segments: u64) -> Vec<Lsn> {
    let end = wal.end().get() + segments * SEGMENT_BYTES;
    let mut records = Vec::new();
    while wal.end().get() < end {
        records.push(wal.append_blocking(&*RECORD).unwrap().start);
    }
    wal.wait_blocking(wal.end()).unwrap();
    records
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64() * 1e6)
}
