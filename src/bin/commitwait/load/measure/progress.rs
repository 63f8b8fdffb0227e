//! Shows how far a run has come: on a terminal, in one line that is rewritten and then wiped.

use std::io::{self, IsTerminal};
use std::time::Duration;

use super::Load;
use crate::load::units::{counted, grouped};
use crate::output::stderr;

pub struct Progress<'a>(pub &'a Load);

impl Progress<'_> {
    pub fn show(&self, elapsed: Duration, commits: u64) {
        let Load { phase, clients, duration, .. } = *self.0;
        tracing::debug!(%phase, clients, commits, "the load is running");
        let (elapsed, duration) = (elapsed.as_secs_f64(), duration.as_secs_f64());
        let rate = grouped((commits as f64 / elapsed.max(1e-3)) as u64);
        let clients = counted(clients as u64, "client");
        write(&format!("{phase}, {clients}: {elapsed:.1} of {duration:.1} s, {rate} commits/s"));
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        write("");
        // The line must be gone before the figures are printed on the same terminal.
        if io::stderr().is_terminal() {
            stderr::flush();
        }
    }
}

fn write(line: &str) {
    if io::stderr().is_terminal() {
        stderr::offer_progress(format!("\r\x1b[K{line}"));
    }
}
