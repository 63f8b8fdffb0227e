//! A running node, with the tasks that stand in for its log's threads.

use futures::FutureExt;
use futures::future::OptionFuture;
use tokio::task::JoinSet;

use super::ledger::Shared;
use super::network::Name;
use super::world::{dawdle, digest, note, one_in};
use crate::replication::{Error, Primary, Standby};
use crate::sync::lock;
use crate::wal::Wal;
use crate::{Lsn, Mode, Watermark};

#[derive(Clone, Debug)]
pub(super) enum Node {
    Primary(Primary),
    Standby(Standby),
}

pub(super) struct Process {
    pub(super) node: Node,
    pub(super) commits: JoinSet<()>,
    tasks: JoinSet<()>,
    is_shutting_down: bool,
    /// Its watermarks, and where each last stood.
    marks: Vec<(Watermark, Lsn)>,
}

impl Process {
    pub(super) fn primary(primary: Primary, disk_latency: u64) -> Process {
        let wal = primary.wal().clone();
        let marks = Mode::ALL.map(|mode| primary.watermark(mode)).into_iter();
        let mut process = Process::new(Node::Primary(primary.clone()), marks);
        process.marks.push((wal.flushed().clone(), Lsn::ZERO));
        process.tasks.spawn(drive(wal, disk_latency));
        process
    }

    pub(super) fn standby(
        name: Name,
        standby: Standby,
        applying: Option<impl Future<Output = ()> + Send + 'static>,
        disk_latency: u64,
        ledger: Shared,
    ) -> Process {
        let (mut current, applied) = (standby.current().clone(), standby.applied().clone());
        lock(&ledger).applies(name, &applied);
        let driving = async move {
            let (mut drivers, mut last) = (JoinSet::new(), None::<Wal>);
            current.mark_changed();
            while current.changed().await.is_ok() {
                let wal = current.borrow_and_update().as_ref().map(|node| node.wal.clone());
                let Some(wal) = wal else { continue };
                if let Some(last) = last.replace(wal.clone()) {
                    note(name, "discarded early bytes", format_args!("up to {}", last.end()));
                }
                lock(&ledger).opened(name, &wal);
                drivers.spawn(drive(wal, disk_latency));
            }
        };
        let mut process = Process::new(Node::Standby(standby), [applied].into_iter());
        // One task, because a `watch` wakes its receivers in an order that no seed decides.
        let applying = OptionFuture::from(applying);
        process.tasks.spawn(async { _ = tokio::join!(biased; driving, applying) });
        process
    }

    fn new(node: Node, marks: impl Iterator<Item = Watermark>) -> Process {
        Process {
            node,
            commits: JoinSet::new(),
            tasks: JoinSet::new(),
            is_shutting_down: false,
            marks: marks.map(|mark| (mark, Lsn::ZERO)).collect(),
        }
    }

    pub(super) fn log(&self) -> Option<Wal> {
        match &self.node {
            Node::Primary(primary) => Some(primary.wal().clone()),
            Node::Standby(standby) => standby.wal(),
        }
    }

    pub(super) fn trim(&mut self, name: Name, lsn: Lsn) {
        let (node, before) = (self.node.clone(), self.log().map(|log| log.start()));
        self.tasks.spawn(async move {
            let start = match node {
                Node::Primary(primary) => primary.trim(lsn).await,
                Node::Standby(standby) => standby.trim(lsn).await,
            };
            if let Some(start) = start.ok().filter(|&start| Some(start) > before) {
                note(name, "trimmed", format_args!("to {start}"));
            }
        });
    }

    pub(super) fn shut_down(&mut self) {
        if !std::mem::replace(&mut self.is_shutting_down, true) {
            let node = self.node.clone();
            self.tasks.spawn(async move {
                _ = match node {
                    Node::Primary(primary) => primary.shutdown().await,
                    Node::Standby(standby) => standby.shutdown().await,
                }
            });
        }
    }

    pub(super) fn is_shutting_down(&self) -> bool {
        self.is_shutting_down
    }

    /// How it has ended, if it has.
    pub(super) fn outcome(&self) -> Option<Result<(), Error>> {
        match &self.node {
            Node::Primary(primary) => {
                let wal = primary.wal();
                wal.flushed().is_closed().then(|| Ok(wal.close_blocking()?))
            }
            Node::Standby(standby) => tokio::task::unconstrained(standby.stopped()).now_or_never(),
        }
    }

    pub(super) fn has_waiting_commits(&mut self) -> bool {
        while self.commits.try_join_next().is_some() {}
        !self.commits.is_empty()
    }

    pub(super) fn check_watermarks(&mut self, name: Name) {
        for (mark, last) in &mut self.marks {
            let now = mark.get();
            assert!(now >= *last, "a watermark of {name} fell from {last} to {now}");
            *last = now;
            digest(now);
        }
    }
}

/// Does the work of a log's threads. There is no timer, which could hide a missed wake-up.
async fn drive(wal: Wal, latency: u64) {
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
