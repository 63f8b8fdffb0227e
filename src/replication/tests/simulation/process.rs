//! A running [`Program`], as it is seen from outside. Dropping it kills it.

use std::sync::{Arc, Mutex};

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::client::Client;
use super::line::{Line, Setup};
use super::network::Name;
use super::program::{Order, Program, Remembered, Role};
use super::threads::{Watching, drive};
use super::world::{digest, note};
use crate::replication::{Error, Primary, Standby, Status};
use crate::sync::lock;
use crate::wal::Wal;
use crate::{Lsn, Mode, Watermark};

pub(super) struct Process {
    /// The waits that must end once the faults do.
    pub(super) commits: JoinSet<()>,
    program: JoinSet<Result<(), Error>>,
    threads: Arc<Mutex<JoinSet<()>>>,
    role: watch::Receiver<Role>,
    orders: UnboundedSender<Order>,
    is_shutting_down: bool,
    /// The watermarks of each role that it has had, and where each last stood.
    marks: Vec<(Watermark, Lsn)>,
}

impl Process {
    pub(super) fn start(
        line: Line,
        mut setup: Setup,
        client: Client,
        memory: Remembered,
        disk_latency: u64,
    ) -> Process {
        let threads = Arc::new(Mutex::new(JoinSet::new()));
        let (if_alive, Client { directory, ledger, .. }) =
            (Arc::downgrade(&threads), client.clone());
        setup.transport = Arc::new(Watching(setup.transport, move |wal: &Wal| {
            if let Some(threads) = if_alive.upgrade() {
                lock(&ledger).directory(directory).opened(wal);
                lock(&threads).spawn(drive(wal.clone(), disk_latency));
            }
        }));

        let ((sender, role), channel) = (watch::channel(Role::Opening), unbounded_channel());
        let (orders, mut program) = (channel.0.clone(), JoinSet::new());
        program.spawn(Program { line, client, memory, role: sender, orders: channel }.run(setup));
        let (commits, marks) = (JoinSet::new(), Vec::new());
        Process { commits, program, threads, role, orders, is_shutting_down: false, marks }
    }

    pub(super) fn primary(&self) -> Option<Primary> {
        if let Role::Primary(primary) = &*self.role.borrow() { Some(primary.clone()) } else { None }
    }

    pub(super) fn standby(&self) -> Option<Standby> {
        if let Role::Standby(standby) = &*self.role.borrow() { Some(standby.clone()) } else { None }
    }

    pub(super) fn status(&self) -> Option<Status> {
        match &*self.role.borrow() {
            Role::Opening => None,
            Role::Primary(primary) => Some(primary.status()),
            Role::Standby(standby) | Role::Candidate(standby) => standby.status(),
        }
    }

    pub(super) fn log(&self) -> Option<Wal> {
        self.primary().map(|primary| primary.wal().clone()).or_else(|| self.standby()?.wal())
    }

    /// Returns `true` while it is opening, taking over or shutting down.
    pub(super) fn is_busy(&self) -> bool {
        self.is_shutting_down || matches!(*self.role.borrow(), Role::Opening | Role::Candidate(_))
    }

    pub(super) fn order(&mut self, order: Order) {
        self.is_shutting_down |= matches!(order, Order::ShutDown);
        _ = self.orders.send(order);
    }

    pub(super) fn trim(&self, name: Name, lsn: Lsn) {
        let (role, before) = (self.role.borrow().clone(), self.log().map(|log| log.start()));
        lock(&self.threads).spawn(async move {
            let start = match role {
                Role::Opening => return,
                Role::Primary(primary) => primary.trim(lsn).await,
                Role::Standby(standby) | Role::Candidate(standby) => standby.trim(lsn).await,
            };
            if let Some(start) = start.ok().filter(|&start| Some(start) > before) {
                note(name, "trimmed", format_args!("to {start}"));
            }
        });
    }

    /// Returns how it has exited, if it has. A program that has panicked has failed the run already.
    pub(super) fn exit(&mut self) -> Option<Result<(), Error>> {
        Some(self.program.try_join_next()?.expect("a program has panicked"))
    }

    pub(super) fn has_waiting_commits(&mut self) -> bool {
        while self.commits.try_join_next().is_some() {}
        !self.commits.is_empty()
    }

    pub(super) fn check_watermarks(&mut self, name: Name) {
        if self.role.has_changed().unwrap_or(false) {
            let marks = match &*self.role.borrow_and_update() {
                Role::Opening => Vec::new(),
                Role::Primary(primary) => {
                    let released = Mode::ALL.map(|mode| primary.watermark(mode));
                    released.into_iter().chain([primary.wal().flushed().clone()]).collect()
                }
                Role::Standby(standby) | Role::Candidate(standby) => {
                    vec![standby.applied().clone()]
                }
            };
            self.marks.extend(marks.into_iter().map(|mark| (mark, Lsn::ZERO)));
        }
        for (mark, last) in &mut self.marks {
            let now = mark.get();
            assert!(now >= *last, "a watermark of {name} fell from {last} to {now}");
            *last = now;
            digest(now);
        }
    }
}
