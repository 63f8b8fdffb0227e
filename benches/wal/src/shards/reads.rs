//! The time to read a record through each call, from the buffers and from the page cache.

use std::hint::black_box;
use std::time::Instant;

use commitwait::Lsn;
use commitwait::wal::{Shard, Shards, Wal};
use futures::StreamExt;
use futures::executor::block_on;

use crate::harness::clients::RECORD;
use crate::harness::{Base, Table, interleave, is_quick};

/// The records of this many shards lie in turn in the log. The buffers hold them all.
const SHARDS: u64 = 100;
const RECORDS: u64 = 30_000;

/// Reads every record of a log of shards or of a plain log.
type Read = fn(&[Shard], &Wal);

const CALLS: [(&str, Read); 6] = [
    ("Shard::read_blocking", |shards, _| {
        for shard in shards {
            (1..=shard.last_index()).for_each(|it| _ = black_box(shard.read_blocking(it).unwrap()));
        }
    }),
    ("Shard::read", |shards, _| {
        for shard in shards {
            (1..=shard.last_index())
                .for_each(|it| _ = black_box(block_on(shard.read(it)).unwrap()));
        }
    }),
    ("Shard::read_range", |shards, _| {
        shards.iter().for_each(|it| _ = black_box(block_on(it.read_range(.., 1 << 20)).unwrap()));
    }),
    ("RecordReader::read_blocking", |_, wal| {
        let mut reader = wal.read_records(Lsn::ZERO).unwrap();
        while black_box(reader.read_blocking().unwrap()).is_some() {}
    }),
    ("RecordReader::read", |_, wal| {
        let mut reader = wal.read_records(Lsn::ZERO).unwrap();
        block_on(async { while black_box(reader.read().await.unwrap()).is_some() {} });
    }),
    ("RecordReader, as a stream", |_, wal| {
        let records = wal.read_records(Lsn::ZERO).unwrap().take(records() as usize);
        block_on(records.for_each(async |record| _ = black_box(record.unwrap())));
    }),
];

fn records() -> u64 {
    if is_quick() { 1000 } else { RECORDS }
}

pub fn compare(name: &str) {
    let columns = [false, true].map(|reopens| {
        let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let open = || (Shards::open(&dirs[0]).unwrap(), Wal::open(&dirs[1]).unwrap());
        let (mut shards, mut wal) = open();
        for nth in 0..records() {
            shards.shard(nth % SHARDS).append_blocking(&*RECORD).unwrap();
            wal.append_blocking(&*RECORD).unwrap();
        }
        wal.wait_blocking(wal.end()).unwrap();
        if reopens {
            drop((shards, wal));
            (shards, wal) = open();
        }
        let shards: Vec<_> = (0..SHARDS).map(|id| shards.shard(id)).collect();
        interleave(5, &CALLS, |(_, read)| {
            let start = Instant::now();
            read(&shards, &wal);
            start.elapsed().as_nanos() as f64 / records() as f64
        })
    });
    let mut table = Table::new(name, "ns for a record", Base::None, ["buffers", "files"]);
    table.push_columns(CALLS.map(|(row, _)| row), &columns);
    table.finish();
}
