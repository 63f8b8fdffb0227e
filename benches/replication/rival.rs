//! Drives a server at its best. The clients share a few connections, and each of those sends all the
//! records that have queued for it as one value.

use std::net::TcpListener;
use std::process::Command;

use tokio::runtime::Runtime;

use crate::support::harness::batching::{Queue, batched};
use crate::support::harness::clients::RECORD;
use crate::support::harness::logs::{Contender, Sampler};
use crate::support::postgres::Programs;

/// A running cluster.
pub(crate) trait Rival {
    type Connection: Connection;

    fn name(&self) -> String;

    async fn connect(&self) -> Self::Connection;

    /// Waits until the work of a sample is over, so that no other contender pays for it.
    fn settle(&self);
}

pub(crate) trait Connection: Send + 'static {
    /// Returns once a majority of the nodes have synced `value`.
    fn commit(&mut self, value: &[u8]) -> impl Future<Output = ()> + Send;
}

pub(crate) fn contender<'a>(rival: &'a impl Rival, runtime: &'a Runtime) -> Contender<'a> {
    let with = |connections: usize| -> Sampler<'a> {
        Box::new(move |clients, time| {
            let timings = runtime.block_on(async {
                let mut writers = Vec::new();
                for _ in 0..connections.min(clients) {
                    let connection = rival.connect().await;
                    writers.push(|queue| write(connection, queue));
                }
                batched(writers, clients, time).await
            });
            rival.settle();
            timings
        })
    };
    Contender::best_of(&rival.name(), [1, 2, 8].map(|n| (format!("{n} connected"), with(n))))
}

async fn write(mut connection: impl Connection, mut queue: Queue) {
    while let Some(batch) = queue.next().await {
        connection.commit(&RECORD.repeat(batch.len())).await;
        batch.wake_and_yield().await;
    }
}

/// Returns different ports of loopback that were free a moment ago.
pub(crate) fn free_ports(count: usize) -> Vec<u16> {
    let taken: Vec<_> = (0..count).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
    taken.iter().map(|listener| listener.local_addr().unwrap().port()).collect()
}

/// Returns the word after `before` in what `program --version` prints.
pub(crate) fn version(program: &str, before: &str) -> String {
    let text = Programs::output(Command::new(program).arg("--version"));
    text.split_once(before).unwrap().1.split_whitespace().next().unwrap().to_owned()
}
