//! What a process does with its node, from opening it to exiting. It is modelled on the command.

use std::sync::{Arc, Mutex};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::client::Client;
use super::line::{Line, Setup};
use super::world::{count, note};
use crate::Lsn;
use crate::replication::{AlertKind, Error, ErrorKind, Primary, Resumed, Standby, TakeOver, Url};
use crate::sync::lock;

#[derive(Clone, Debug, Default)]
pub(super) enum Node {
    #[default]
    Opening,
    Primary(Primary),
    Standby(Standby),
    /// A standby that is taking over.
    Candidate(Standby),
}

pub(super) enum Order {
    ShutDown,
    TakeOver(TakeOver),
}

pub(super) struct Program {
    pub(super) line: Line,
    pub(super) hosts: Url,
    pub(super) client: Client,
    /// What the node's user remembers from one process to the next.
    pub(super) memory: Remembered,
    pub(super) node: watch::Sender<Node>,
    pub(super) orders: (UnboundedSender<Order>, UnboundedReceiver<Order>),
}

#[derive(Clone, Default)]
pub(super) struct Remembered {
    /// How far the log is applied.
    pub(super) applied: Arc<Mutex<Lsn>>,
    /// Whether the line has opened the node before, and so has done what it does only once.
    pub(super) has_opened: Arc<Mutex<bool>>,
}

impl Program {
    pub(super) async fn run(mut self, setup: Setup) -> Result<(), Error> {
        let before = self.openings();
        let (node, applier) = self.line.open(setup).await?;
        let is_restart = std::mem::replace(&mut *lock(&self.memory.has_opened), true);
        let mut applying = JoinSet::new();
        if let Some(applier) = applier {
            let apply = self.client.clone().apply(applier, Arc::clone(&self.memory.applied));
            let orders = self.orders.0.clone();
            applying.spawn(async move { apply.await.then(|| orders.send(Order::ShutDown).ok()) });
        }
        // A take-over opens the log as a standby's first.
        if let (Resumed::Primary(primary), 2..) = (&node, self.openings() - before) {
            assert!(!is_restart, "{} took over again at a restart", self.client.address);
            lock(&self.client.ledger).took_over(self.client.directory, primary);
        } else if is_restart && self.line.takes_over() {
            count("restarted with a take-over in its line");
        }

        let mut next = Some(node);
        while let Some(node) = next {
            next = match node {
                Resumed::Primary(primary) => self.lead(primary).await?,
                Resumed::Standby(standby) => self.follow(standby).await?,
            };
        }
        Ok(())
    }

    fn openings(&self) -> u64 {
        lock(&self.client.ledger).directory(self.client.directory).openings
    }

    /// Returns the node's next role, unless it has been shut down.
    async fn lead(&mut self, primary: Primary) -> Result<Option<Resumed>, Error> {
        let (name, status) = (self.client.address, primary.status());
        note(
            name,
            "leads",
            format_args!("term {} from {} under {}", status.term, status.flushed, status.policy),
        );
        self.node.send_replace(Node::Primary(primary.clone()));
        tokio::select! {
            biased;
            () = primary.wal().flushed().closed() => {
                primary.shutdown().await?;
                panic!("{name} stopped unasked");
            }
            () = primary.deposed() => {}
            () = shut_down(&mut self.orders.1) => return primary.shutdown().await.map(|()| None),
        }
        let mut alerts = primary.status().alerts.into_iter();
        let cause = alerts.find(|alert| alert.kind == AlertKind::Deposed).unwrap().message;
        note(name, "deposed", &cause);
        if self.line.then_follows() {
            return Ok(Some(Resumed::Standby(primary.step_down(self.hosts.clone()).await?)));
        }
        primary.shutdown().await.and(Err(ErrorKind::Deposed.error(cause)))
    }

    /// Returns the node's next role, unless it has been shut down.
    async fn follow(&mut self, standby: Standby) -> Result<Option<Resumed>, Error> {
        let Client { address: name, directory, ledger } = &self.client;
        note(
            name,
            "follows",
            format_args!("{:?}", standby.status().map(|it| (it.promised, it.flushed, it.counts))),
        );
        lock(ledger).directory(*directory).applied.push(standby.applied().clone());
        self.node.send_replace(Node::Standby(standby.clone()));
        let order = tokio::select! {
            biased;
            stopped = standby.stopped() => return Err(stopped.expect_err("it stopped unasked")),
            order = self.orders.1.recv() => order,
        };
        let Some(Order::TakeOver(request)) = order else {
            return standby.shutdown().await.map(|()| None);
        };
        self.node.send_replace(Node::Candidate(standby.clone()));
        match standby.take_over(&request).await {
            Ok(primary) => {
                lock(ledger).took_over(*directory, &primary);
                Ok(Some(Resumed::Primary(primary)))
            }
            Err(error) => {
                assert!(
                    !matches!(error.kind(), ErrorKind::Protocol | ErrorKind::Denied),
                    "{error}"
                );
                let is_refused = error.kind() == ErrorKind::TooFewNodes;
                note(
                    name,
                    if is_refused { "take-over refused" } else { "take-over failed" },
                    error,
                );
                Ok(Some(Resumed::Standby(standby)))
            }
        }
    }
}

/// Waits for the order to shut down. A primary has no use for any other.
async fn shut_down(orders: &mut UnboundedReceiver<Order>) {
    while let Some(Order::TakeOver(_)) = orders.recv().await {}
}
