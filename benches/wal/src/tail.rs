//! Where the bytes of a reader that follows the tail come from.

use std::thread;
use std::time::Duration;

use commitwait::wal::Options;

use crate::contenders::tasks;

pub fn follow() {
    println!("\na reader following the tail");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for (clients, direct_io) in [(1, false), (1, true), (750, false), (750, true)] {
        let dir = tempfile::tempdir().unwrap();
        let wal = Options::new().direct_io(direct_io).open(&dir).unwrap();
        let mut reader = wal.read_records(wal.start()).unwrap();
        let reader = thread::spawn(move || {
            while reader.wait_blocking().is_ok() {
                while reader.read_blocking().unwrap().is_some() {}
            }
            reader.counters()
        });
        let rate = runtime.block_on(tasks(&wal, clients, Duration::from_secs(2)));
        wal.close_blocking().unwrap();

        let reads = reader.join().unwrap();
        let (mode, hits) = (if direct_io { "direct" } else { "buffered" }, reads.buffer_hit_rate());
        println!(
            "  {clients:3} clients, {mode:8} {rate:9.0} commits a second, {:.3}% of {} MB from \
             buffers, {} bytes from files",
            100.0 * hits.unwrap(),
            (reads.buffer_bytes + reads.file_bytes) / 1_000_000,
            reads.file_bytes,
        );
    }
}
