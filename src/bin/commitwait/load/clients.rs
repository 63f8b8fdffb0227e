//! The committers: they time their commits, and are watched for a stall.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use hdrhistogram::Histogram;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval};

use crate::failure::Failure;

/// How long commits may take beyond any delay that was asked for.
pub const PATIENCE: Duration = Duration::from_secs(10);

const TICK: Duration = Duration::from_millis(100);
const SAMPLES_PER_BATCH: usize = 128;

/// What the clients commit to.
pub trait Target: Send + Sync + 'static {
    /// Commits one record, and checks that it has the durability asked for.
    fn commit(&self) -> impl Future<Output = Result<(), Failure>> + Send;
}

#[derive(Debug)]
pub struct Measured {
    pub elapsed: Duration,
    pub latency_ns: Histogram<u64>,
}

/// Runs `clients` committers for `duration`, and then until each one's last commit is done.
///
/// It is a stall if no commit at all completes for `patience`. A single client that is never
/// woken becomes one too, once the other clients have finished.
pub async fn run(
    target: Arc<impl Target>,
    clients: usize,
    duration: Duration,
    patience: Duration,
) -> Result<Measured, Failure> {
    let samples = Arc::new(Samples(Mutex::new(Histogram::new(3)?)));
    let start = Instant::now();
    let mut running: JoinSet<_> = (0..clients)
        .map(|_| client(Arc::clone(&target), Arc::clone(&samples), start + duration))
        .collect();

    let progress = Progress(io::stderr().is_terminal());
    let mut ticks = interval(TICK);
    let (mut commits, mut last_commit) = (0, Instant::now());
    loop {
        tokio::select! {
            ended = running.join_next() => match ended {
                Some(result) => result??,
                None => break,
            },
            _ = ticks.tick() => {
                let so_far = samples.lock().len();
                if so_far > commits {
                    (commits, last_commit) = (so_far, Instant::now());
                } else if last_commit.elapsed() > patience {
                    return Err(stall(running.len(), patience));
                }
                progress.show(start.elapsed(), duration, commits);
            }
        }
    }
    Ok(Measured { elapsed: start.elapsed(), latency_ns: samples.lock().clone() })
}

async fn client(
    target: Arc<impl Target>,
    samples: Arc<Samples>,
    end: Instant,
) -> Result<(), Failure> {
    let mut batch = Vec::new();
    let mut now = Instant::now();
    let mut hand_in_at = now + TICK;
    loop {
        let started = now;
        target.commit().await?;
        now = Instant::now();
        batch.push((now - started).as_nanos() as u64);
        if batch.len() == SAMPLES_PER_BATCH || now >= hand_in_at.min(end) {
            let mut latency_ns = samples.lock();
            batch.drain(..).try_for_each(|sample| latency_ns.record(sample))?;
            hand_in_at = now + TICK;
        }
        if now >= end {
            return Ok(());
        }
    }
}

fn stall(clients: usize, patience: Duration) -> Failure {
    Failure::Failed(format!(
        "stall: {clients} clients are waiting, and no commit has completed for {patience:?}"
    ))
}

struct Samples(Mutex<Histogram<u64>>);

impl Samples {
    fn lock(&self) -> MutexGuard<'_, Histogram<u64>> {
        self.0.lock().unwrap_or_else(|poison| poison.into_inner())
    }
}

/// One line on a terminal, rewritten in place and wiped at the end.
struct Progress(bool);

impl Progress {
    fn show(&self, elapsed: Duration, duration: Duration, commits: u64) {
        let (elapsed, duration) = (elapsed.as_secs_f64(), duration.as_secs_f64());
        let rate = commits as f64 / elapsed.max(1e-3);
        self.write(&format!(
            "{elapsed:.1} of {duration:.1} s, {commits} commits, {rate:.0} a second"
        ));
    }

    fn write(&self, line: &str) {
        if self.0 {
            // Progress that cannot be shown is no reason to stop.
            let _ = write!(io::stderr(), "\r\x1b[K{line}");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.write("");
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use super::*;

    struct LosesOneWakeUp(AtomicU64);

    impl Target for LosesOneWakeUp {
        async fn commit(&self) -> Result<(), Failure> {
            if self.0.fetch_add(1, Relaxed) == 20 {
                std::future::pending::<()>().await;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
            Ok(())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn one_client_that_is_never_woken_is_a_stall() {
        let target = Arc::new(LosesOneWakeUp(AtomicU64::new(0)));
        let failure = run(target, 4, Duration::from_secs(1), PATIENCE).await.unwrap_err();
        assert_eq!(failure, stall(1, PATIENCE));
    }
}
