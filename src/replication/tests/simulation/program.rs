//! What a process does with its node, from opening it to exiting. It is modelled on the command.

use std::sync::{Arc, Mutex};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::client::Client;
use super::line::{Line, Setup};
use super::world::{count, note};
use crate::Lsn;
use crate::replication::{
    AlertKind, Error, ErrorKind, Node, Primary, Standby, TakeOver, TakeOverOutcome,
};
use crate::sync::lock;

#[derive(Clone, Debug, Default)]
pub(super) enum Role {
    #[default]
    Opening,
    Primary(Primary),
    Standby(Standby),
    /// A standby that is taking over.
    Candidate(Standby),
}

pub(super) enum Order {
    ShutDown,
    TakeOver(Box<TakeOver>),
}

pub(super) struct Program {
    pub(super) line: Line,
    pub(super) client: Client,
    /// What the node's user remembers from one process to the next.
    pub(super) memory: Remembered,
    pub(super) role: watch::Sender<Role>,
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
        if let (Some(primary), 2..) = (&node.primary(), self.openings() - before) {
            assert!(!is_restart, "{} took over again at a restart", self.client.address);
            lock(&self.client.ledger).took_over(self.client.directory, primary);
        } else if is_restart && self.line.takes_over() {
            count("restarted with a take-over in its line");
        }

        loop {
            let goes_on = match (node.primary(), node.standby()) {
                (Some(primary), _) => self.lead(&node, primary).await,
                (_, Some(standby)) => self.follow(&node, standby).await,
                // The node is between two roles.
                (None, None) => until_standby(&node).await,
            };
            if !goes_on? {
                return node.shutdown().await;
            }
        }
    }

    fn openings(&self) -> u64 {
        lock(&self.client.ledger).directory(self.client.directory).openings
    }

    /// Returns `true` once the node has another role, and `false` if it is to shut down.
    async fn lead(&mut self, node: &Node, primary: Primary) -> Result<bool, Error> {
        let (name, status) = (self.client.address, primary.status());
        note(
            name,
            "leads",
            format_args!("term {} from {} under {}", status.term, status.flushed, status.policy),
        );
        self.role.send_replace(Role::Primary(primary.clone()));
        tokio::select! {
            biased;
            () = primary.deposed() => {}
            stopped = node.stopped() => return Err(stopped.expect_err("it stopped unasked")),
            () = shut_down(&mut self.orders.1) => return Ok(false),
        }
        let mut alerts = primary.status().alerts.into_iter();
        let cause = alerts.find(|alert| alert.kind == AlertKind::Deposed).unwrap().message;
        note(name, "deposed", &cause);
        if self.line.then_follows() {
            return until_standby(node).await;
        }
        node.shutdown().await.and(Err(ErrorKind::Deposed.error(cause)))
    }

    /// Returns `true` after a take-over or an attempt at one, and `false` if the node is to shut down.
    async fn follow(&mut self, node: &Node, standby: Standby) -> Result<bool, Error> {
        let Client { address: name, directory, ledger } = &self.client;
        note(
            name,
            "follows",
            format_args!("{:?}", standby.status().map(|it| (it.promised, it.flushed, it.counts))),
        );
        lock(ledger).directory(*directory).applied.push(standby.applied().clone());
        self.role.send_replace(Role::Standby(standby.clone()));
        let order = tokio::select! {
            biased;
            stopped = node.stopped() => return Err(stopped.expect_err("it stopped unasked")),
            order = self.orders.1.recv() => order,
        };
        let Some(Order::TakeOver(request)) = order else { return Ok(false) };
        self.role.send_replace(Role::Candidate(standby.clone()));
        match node.take_over(&request).await {
            Ok(TakeOverOutcome::Unchanged(leader)) => note(name, "left a primary alone", leader),
            Ok(_) => _ = node.primary().inspect(|it| lock(ledger).took_over(*directory, it)),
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
            }
        }
        Ok(true)
    }
}

async fn until_standby(node: &Node) -> Result<bool, Error> {
    tokio::select! {
        biased;
        stopped = node.stopped() => Err(stopped.expect_err("it stopped unasked")),
        _ = node.core().context.wait_for(|| node.standby()) => Ok(true),
    }
}

/// Waits for the order to shut down. A primary has no use for any other.
async fn shut_down(orders: &mut UnboundedReceiver<Order>) {
    while let Some(Order::TakeOver(_)) = orders.recv().await {}
}
