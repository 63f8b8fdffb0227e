//! Runs a node until the command is to end, and commits the input while it is the primary.

use std::future::ready;
use std::path::Path;
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use commitwait::replication::{AlertKind, Durability, Node, Primary};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::input::{Input, Reader};
use super::output::Output;
use super::progress::Progress;
use crate::failure::{Failure, first_of};
use crate::flags::log;
use crate::process::shutdown::Signals;

pub struct Serving<'a> {
    pub node: &'a Node,
    pub dir: &'a Path,
    pub signals: &'a Signals,
    pub progress: Arc<Progress>,
    pub durability: Durability,
    pub timeout: Option<Duration>,
    /// Whether each line's end is printed once it is committed.
    pub prints_ends: bool,
    /// Whether the command goes on once the node has been deposed.
    pub then_follows: bool,
}

/// How a time as the primary has ended, each with what became of its lines.
enum Ended {
    /// The node goes on as a standby.
    Follows(Result<(), Failure>),
    Exits(Result<(), Failure>),
}

impl Serving<'_> {
    pub async fn run(&self) -> Result<(), Failure> {
        let inputs =
            Reader::spawn(self.node.clone(), self.signals.clone(), Arc::clone(&self.progress))?;
        // A node that has opened as the primary may be deposed before it ever takes a record.
        let (mut opened, mut committed) = (self.node.primary(), Ok(()));
        loop {
            let primary = tokio::select! {
                biased;
                Some(primary) = ready(opened.take()) => primary,
                Ok(primary) = self.node.wait_until_primary() => primary,
                () = self.ending() => {
                    return first_of(committed, self.progress.outcome()).and(self.shut_down().await);
                }
            };
            match self.lead(primary, &inputs).await? {
                Ended::Follows(lines) => committed = committed.and(lines),
                Ended::Exits(lines) => return first_of(committed, lines),
            }
        }
    }

    /// Waits until the node has stopped, or is to.
    async fn ending(&self) {
        tokio::select! {
            () = self.signals.stopping() => {}
            () = self.progress.failed() => {}
            _ = self.node.stopped() => {}
            never = self.signals.on_reload(|| self.node.reload_credentials()) => never,
        }
    }

    async fn shut_down(&self) -> Result<(), Failure> {
        self.node.shutdown().await.map_err(|error| log::node_failure(error, self.dir))
    }

    /// Commits the input until the primary is deposed or the command is to end.
    async fn lead(&self, primary: Primary, inputs: &Sender<Arc<Input>>) -> Result<Ended, Failure> {
        let Serving { node, signals, ref progress, durability, timeout, prints_ends, .. } = *self;
        let (input, records) = Input::new(primary.clone());
        let output = Output {
            primary: primary.clone(),
            durability,
            timeout,
            prints_ends,
            all_committed: OnceLock::new(),
        };
        let (input, output) = (Arc::new(input), Arc::new(output));

        // The reader is gone once stdin has ended.
        _ = inputs.send(Arc::clone(&input));
        // This thread is never joined, as it may be blocked on its pipe when the command ends.
        let (done, mut printing) = oneshot::channel();
        thread::Builder::new().name("output".into()).spawn({
            let (output, progress) = (Arc::clone(&output), Arc::clone(progress));
            let runtime = Handle::current();
            move || _ = done.send(output.print(records, &runtime, &progress))
        })?;

        let printed = tokio::select! {
            () = signals.stopping() => None,
            () = primary.wal().flushed().closed() => None,
            () = primary.deposed() => None,
            printed = &mut printing => Some(printed?),
            never = signals.on_reload(|| primary.reload_credentials()) => never,
        };
        if let Some(Err(unknown @ Failure::OutcomeUnknown(_))) = printed {
            // Closing would wait for a disk that may be stuck. The next opening recovers.
            std::mem::forget(node.clone());
            return Ok(Ended::Exits(Err(unknown)));
        }

        let last_end = input.close().filter(|_| printed.is_none());
        let last_commit = async {
            let Some(end) = last_end else { return };
            // The node may have stepped down already, and then a wait under the empty policy fails.
            let is_committed = primary.wait(end, durability).await.is_ok()
                || (primary.policy().is_none() && primary.wal().wait(end).await.is_ok());
            output.all_committed.get_or_init(|| is_committed);
        };
        let is_deposed = || !primary.status().is_leading() && !signals.is_stopping();
        let follows = self.then_follows && is_deposed();
        let close = async { if follows { Ok(()) } else { node.shutdown().await } };
        // A shutdown gives time to the commits that are being waited for, so that wait starts first.
        let ((), closed) = tokio::join!(biased; last_commit, close);
        let printed = match printed {
            Some(printed) => printed,
            None => match signals.unless_stuck(printing).await {
                Some(printed) => printed?,
                None => progress.unreported("stdout is not being read").map_or(Ok(()), Err),
            },
        };
        let committed = printed.and(progress.outcome());
        Ok(match closed {
            Ok(()) if follows => {
                if let Err(Failure::OutcomeUnknown(reason) | Failure::Failed(reason)) = &committed {
                    tracing::warn!(
                        reason,
                        "not every line was reported before this node stepped down"
                    );
                }
                Ended::Follows(committed)
            }
            Ok(()) if is_deposed() && !primary.has_successor() => {
                let alerts = primary.status().alerts.into_iter();
                let mut causes = alerts.filter(|alert| alert.kind == AlertKind::Deposed);
                let cause =
                    causes.next().map_or(Ok(()), |cause| Err(Failure::Failed(cause.message)));
                Ended::Exits(committed.and(cause))
            }
            closed => Ended::Exits(committed.and(closed.map_err(Failure::from))),
        })
    }
}
