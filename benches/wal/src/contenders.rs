//! The logs that are compared. Each commit returns only once it is synced.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use commitwait::wal::{Options, Wal};
use raft_engine::{Config, Engine, LogBatch, ReadableSize};

use crate::harness::clients::{RECORD, Timings, runtime, tasks, threads};

/// Runs some clients for some time.
pub type Sampler = Box<dyn Fn(usize, Duration) -> Timings>;

pub fn commitwait_tasks(dir: &Path, options: Options) -> Sampler {
    let wal = options.open(dir).unwrap();
    let runtime = runtime();
    Box::new(move |clients, time| {
        let timings = runtime.block_on(tasks(&wal, clients, time));
        wal.trim_blocking(wal.end()).unwrap();
        timings
    })
}

pub fn commitwait_threads(dir: &Path) -> Sampler {
    let wal = Wal::open(dir).unwrap();
    Box::new(move |clients, time| {
        threads(clients, time, |_| _ = wal.commit_blocking(&*RECORD).unwrap())
    })
}

/// Opens okaywal. With `large_files`, it moves to a new file as seldom as commitwait does.
pub fn okaywal(dir: &Path, large_files: bool) -> Sampler {
    let mut config = okaywal::Configuration::default_for(dir);
    if large_files {
        config = config.preallocate_bytes(16 << 20).checkpoint_after_bytes(15 << 20);
        config = config.buffer_bytes(512 << 10);
    }
    let wal = config.open(okaywal::LogVoid).unwrap();
    Box::new(move |clients, time| {
        threads(clients, time, |_| {
            let mut entry = wal.begin_entry().unwrap();
            entry.write_chunk(&RECORD).unwrap();
            entry.commit().unwrap();
        })
    })
}

/// Opens raft-engine. With `prefill`, it writes over files that it made beforehand, outside the
/// measured time.
pub fn raft_engine(dir: &Path, prefill: bool) -> Sampler {
    let engine = Engine::open(Config {
        dir: dir.to_str().unwrap().into(),
        prefill_for_recycle: prefill,
        prefill_limit: prefill.then_some(ReadableSize::mb(384)),
        ..Config::default()
    })
    .unwrap();
    Box::new(move |clients, time| {
        threads(clients, time, |client| {
            let mut batch = LogBatch::default();
            batch.put(client as u64, b"k".to_vec(), RECORD.clone()).unwrap();
            engine.write(&mut batch, true).unwrap();
        })
    })
}

/// Uses no log at all: it makes a write and a sync for each record, over a file of zeros.
pub fn bare(dir: &Path) -> Sampler {
    const FILE_BYTES: u64 = 16 << 20;
    let mut file = File::create(dir.join("bare")).unwrap();
    (0..FILE_BYTES / 4096).for_each(|_| file.write_all(&[0; 4096]).unwrap());
    file.sync_all().unwrap();
    let end = AtomicU64::new(0);
    Box::new(move |clients, time| {
        threads(clients, time, |_| {
            let offset = end.fetch_add(RECORD.len() as u64, Relaxed) % (FILE_BYTES - 4096);
            file.write_all_at(&RECORD, offset).unwrap();
            file.sync_data().unwrap();
        })
    })
}
