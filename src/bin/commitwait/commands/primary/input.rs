//! Appends the lines of stdin to the log.

use std::io::{self, BufRead, Read};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use commitwait::Lsn;
use commitwait::replication::Primary;
use commitwait::wal::AppendError;
use futures_lite::future::{block_on, or};
use tokio_util::sync::CancellationToken;

use super::Progress;
use crate::failure::Failure;
use crate::process::shutdown::Signals;

/// The most records that are appended and not yet reported.
const IN_FLIGHT_MAX: usize = 1 << 16;

pub struct Appended {
    pub end: Lsn,
    pub at: Instant,
}

/// A read of stdin cannot be interrupted, so the input is closed between the read and the append.
/// The channel of appended records ends once it is closed and the last record is sent.
pub struct Input {
    state: Mutex<State>,
    /// Ends an append that is waiting for room, which holds the lock on `state`.
    closing: CancellationToken,
}

struct State {
    /// This is `None` once the input is closed.
    records: Option<SyncSender<Appended>>,
    last_end: Option<Lsn>,
    failure: Option<Failure>,
}

impl Input {
    pub fn new() -> (Input, Receiver<Appended>) {
        let (sender, records) = mpsc::sync_channel(IN_FLIGHT_MAX);
        let state = Mutex::new(State { records: Some(sender), last_end: None, failure: None });
        (Input { state, closing: CancellationToken::new() }, records)
    }

    /// Lets no more lines into the log, and returns the end of the last one that got in.
    pub fn close(&self) -> Option<Lsn> {
        self.closing.cancel();
        let mut state = self.lock();
        state.records = None;
        state.last_end
    }

    /// Takes the failure that closed the input, if one did.
    pub fn take_outcome(&self) -> Result<(), Failure> {
        self.lock().failure.take().map_or(Ok(()), Err)
    }

    /// Appends lines until stdin ends, a line fails or the command stops. A failure closes the
    /// input.
    pub fn read(&self, primary: &Primary, signals: &Signals, progress: &Progress) {
        wait_for_foreground();
        if let Err(failure) = self.append_lines(primary, signals, progress) {
            self.lock().failure = Some(failure);
            self.close();
        }
    }

    fn append_lines(
        &self,
        primary: &Primary,
        signals: &Signals,
        progress: &Progress,
    ) -> Result<(), Failure> {
        let (mut input, mut line) = (io::stdin().lock(), Vec::new());
        let (wal, limit) = (primary.wal(), primary.wal().max_record_bytes());
        let stop_at = |line: u64| {
            tracing::warn!(line, "shutting down: no line from this one on is committed")
        };
        for number in 1_u64.. {
            line.clear();
            let read = input.by_ref().take(limit + 1).read_until(b'\n', &mut line);
            let unread = |error| Failure::Failed(format!("cannot read line {number}: {error}"));
            if read.map_err(unread)? == 0 {
                break;
            }
            let mut state = self.lock();
            let Some(records) = state.records.clone().filter(|_| !signals.is_stopping()) else {
                stop_at(number);
                break;
            };
            let record = line.strip_suffix(b"\n").unwrap_or(&line);
            if record.len() as u64 > limit {
                return Err(Failure::Failed(format!(
                    "line {number} is over the limit of {limit} bytes, so it and the lines after \
                     it were not committed; raise --max-record-bytes"
                )));
            }
            progress.set_taken(number);
            let closed = async {
                self.closing.cancelled().await;
                None
            };
            let end = match block_on(or(async { Some(wal.append(record).await) }, closed)) {
                Some(Ok(range)) => range.end,
                // A primary that gives way refuses appends before its status says so.
                Some(Err(error))
                    if !matches!(error, AppendError::Closed) && primary.status().is_leading() =>
                {
                    return Err(error.into());
                }
                _ => {
                    progress.set_taken(number - 1);
                    stop_at(number);
                    break;
                }
            };
            state.last_end = Some(end);
            // The send blocks while stdout is not read, and that must not keep the log open.
            drop(state);
            if records.send(Appended { end, at: Instant::now() }).is_err() {
                break;
            }
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waits while stdin is a terminal, and this process is one of its background jobs. A read would then
/// stop the whole process, which a standby that has just taken over must not risk.
fn wait_for_foreground() {
    #[cfg(unix)]
    while rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|it| it != rustix::process::getpgrp()) {
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
}

/// Closes this end of stdin, so that whoever writes to it finds out that no more is read.
pub fn release_stdin() {
    #[cfg(unix)]
    if let Ok(nothing) = std::fs::File::open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(nothing);
    }
}
