//! Stands in for the threads of each log that a node opens.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::{fmt, io};

use super::world::{dawdle, one_in};
use crate::conninfo::Host;
use crate::replication::net::transport::{BoxFuture, Listener, Stream, Transport};
use crate::wal::Wal;

/// Does the work of a log's threads. There is no timer, which could hide a missed wake-up.
pub(super) async fn drive(wal: Wal, latency: u64) {
    let writer = wal.steps();
    while writer.flush_wanted().await.is_ok() {
        dawdle(latency).await;
        writer.write_step();
        dawdle(latency).await;
        writer.sync_step();
        while one_in(2) && writer.prepare_step() {}
        if one_in(8) {
            writer.store_confirmed_step();
        }
    }
}

/// A transport that calls a function with each log that its node opens.
pub(super) struct Watching<F>(pub(super) Arc<dyn Transport>, pub(super) F);

impl<F: Fn(&Wal) + Send + Sync> Transport for Watching<F> {
    fn connect<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        self.0.connect(host)
    }

    fn resolve<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        self.0.resolve(host)
    }

    fn bind<'a>(&'a self, at: &'a [SocketAddr]) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        self.0.bind(at)
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        self.0.spawn_blocking(work)
    }

    fn log_opened(&self, wal: &Wal) {
        self.1(wal);
    }
}

impl<F> fmt::Debug for Watching<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
