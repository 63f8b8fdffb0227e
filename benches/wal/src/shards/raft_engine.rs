//! raft-engine with a group for each committer, and one writer that puts all who wait in one batch.

use std::sync::Arc;
use std::time::Duration;

use protobuf::well_known_types::BytesValue;
use raft_engine::{Command, Config, Engine, LogBatch, MessageExt, ReadableSize};
use tempfile::TempDir;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{block_in_place, spawn_blocking, yield_now};

use super::commits::SHARDS;
use crate::harness::clients::{Log, RECORD, Timings, tasks_on};

/// Where the blocking write runs.
#[derive(Clone, Copy)]
pub enum Writer {
    Task,
    Thread,
}

/// An entry is a record, whose first bytes are its index.
struct Entry;

impl MessageExt for Entry {
    type Entry = BytesValue;

    fn index(entry: &BytesValue) -> u64 {
        u64::from_le_bytes(*entry.value.first_chunk().unwrap())
    }
}

type Request = (u64, oneshot::Sender<()>);

#[derive(Clone)]
struct Committer(u64, mpsc::UnboundedSender<Request>);

impl Log for Committer {
    async fn commit_record(&self) {
        let (done, committed) = oneshot::channel();
        self.1.send((self.0, done)).unwrap();
        committed.await.unwrap();
    }
}

/// The writer's state. It keeps each group's last index, and reuses its buffers.
struct Batcher {
    engine: Arc<Engine>,
    last: Vec<u64>,
    entry: [BytesValue; 1],
    batch: LogBatch,
}

impl Batcher {
    fn write(&mut self, requests: &[Request]) {
        for &(group, _) in requests {
            self.last[group as usize] += 1;
            self.entry[0].value[..8].copy_from_slice(&self.last[group as usize].to_le_bytes());
            self.batch.add_entries::<Entry>(group, &self.entry).unwrap();
        }
        self.engine.write(&mut self.batch, true).unwrap();
    }
}

fn wake(requests: &mut Vec<Request>) {
    requests.drain(..).for_each(|(_, done)| _ = done.send(()));
}

pub struct Groups {
    engine: Arc<Engine>,
    _dir: TempDir,
}

impl Groups {
    /// It writes over files that it made beforehand. It does not compress, since real records differ.
    pub fn open() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let config = Config {
            dir: dir.path().to_str().unwrap().into(),
            batch_compression_threshold: ReadableSize(0),
            target_file_size: ReadableSize::mb(64),
            purge_threshold: ReadableSize::mb(64),
            prefill_for_recycle: true,
            prefill_limit: Some(ReadableSize::mb(384)),
            ..Config::default()
        };
        Self { engine: Arc::new(Engine::open(config).unwrap()), _dir: dir }
    }

    /// Runs the committers, and purges their entries afterwards.
    pub async fn sample(&self, writer: Writer, time: Duration) -> Timings {
        let mut batcher = Batcher {
            engine: Arc::clone(&self.engine),
            last: vec![0; SHARDS as usize],
            entry: [BytesValue { value: RECORD.clone(), ..BytesValue::default() }],
            batch: LogBatch::default(),
        };
        let (sender, mut queue) = mpsc::unbounded_channel();
        let mut requests = Vec::new();
        let writing = match writer {
            Writer::Task => tokio::spawn(async move {
                while queue.recv_many(&mut requests, usize::MAX).await > 0 {
                    block_in_place(|| batcher.write(&requests));
                    wake(&mut requests);
                    yield_now().await;
                }
            }),
            Writer::Thread => spawn_blocking(move || {
                while queue.blocking_recv_many(&mut requests, usize::MAX) > 0 {
                    batcher.write(&requests);
                    wake(&mut requests);
                }
            }),
        };
        let committers = (0..SHARDS).map(move |group| Committer(group, sender.clone()));
        let timings = tasks_on(committers, time).await;
        writing.await.unwrap();

        let mut batch = LogBatch::default();
        (0..SHARDS).for_each(|group| batch.add_command(group, Command::Clean));
        self.engine.write(&mut batch, true).unwrap();
        self.engine.purge_expired_files().unwrap();
        timings
    }
}
