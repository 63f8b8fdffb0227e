//! Runs futures on one of the log's threads, with a deadline, and spins while waits are brief.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::sync::block_on_until;

/// How long the flusher watches for an expected commit before it sleeps. Waking a thread costs a
/// good part of a fast sync, and a lone client would pay that on every commit.
const SPIN: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Sleeper {
    /// Whether the last wait was short enough that spinning would have helped.
    was_brief: bool,
    spin: bool,
}

impl Sleeper {
    /// Returns a sleeper whose first wait spins before it sleeps.
    pub(super) fn spinning() -> Self {
        Self { was_brief: true, spin: true }
    }

    /// Makes the next wait spin before it sleeps, if the last one was brief.
    pub(super) fn spin_next_time(&mut self) {
        self.spin = self.was_brief;
    }

    /// Returns the future's output, or `None` once `deadline` has passed.
    pub(super) fn block_on<F: Future>(
        &mut self,
        future: F,
        deadline: Option<Instant>,
    ) -> Option<F::Output> {
        let mut future = pin!(future);
        let poll = |waker: &Waker| match future.as_mut().poll(&mut Context::from_waker(waker)) {
            Poll::Ready(output) => Some(output),
            Poll::Pending => None,
        };
        let began = Instant::now();
        let spin_until = std::mem::take(&mut self.spin).then(|| began + SPIN);
        let output = block_on_until(deadline, spin_until, poll)?;
        self.was_brief = began.elapsed() < 2 * SPIN;
        Some(output)
    }
}
