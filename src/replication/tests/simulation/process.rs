//! A running node, with the tasks that stand in for its log's threads.

use futures::FutureExt;
use tokio::task::JoinSet;

use super::ledger::Shared;
use super::network::Name;
use super::world::{dawdle, digest, note, one_in};
use crate::replication::tests::each_log;
use crate::replication::{Error, ErrorKind, Primary, Standby, Status, TakeOver};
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
    /// The take-over that is under way, if there is one.
    candidacy: JoinSet<Result<Primary, Error>>,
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
        let applied = standby.applied().clone();
        lock(&ledger).applies(name, &applied);
        let mut drivers = JoinSet::new();
        let driving = each_log(std::sync::Arc::clone(&standby.tenure().node), move |wal| {
            lock(&ledger).opened(name, &wal);
            drivers.spawn(drive(wal, disk_latency));
        });
        let mut process = Process::new(Node::Standby(standby), [applied].into_iter());
        process.tasks.spawn(driving);
        applying.map(|applying| process.tasks.spawn(applying));
        process
    }

    /// Has a standby begin a take-over, unless it is busy with one or with its shutdown.
    pub(super) fn take_over(&mut self, name: Name, request: TakeOver, ledger: Shared) {
        let Node::Standby(standby) = self.node.clone() else { return };
        if !self.is_busy() {
            note(name, "stands", format_args!("{request:?}"));
            self.candidacy.spawn(async move {
                let primary = standby.take_over(&request).await?;
                lock(&ledger).took_over(name, &primary);
                Ok(primary)
            });
        }
    }

    /// Returns the outcome of a take-over that has just ended. The node is a primary after `Ok`.
    pub(super) fn finish_take_over(&mut self, name: Name) -> Option<Result<(), ErrorKind>> {
        Some(match self.candidacy.try_join_next()?.unwrap() {
            Ok(primary) => {
                self.marks.extend(Mode::ALL.map(|mode| (primary.watermark(mode), Lsn::ZERO)));
                (self.node, self.is_shutting_down) = (Node::Primary(primary), false);
                Ok(())
            }
            Err(error) => {
                let what = if error.kind() == ErrorKind::TooFewNodes {
                    "take-over refused"
                } else {
                    "take-over failed"
                };
                note(name, what, &error);
                // A candidate that fails at its last step has already stopped being a standby.
                self.is_shutting_down |= self.outcome().is_some();
                Err(error.kind())
            }
        })
    }

    pub(super) fn is_busy(&self) -> bool {
        self.is_shutting_down || !self.candidacy.is_empty()
    }

    pub(super) fn status(&self) -> Option<Status> {
        match &self.node {
            Node::Primary(primary) => Some(primary.status()),
            Node::Standby(standby) => standby.status(),
        }
    }

    fn new(node: Node, marks: impl Iterator<Item = Watermark>) -> Process {
        Process {
            node,
            commits: JoinSet::new(),
            tasks: JoinSet::new(),
            candidacy: JoinSet::new(),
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
            Node::Standby(_) if !self.candidacy.is_empty() => None,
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
