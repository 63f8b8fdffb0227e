//! Drives raft-log from tasks.
//!
//! It needs `&mut` to append, and reports the end of a sync by a callback from its own thread. With
//! a flush for each commit it either waits to gather a batch or does not batch at all. So the
//! clients send their records to one task, which appends all that have queued and keeps one flush in
//! flight.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::{Callback, Config, RaftLog, Types};
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::contenders::Sampler;
use crate::harness::clients::{Log, RECORD, runtime, tasks};

/// Opens raft-log. When `tuned`, it appends during a flush as well as between flushes, has files of
/// the size of commitwait's, and caches as few records as it can.
pub fn open(dir: &Path, tuned: bool) -> Sampler {
    let mut config = Config::new(dir.to_str().unwrap());
    config.wal.flush_batch_wait = Some(Duration::ZERO);
    if tuned {
        config.wal.chunk_max_size = Some(16 << 20);
        config.log_cache_max_items = Some(0);
    }
    let log = Arc::new(Mutex::new(RaftLog::open(Arc::new(config)).unwrap()));
    let runtime = runtime();
    Box::new(move |clients, time| {
        let (sender, receiver) = mpsc::unbounded_channel();
        let log = Arc::clone(&log);
        let writer = runtime.spawn(async move {
            let mut log = log.lock().await;
            write(&mut log, receiver, tuned).await;
            purge(&mut log);
        });
        let timings = runtime.block_on(tasks(&Client(sender), clients, time));
        runtime.block_on(writer).unwrap();
        timings
    })
}

/// Commits the clients' records, until every client is gone.
async fn write(
    log: &mut RaftLog<Bytes>,
    mut receiver: mpsc::UnboundedReceiver<Commit>,
    appends_during_flush: bool,
) {
    let (mut queued, mut appended, mut flushing) = (Vec::new(), Vec::new(), Vec::new());
    loop {
        let must_receive = appended.is_empty() || !receiver.is_empty();
        if must_receive && receiver.recv_many(&mut queued, usize::MAX).await == 0 {
            return;
        }
        append(log, &mut queued, &mut appended);
        std::mem::swap(&mut appended, &mut flushing);
        let (callback, mut synced) = oneshot::channel();
        log.flush(true, Some(Synced(callback))).unwrap();
        loop {
            tokio::select! {
                biased;
                result = &mut synced => break result.unwrap().unwrap(),
                1.. = receiver.recv_many(&mut queued, usize::MAX), if appends_during_flush => {
                    append(log, &mut queued, &mut appended);
                }
            }
        }
        flushing.drain(..).for_each(|client| client.send(()).unwrap());
    }
}

fn append(
    log: &mut RaftLog<Bytes>,
    queued: &mut Vec<Commit>,
    appended: &mut Vec<oneshot::Sender<()>>,
) {
    let first = Bytes::next_log_index(log.log_state().last());
    let records = queued.drain(..).map(|Commit { record, done }| {
        appended.push(done);
        record
    });
    log.append((first..).zip(records)).unwrap();
}

/// Removes every record after a sample, outside the measured time, as commitwait's trim does.
fn purge(log: &mut RaftLog<Bytes>) {
    let last = *log.log_state().last().unwrap();
    log.purge(last).unwrap();
    log.flush(true, None).unwrap();
    log.wait_worker_idle().unwrap();
}

#[derive(Clone)]
struct Client(mpsc::UnboundedSender<Commit>);

struct Commit {
    record: Vec<u8>,
    done: oneshot::Sender<()>,
}

impl Log for Client {
    async fn commit_record(&self) {
        let (done, committed) = oneshot::channel();
        self.0.send(Commit { record: RECORD.clone(), done }).unwrap();
        committed.await.unwrap();
    }
}

/// The types of a log whose records are bytes, numbered from zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Bytes;

impl Types for Bytes {
    type LogId = u64;
    type LogPayload = Vec<u8>;
    type Vote = ();
    type Callback = Synced;
    type UserData = ();

    fn log_index(id: &u64) -> u64 {
        *id
    }

    fn payload_size(record: &Vec<u8>) -> u64 {
        record.len() as u64
    }
}

struct Synced(oneshot::Sender<io::Result<()>>);

impl Callback for Synced {
    fn send(self, result: io::Result<()>) {
        self.0.send(result).unwrap();
    }
}
