//! `--in-memory`: a real quorum, and standbys that are tasks which only answer.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use commitwait::{Ack, AckError, Lsn, Mode, Publisher, Quorum, StandbyHandle, Watermark};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::clients::{self, PATIENCE, Target};
use super::report::Report;
use super::{Args, Cluster};
use crate::failure::Failure;

/// Standbys that report position 0 do not count, so the log starts above it.
const START: Lsn = Lsn::new(1);

pub async fn run(args: &Args, cluster: &Cluster) -> Result<Report, Failure> {
    let Some(mode) = args.durability.mode() else {
        return Err(Failure::Usage(format!(
            "--durability {} waits for no standby, and --in-memory has no disk, so there is \
             nothing to measure; use remote_write, on or remote_apply",
            args.durability
        )));
    };
    let (written, log) = commitwait::watermark(START);
    let primary = Arc::new(Primary {
        quorum: Quorum::new(cluster.policy.clone()),
        cluster: cluster.clone(),
        mode,
        // Even an empty record has a header.
        record_bytes: args.record_bytes.max(1) as u64,
        end: AtomicU64::new(START.get()),
        written,
        acknowledged: cluster.names.iter().map(|_| Arc::default()).collect(),
    });

    let mut standbys = JoinSet::new();
    for (name, acknowledged) in cluster.names.iter().zip(&primary.acknowledged) {
        let mut standby = Standby {
            handle: primary.quorum.connect(name)?,
            acknowledged: Arc::clone(acknowledged),
            stored: START,
        };
        standby.store(START)?;
        standbys.spawn(standby.follow(log.clone(), args.delay, args.jitter));
    }

    let patience = PATIENCE + args.delay + args.jitter;
    let measured = tokio::select! {
        measured = clients::run(Arc::clone(&primary), args.clients, args.duration, patience) => measured?,
        Some(ended) = standbys.join_next() => match ended?? {},
    };
    Ok(Report { counters: Some(primary.quorum.counters()), ..Report::new(args, cluster, measured) })
}

struct Primary {
    quorum: Quorum,
    cluster: Cluster,
    mode: Mode,
    record_bytes: u64,
    end: AtomicU64,
    written: Publisher,
    acknowledged: Vec<Arc<Acknowledged>>,
}

/// What a standby has told the quorum, by mode, kept outside the quorum in order to check it.
#[derive(Default)]
#[repr(align(64))]
struct Acknowledged([AtomicU64; 3]);

impl Target for Primary {
    async fn commit(&self) -> Result<(), Failure> {
        // ORDERING: positions need only be distinct.
        let lsn = Lsn::new(self.end.fetch_add(self.record_bytes, Relaxed) + self.record_bytes);
        self.written.advance(lsn);
        self.quorum.wait(lsn, self.mode).await?;
        // ORDERING: pairs with `Standby::store`.
        let position = |i: usize| self.acknowledged[i].0[self.mode as usize].load(Acquire).into();
        self.cluster.check_commit(lsn, position)
    }
}

struct Standby {
    handle: StandbyHandle,
    acknowledged: Arc<Acknowledged>,
    stored: Lsn,
}

impl Standby {
    /// Answers for all that is written, in order, `delay` and up to `jitter` later.
    async fn follow(
        mut self,
        log: Watermark,
        delay: Duration,
        jitter: Duration,
    ) -> Result<Infallible, Failure> {
        let mut sent = START;
        let mut in_flight = VecDeque::<(Instant, Lsn)>::new();
        loop {
            let more = log.wait(sent.get() + 1);
            let written = match in_flight.front() {
                None => more.await?,
                Some(&(arrival, lsn)) => tokio::select! {
                    biased;
                    () = sleep_until(arrival) => {
                        in_flight.pop_front();
                        self.store(lsn)?;
                        continue;
                    }
                    written = more => written?,
                },
            };
            sent = written;
            if (delay + jitter).is_zero() {
                self.store(sent)?;
                // Or this task and one committer would keep waking each other, ahead of the rest.
                tokio::task::yield_now().await;
            } else {
                in_flight
                    .push_back((Instant::now() + delay + jitter.mul_f64(fastrand::f64()), sent));
            }
        }
    }

    /// Replies after the write, after the flush and after applying, as a real standby does.
    fn store(&mut self, lsn: Lsn) -> Result<(), AckError> {
        let stored = std::mem::replace(&mut self.stored, lsn);
        for (mode, ack) in [
            (Mode::Write, Ack { write: lsn, flush: stored, apply: stored }),
            (Mode::Flush, Ack { write: lsn, flush: lsn, apply: stored }),
            (Mode::Apply, Ack::applied(lsn)),
        ] {
            // ORDERING: before the acknowledgement, so a rightful release is never called early.
            self.acknowledged.0[mode as usize].store(lsn.get(), Release);
            self.handle.ack(ack)?;
        }
        Ok(())
    }
}
