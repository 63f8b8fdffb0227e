//! Measures where the bytes of a reader that follows the tail come from.

use std::thread;

use commitwait::wal::Options;

use crate::harness::clients::{runtime, tasks};
use crate::harness::local::Local;
use crate::harness::{Base, Samples, Table, sample_time};

pub fn follow(name: &str) {
    let runtime = runtime();
    let mut table = Table::new(name, "MB read", Base::None, ["from buffers", "from files"]);
    for (row, clients, direct_io) in [
        ("1 client", 1, false),
        ("1 client, direct I/O", 1, true),
        ("750 clients", 750, false),
        ("750 clients, direct I/O", 750, true),
    ] {
        let log = Local::open(Options::new().direct_io(direct_io));
        let mut reader = log.wal.read_records(log.wal.start()).unwrap();
        let reader = thread::spawn(move || {
            while reader.wait_blocking().is_ok() {
                while reader.read_blocking().unwrap().is_some() {}
            }
            reader.counters()
        });
        runtime.block_on(tasks(&log.wal, clients, sample_time(1000)));
        log.wal.close_blocking().unwrap();

        let reads = reader.join().unwrap();
        let megabytes = |bytes| Samples(vec![bytes as f64 / 1e6]);
        table.push(row, [reads.buffer_bytes, reads.file_bytes].map(megabytes));
    }
    table.finish();
}
