//! Appends the lines of stdin to the log, in each of the node's times as the primary.
//!
//! The lines that are committed are always the first lines of the input. So once one is refused, or
//! its outcome is unknown, no later one is read: its writer may have sent those to another primary.

use std::io::{self, BufRead, Read};
use std::iter::once;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use commitwait::Lsn;
use commitwait::replication::{Node, Primary};
use commitwait::wal::AppendError;
use futures_lite::future::{block_on, or};
use tokio_util::sync::CancellationToken;

use super::Progress;
use crate::failure::Failure;
use crate::process::shutdown::Signals;

/// The most records that are appended and not yet reported.
const IN_FLIGHT_MAX: usize = 1 << 16;
/// A line is read in pieces of this size, and the memory for each is allocated first.
const LINE_STEP_BYTES: usize = 64 << 10;
/// How often a line that waits for a new primary to begin checks that the node still is one.
const ROLE_INTERVAL: Duration = Duration::from_millis(20);

pub struct Appended {
    pub end: Lsn,
    pub at: Instant,
}

/// The way into the log, for one of the node's times as the primary.
///
/// A read of stdin cannot be interrupted, so the input is closed between the read and the append.
/// The channel of appended records ends once it is closed and the last record is sent.
pub struct Input {
    primary: Primary,
    state: Mutex<State>,
    /// Ends an append that is waiting for room, which holds the lock on `state`.
    closing: CancellationToken,
}

struct State {
    /// This is `None` once the input is closed.
    records: Option<SyncSender<Appended>>,
    last_end: Option<Lsn>,
}

impl Input {
    pub fn new(primary: Primary) -> (Input, Receiver<Appended>) {
        let (sender, records) = mpsc::sync_channel(IN_FLIGHT_MAX);
        let state = Mutex::new(State { records: Some(sender), last_end: None });
        (Input { primary, state, closing: CancellationToken::new() }, records)
    }

    /// Lets no more lines into the log, and returns the end of the last one that got in.
    pub fn close(&self) -> Option<Lsn> {
        self.closing.cancel();
        let mut state = self.lock();
        state.records = None;
        state.last_end
    }

    /// Appends line `number`. Returns `false` if no more lines are taken.
    fn append(&self, number: u64, record: &[u8], progress: &Progress) -> Result<bool, Failure> {
        let mut state = self.lock();
        let Some(records) = state.records.clone() else { return Ok(false) };
        let (wal, limit) = (self.primary.wal(), self.primary.wal().max_record_bytes());
        if record.len() as u64 > limit {
            return Err(Failure::Failed(format!(
                "line {number} is over the limit of {limit} bytes, so it and the lines after it \
                 were not committed; raise --max-record-bytes"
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
                if !matches!(error, AppendError::Closed) && self.primary.status().is_leading() =>
            {
                return Err(error.into());
            }
            _ => {
                progress.set_taken(number - 1);
                return Ok(false);
            }
        };
        state.last_end = Some(end);
        // The send blocks while stdout is not read, and that must not keep the log open.
        drop(state);
        if records.send(Appended { end, at: Instant::now() }).is_err() {
            self.close();
        }
        Ok(true)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The thread that reads stdin. It is never joined, as it may be blocked when the command ends.
pub struct Reader {
    node: Node,
    signals: Signals,
    progress: Arc<Progress>,
    /// One for each time that the node has begun to lead.
    inputs: Receiver<Arc<Input>>,
}

impl Reader {
    /// Starts the thread, which reads nothing until it is sent its first input.
    pub fn spawn(
        node: Node,
        signals: Signals,
        progress: Arc<Progress>,
    ) -> io::Result<Sender<Arc<Input>>> {
        let (sender, inputs) = mpsc::channel();
        let reader = Reader { node, signals, progress, inputs };
        thread::Builder::new().name("input".into()).spawn(move || reader.run())?;
        Ok(sender)
    }

    fn run(self) {
        let Ok(mut input) = self.inputs.recv() else { return };
        wait_for_foreground();
        let refused = match self.append_lines(&mut input) {
            Ok(refused) => refused,
            Err(failure) => {
                self.progress.fail(failure);
                // The node may have begun to lead again while the read was blocked.
                return once(input).chain(&self.inputs).for_each(|input| _ = input.close());
            }
        };
        // A primary that listens goes on serving after the end of its input.
        if self.node.local_addr().is_none() {
            input.close();
        }
        drop(input);
        let Some(line) = refused else { return };
        if self.signals.is_stopping() {
            return tracing::warn!(line, "shutting down: no line from this one on is committed");
        }
        release_stdin();
        let advice =
            "send those lines to the primary; this node reads more only once it is restarted";
        // It says so again each time that the node leads.
        for () in once(()).chain(self.inputs.iter().map(drop)) {
            tracing::warn!(line, advice, "stdin is closed: no line from this one on is committed");
        }
    }

    /// Appends lines until stdin ends. Returns the number of the line that was refused, if one was.
    fn append_lines(&self, input: &mut Arc<Input>) -> Result<Option<u64>, Failure> {
        let (mut stdin, mut line) = (io::stdin().lock(), Vec::new());
        let limit = input.primary.wal().max_record_bytes();
        for number in 1_u64.. {
            let read = read_line(&mut stdin.by_ref().take(limit + 1), &mut line);
            read.map_err(|error| Failure::Failed(format!("cannot read line {number}: {error}")))?;
            if line.is_empty() {
                break;
            }
            let record = line.strip_suffix(b"\n").unwrap_or(&line);
            while self.signals.is_stopping() || !input.append(number, record, &self.progress)? {
                let Some(next) = self.next_input(input) else { return Ok(Some(number)) };
                *input = next;
            }
        }
        Ok(None)
    }

    /// Returns the input after `last`, if the node leads again and every line so far is reported.
    fn next_input(&self, last: &Input) -> Option<Arc<Input>> {
        let term = last.primary.status().term;
        while !self.signals.is_stopping() {
            self.node.primary().filter(|primary| primary.status().term > term)?;
            match self.inputs.recv_timeout(ROLE_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {}
                next => return next.ok().filter(|_| self.progress.is_all_reported()),
            }
        }
        None
    }
}

/// Reads a line into `line`, with its newline if it has one. It fails if memory runs out.
fn read_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<()> {
    line.clear();
    loop {
        line.try_reserve(LINE_STEP_BYTES).map_err(|_| {
            let advice = "let the process have more, or write shorter lines";
            io::Error::other(format!("memory ran out after {} bytes of it; {advice}", line.len()))
        })?;
        let read = input.take(LINE_STEP_BYTES as u64).read_until(b'\n', line)?;
        if read < LINE_STEP_BYTES || line.ends_with(b"\n") {
            return Ok(());
        }
    }
}

/// Waits while stdin is a terminal, and this process is one of its background jobs. A read would then
/// stop the whole process, which a standby that has just taken over must not risk.
fn wait_for_foreground() {
    #[cfg(unix)]
    while rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|it| it != rustix::process::getpgrp()) {
        thread::sleep(Duration::from_millis(200));
    }
}

/// Closes this end of stdin, so that whoever writes to it finds out that no more is read.
fn release_stdin() {
    #[cfg(unix)]
    if let Ok(nothing) = std::fs::File::open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(nothing);
    }
}
