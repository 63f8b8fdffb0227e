//! Prints each record's end on stdout once it is committed.

use std::io::{self, Write};
use std::pin::pin;
use std::sync::OnceLock;
use std::sync::mpsc::Receiver;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use commitwait::replication::{Durability, Primary};
use commitwait::{Lsn, WaitErrorKind};
use tokio::runtime::Handle;

use super::Progress;
use super::input::Appended;
use crate::failure::Failure;

/// A pipe takes a write of up to `PIPE_BUF` bytes whole or not at all, so a process that ends while
/// the pipe is full leaves no half of a position in it.
const WRITE_BYTES_MAX: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };
const LINE_BYTES_MAX: usize = "FFFFFFFF/FFFFFFFF\n".len();

pub struct Output {
    pub primary: Primary,
    pub durability: Durability,
    pub timeout: Option<Duration>,
    /// This is `false` where stdout has the records themselves.
    pub prints_ends: bool,
    /// Whether all records were committed when the primary stopped. Under the empty policy, a wait
    /// that starts after that fails even for a committed record, and the printing can be that far behind.
    pub all_committed: OnceLock<bool>,
}

impl Output {
    /// Prints until `records` ends. The output is flushed before every wait.
    pub fn print(
        &self,
        records: Receiver<Appended>,
        runtime: &Handle,
        progress: &Progress,
    ) -> Result<(), Failure> {
        let stdout: Box<dyn Write> =
            if self.prints_ends { Box::new(io::stdout().lock()) } else { Box::new(io::sink()) };
        let mut out = Lines { stdout, text: Vec::new(), count: progress.printed(), progress };
        loop {
            let mut next = records.try_recv().ok();
            if next.is_none() {
                out.flush()?;
                next = records.recv().ok();
            }
            let Some(Appended { end, at }) = next else { return Ok(()) };
            let mut wait = pin!(self.primary.wait(end, self.durability));
            let waited = match wait.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(waited) => waited,
                Poll::Pending => {
                    out.flush()?;
                    match self.timeout.map(|limit| limit.saturating_sub(at.elapsed())) {
                        None => runtime.block_on(wait),
                        Some(left) => runtime
                            .block_on(async { tokio::time::timeout(left, wait).await })
                            .map_err(|_| self.timed_out(end))?,
                    }
                }
            };
            match waited {
                // Only a closed wait shows that the primary is stopping, and can be a commit after all.
                Err(error)
                    if error.kind() != WaitErrorKind::Closed || !self.all_committed.wait() =>
                {
                    return out.flush().and(Err(error.into()));
                }
                _ => out.push(end)?,
            }
        }
    }

    fn timed_out(&self, end: Lsn) -> Failure {
        let status = self.primary.status();
        let reason = match self.durability.mode() {
            Some(mode) if !status.policy.is_none() && status.released.get(mode) < end => {
                status.explain_wait(end, mode)
            }
            _ => format!("the local disk is flushed up to {}", status.flushed),
        };
        Failure::OutcomeUnknown(format!(
            "outcome unknown: time ran out for the commit at {end}: {reason}"
        ))
    }
}

/// Buffers whole lines, and counts those that have been written.
struct Lines<'a> {
    stdout: Box<dyn Write>,
    text: Vec<u8>,
    count: u64,
    progress: &'a Progress,
}

impl Lines<'_> {
    fn push(&mut self, end: Lsn) -> Result<(), Failure> {
        writeln!(self.text, "{end}")?;
        self.count += 1;
        if self.text.len() + LINE_BYTES_MAX > WRITE_BYTES_MAX { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), Failure> {
        self.stdout.write_all(&self.text).and_then(|()| self.stdout.flush()).map_err(|error| {
            Failure::Failed(format!("cannot print commits, so some may be unreported: {error}"))
        })?;
        self.text.clear();
        self.progress.set_printed(self.count);
        Ok(())
    }
}
