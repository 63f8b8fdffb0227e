//! The orderly end of a command that has work to finish when it is told to stop.
//!
//! The work runs on a thread of its own, and the main thread only waits for it and for signals. No
//! stuck disk, pipe or peer can therefore keep the process from ending.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, panic, thread};

use commitwait::replication::Error;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::sleep;

use crate::failure::Failure;
use crate::output::stderr;
use crate::process::signal;

/// How long the work may go on after a signal. A node gives its commits and peers five seconds, and
/// the rest is for closing the log.
const SHUTDOWN_TIME: Duration = Duration::from_secs(7);
/// How long [`Signals::unless_stuck`] waits after a signal.
const STUCK_AFTER: Duration = Duration::from_secs(4);
/// Signals this close together are one: `timeout` sends its own to a process, then to its group.
const ECHO: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A primary or a standby, which takes SIGHUP as a request to reload its credentials.
    Node,
    /// A command that someone watches, and that tells them how to end it at once.
    Interactive,
}

/// Why the work was not waited for.
#[derive(Clone, Copy)]
pub enum Abandoned {
    SecondSignal,
    OutOfTime,
}

impl fmt::Display for Abandoned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Abandoned::SecondSignal => write!(f, "interrupted twice"),
            Abandoned::OutOfTime => write!(f, "interrupted, and not done after {SHUTDOWN_TIME:?}"),
        }
    }
}

/// How the work learns of signals.
#[derive(Clone)]
pub struct Signals {
    stop: watch::Receiver<bool>,
    reload: Arc<Notify>,
}

impl Signals {
    pub fn is_stopping(&self) -> bool {
        *self.stop.borrow()
    }

    /// Waits for the first SIGINT or SIGTERM, which may have come already.
    pub async fn stopping(&self) {
        let _ = self.stop.clone().wait_for(|&stop| stop).await;
    }

    /// Waits for `step`, but for only a few seconds once the command is stopping.
    pub async fn unless_stuck<T>(&self, step: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = step => Some(done),
            () = async { self.stopping().await; sleep(STUCK_AFTER).await } => None,
        }
    }

    /// Calls `reload` after each SIGHUP, including one that came before this call. It never ends.
    pub async fn on_reload<T>(&self, reload: impl AsyncFn() -> Result<(), Error>) -> T {
        loop {
            self.reload.notified().await;
            // The node reports a failure in an event, and keeps the credentials that it has.
            let _ = reload().await;
        }
    }
}

/// Runs `work` to its end, unless that takes too long after a signal or a second signal comes. The
/// work is then left running, and `abandon` says what that means for the user.
pub fn supervise(
    kind: Kind,
    work: impl FnOnce(Signals) -> Result<(), Failure> + Send + 'static,
    abandon: impl FnOnce(Abandoned) -> Failure,
) -> Result<(), Failure> {
    signal::runtime()?.block_on(async {
        let (first, (stop, stopping)) = (signal::listen()?, watch::channel(false));
        let signals = Signals { stop: stopping, reload: Arc::default() };
        if kind == Kind::Node {
            let reload = Arc::clone(&signals.reload);
            tokio::spawn(signal::hangups(move || reload.notify_one())?);
        }
        let (done, result) = oneshot::channel();
        let worker = thread::Builder::new().name("command".into());
        let worker = worker.spawn(move || _ = done.send(work(signals)))?;

        let out_of_patience = async {
            first.await;
            stop.send_replace(true);
            tokio::select! {
                Ok(()) = second_signal(kind) => Abandoned::SecondSignal,
                () = sleep(SHUTDOWN_TIME) => Abandoned::OutOfTime,
            }
        };
        tokio::select! {
            biased;
            result = result => result.unwrap_or_else(|_| {
                worker.join().map_err(|payload| panic::resume_unwind(payload))
            }),
            why = out_of_patience => Err(abandon(why)),
        }
    })
}

async fn second_signal(kind: Kind) -> std::io::Result<()> {
    sleep(ECHO).await;
    let second = signal::listen()?;
    if kind == Kind::Interactive {
        stderr::say("stopping; Ctrl-C again ends at once");
    }
    second.await;
    Ok(())
}

/// The failure of a node that is abandoned with no commit in doubt.
pub fn left_open(why: Abandoned) -> Failure {
    Failure::Failed(format!("{why}, so the log may not be closed; its next opening recovers it"))
}

/// The failure of a node whose log did not open in time after a signal.
pub fn not_opened() -> Failure {
    Failure::Failed("interrupted while the log was being opened; nothing was committed".into())
}
