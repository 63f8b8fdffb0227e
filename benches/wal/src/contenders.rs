//! Our log, and the rivals that have only blocking calls. Each commit returns only once it is synced.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use commitwait::wal::Options;
use raft_engine::{Config, Engine, LogBatch, ReadableSize};
use tokio::task::{block_in_place, spawn_blocking};

use crate::harness::batching::{Queue, batched};
use crate::harness::clients::{RECORD, runtime, threads};
use crate::harness::local::Local;
use crate::harness::logs::{Contender, Sampler};

pub fn commitwait_tasks(options: Options) -> Sampler<'static> {
    let (log, runtime) = (Local::open(options), runtime());
    Box::new(move |clients, time| runtime.block_on(log.sample(clients, time)))
}

/// Opens a log for each sample, so that it has no trimmed files to use again.
pub fn commitwait_new_logs() -> Sampler<'static> {
    let runtime = runtime();
    Box::new(move |clients, time| {
        runtime.block_on(Local::open(Options::new()).sample(clients, time))
    })
}

pub fn commitwait_threads() -> Sampler<'static> {
    let log = Local::open(Options::new());
    Box::new(move |clients, time| {
        let Local { wal, .. } = &log;
        let timings = threads(clients, time, |_| _ = wal.commit_blocking(&*RECORD).unwrap());
        wal.trim_blocking(wal.end()).unwrap();
        timings
    })
}

/// Opens okaywal with files of the size of ours, which it makes beforehand and uses again.
pub fn okaywal(dir: &Path) -> Contender<'static> {
    let config = okaywal::Configuration::default_for(dir).buffer_bytes(512 << 10);
    let config = config.preallocate_bytes(16 << 20).checkpoint_after_bytes(15 << 20);
    let wal = config.open(okaywal::LogVoid).unwrap();
    blocking("okaywal", move |records| {
        let mut entry = wal.begin_entry().unwrap();
        (0..records).for_each(|_| _ = entry.write_chunk(&RECORD).unwrap());
        entry.commit().unwrap();
    })
}

/// Opens raft-engine with files that it makes beforehand, and uses again.
pub fn raft_engine(dir: &Path) -> Contender<'static> {
    let engine = Engine::open(Config {
        dir: dir.to_str().unwrap().into(),
        prefill_for_recycle: true,
        prefill_limit: Some(ReadableSize::mb(384)),
        ..Config::default()
    })
    .unwrap();
    let written = AtomicU64::new(0);
    blocking("raft-engine", move |records| {
        let mut batch = LogBatch::default();
        (0..records).for_each(|_| batch.put(0, b"k".to_vec(), RECORD.clone()).unwrap());
        let bytes = engine.write(&mut batch, true).unwrap() as u64;
        if written.fetch_add(bytes, Relaxed) > 128 << 20 {
            written.store(0, Relaxed);
            engine.purge_expired_files().unwrap();
        }
    })
}

/// The ways to drive a log whose `commit` takes some records, and blocks until they are synced.
fn blocking(name: &str, commit: impl Fn(usize) + Send + Sync + 'static) -> Contender<'static> {
    let commit = Arc::new(commit);
    let from_tasks = |in_place: bool| -> Sampler {
        let (commit, runtime) = (Arc::clone(&commit), runtime());
        Box::new(move |clients, time| {
            let commit = Arc::clone(&commit);
            let writer = async move |mut queue: Queue| {
                if in_place {
                    while let Some(batch) = queue.next().await {
                        block_in_place(|| commit(batch.len()));
                        batch.wake_and_yield().await;
                    }
                } else {
                    let thread = spawn_blocking(move || {
                        while let Some(batch) = queue.next_blocking() {
                            commit(batch.len());
                            batch.wake();
                        }
                    });
                    thread.await.unwrap();
                }
            };
            runtime.block_on(batched([writer], clients, time))
        })
    };
    let (thread, in_place) = (from_tasks(false), from_tasks(true));
    let each: Sampler = Box::new(move |clients, time| threads(clients, time, |_| commit(1)));
    let ways = [("a thread each", each), ("a writing thread", thread), ("in place", in_place)];
    Contender::best_of(name, ways)
}
