//! A reader that stays a fixed distance behind the commits, inside the buffers or beyond them.
//!
//! Both sizes of buffer are far larger than what the clients have in flight, so neither slows them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use commitwait::wal::{ByteReader, Options, Wal};

use crate::support::harness::clients::{runtime, tasks};
use crate::support::harness::local::Local;
use crate::support::harness::{Base, Table, interleave_figures, sample_time};

const LAG_BYTES: u64 = 6 << 20;
/// The size of one read, which is the same as a walsender's.
const READ_BYTES: usize = 128 << 10;

const LOGS: [(&str, u64, bool); 4] = [
    ("files", 4 << 20, false),
    ("buffers", 16 << 20, false),
    ("files, direct I/O", 4 << 20, true),
    ("buffers, direct I/O", 16 << 20, true),
];

pub(crate) fn compare(name: &str) {
    let logs = LOGS.map(|(_, bytes, direct_io)| {
        Local::open(Options::new().buffer_bytes(bytes).direct_io(direct_io))
    });
    let columns = ["commits/s", "µs to read 1 MB", "% from buffers"];
    let mut table = Table::new(name, "reading from", Base::None, columns);
    let rows = interleave_figures(7, &logs, |log| sample(&log.wal));
    LOGS.iter().zip(rows).for_each(|((row, ..), cells)| table.push(row, cells));
    table.finish();
}

/// Takes one sample. The time ends when the reader has come within its distance of the last commit.
fn sample(wal: &Wal) -> [f64; 3] {
    let (runtime, done) = (runtime(), AtomicBool::new(false));
    let mut reader = wal.read_bytes(wal.end()).unwrap();
    let (start, enough) = (Instant::now(), wal.end().get() + 2 * LAG_BYTES);
    let (commits, reading) = thread::scope(|scope| {
        let following = scope.spawn(|| follow(wal, &mut reader, &done));
        let mut commits = 0.0;
        while wal.end().get() < enough {
            let began = Instant::now();
            let rate = runtime.block_on(tasks(wal, 750, sample_time(400))).rate;
            commits += rate * began.elapsed().as_secs_f64();
        }
        done.store(true, Relaxed);
        (commits, following.join().unwrap())
    });
    let (seconds, reads) = (start.elapsed().as_secs_f64(), reader.counters());
    wal.trim_blocking(wal.end()).unwrap();
    let megabytes = (reads.buffer_bytes + reads.file_bytes) as f64 / 1e6;
    let hits = reads.buffer_hit_rate().unwrap();
    [commits / seconds, reading.as_secs_f64() * 1e6 / megabytes, 100.0 * hits]
}

/// Returns the time spent in reads.
fn follow(wal: &Wal, reader: &mut ByteReader, done: &AtomicBool) -> Duration {
    let (mut buffer, mut reading) = (vec![0; READ_BYTES], Duration::ZERO);
    loop {
        let due = reader.position().get() + LAG_BYTES;
        if wal.flushed().wait_blocking_timeout(due, Duration::from_millis(2)).is_ok() {
            let start = Instant::now();
            reader.read_blocking(&mut buffer).unwrap();
            reading += start.elapsed();
        } else if done.load(Relaxed) {
            return reading;
        }
    }
}
