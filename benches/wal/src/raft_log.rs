//! Drives raft-log from tasks.
//!
//! It needs `&mut` to append, and reports the end of a sync by a callback from its own thread. It
//! shares a sync among the flushes that are asked for within its `flush_batch_wait`.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::{Callback, Config, RaftLog, Types};
use tokio::sync::oneshot;

use crate::harness::batching::{Batch, Queue, batched};
use crate::harness::clients::{Log, RECORD, runtime, tasks};
use crate::harness::logs::{Contender, Sampler};

#[derive(Clone, Copy, Debug)]
enum Way {
    /// Each client appends under a lock, and asks for a flush.
    Locked { wait_micros: u64 },
    /// One task appends all that have queued, and asks for a flush.
    Writer { wait_micros: u64 },
    /// That task keeps one flush in flight. The callback wakes the clients, and then the task.
    WokenLast { file_bytes: Option<usize> },
    /// The callback wakes only the task, which wakes the clients and yields to them.
    Yielding,
}

pub fn contender(dir: impl Fn() -> PathBuf) -> Contender<'static> {
    let ways = [
        Way::Locked { wait_micros: 5 },
        Way::Locked { wait_micros: 100 },
        Way::Writer { wait_micros: 5 },
        Way::WokenLast { file_bytes: None },
        Way::WokenLast { file_bytes: Some(16 << 20) },
        Way::Yielding,
    ];
    Contender::best_of("raft-log", ways.map(|way| (format!("{way:?}"), open(&dir(), way))))
}

fn open(dir: &Path, way: Way) -> Sampler<'static> {
    let mut config = Config::new(dir.to_str().unwrap());
    config.log_cache_capacity = Some(16 << 20);
    config.wal.flush_batch_wait = Some(match way {
        Way::Locked { wait_micros } | Way::Writer { wait_micros } => {
            Duration::from_micros(wait_micros)
        }
        Way::WokenLast { .. } | Way::Yielding => Duration::ZERO,
    });
    if let Way::WokenLast { file_bytes } = way {
        config.wal.chunk_max_size = file_bytes;
    }
    let log = Shared(Arc::new(Mutex::new(RaftLog::open(Arc::new(config)).unwrap())));
    let runtime = runtime();
    Box::new(move |clients, time| {
        let timings = match way {
            Way::Locked { .. } => runtime.block_on(tasks(&log, clients, time)),
            _ => runtime.block_on(batched([|queue| log.clone().write(queue, way)], clients, time)),
        };
        log.purge();
        timings
    })
}

#[derive(Clone)]
struct Shared(Arc<Mutex<RaftLog<Bytes>>>);

impl Shared {
    /// Appends some records, and has `waiters` woken once they are synced.
    fn commit(&self, records: usize, waiters: Batch) {
        let mut log = self.0.lock().unwrap();
        let first = Bytes::next_log_index(log.log_state().last());
        log.append((first..).zip(std::iter::repeat_n(&*RECORD, records).cloned())).unwrap();
        log.flush(true, Some(waiters)).unwrap();
    }

    async fn write(self, mut queue: Queue, way: Way) {
        while let Some(mut batch) = queue.next().await {
            let (records, (writer, synced)) = (batch.len(), oneshot::channel());
            match way {
                Way::Locked { .. } | Way::Writer { .. } => self.commit(records, batch),
                Way::WokenLast { .. } => {
                    batch.0.push(writer);
                    self.commit(records, batch);
                    synced.await.unwrap();
                }
                Way::Yielding => {
                    self.commit(records, Batch(vec![writer]));
                    synced.await.unwrap();
                    batch.wake_and_yield().await;
                }
            }
        }
    }

    /// Removes every record after a sample, outside the measured time, as commitwait's trim does.
    fn purge(&self) {
        let mut log = self.0.lock().unwrap();
        let last = *log.log_state().last().unwrap();
        log.purge(last).unwrap();
        log.flush(true, None).unwrap();
        log.wait_worker_idle().unwrap();
    }
}

impl Log for Shared {
    async fn commit_record(&self) {
        let (client, synced) = oneshot::channel();
        self.commit(1, Batch(vec![client]));
        synced.await.unwrap();
    }
}

/// The types of a log whose records are bytes, numbered from zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Bytes;

impl Types for Bytes {
    type LogId = u64;
    type LogPayload = Vec<u8>;
    type Vote = ();
    type Callback = Batch;
    type UserData = ();

    fn log_index(id: &u64) -> u64 {
        *id
    }

    fn payload_size(record: &Vec<u8>) -> u64 {
        record.len() as u64
    }
}

impl Callback for Batch {
    fn send(self, result: io::Result<()>) {
        result.unwrap();
        self.wake();
    }
}
