//! The settings of a load, and the ways to run it.

use std::fmt::{self, Display};
use std::future::{pending, poll_fn};
use std::io::{self, IsTerminal, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;
use std::time::Duration;

use super::measure::{self, Measured, Settings};
use super::target::Closure;
use super::{EarlyEnd, Error, Phase, Progress, Report, Series, Target};

/// A future that many runs await. It is `None` once it has completed.
type Interrupt = Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>;

/// A load: how many clients commit, for how long, and at what rate.
///
/// A setting that is out of range ends the run at once, with [`EarlyEnd::Refused`].
#[derive(Clone)]
#[must_use = "a load does nothing until it is run"]
pub struct Load {
    pub(super) settings: Settings,
    on_progress: Arc<dyn Fn(Progress) + Send + Sync>,
    interrupt: Option<Arc<Interrupt>>,
}

impl Load {
    /// The most clients that a load may have.
    pub const MAX_CLIENTS: usize = 1_000_000;
    /// The highest rate, in commits a second.
    pub const MAX_RATE: u64 = 1_000_000_000;
    /// The longest duration or warm-up: a year.
    pub const MAX_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

    /// Makes a load of 750 clients for 5 s, with no warm-up and no limit on the rate.
    pub fn new() -> Load {
        let settings = Settings {
            clients: 750,
            duration: Duration::from_secs(5),
            warmup: Duration::ZERO,
            rate: None,
            stall_timeout: Duration::from_secs(10),
            timer: measure::on_thread,
        };
        Load { settings, on_progress: Arc::new(drop), interrupt: None }
    }

    /// Sets the number of clients. Each is a task with one commit in flight.
    pub fn clients(mut self, clients: usize) -> Load {
        self.settings.clients = clients;
        self
    }

    /// Sets how long commits are started for. Those in flight at the end are awaited, and count.
    pub fn duration(mut self, duration: Duration) -> Load {
        self.settings.duration = duration;
        self
    }

    /// Runs the same load for this long first, and to its end. It is in no figure.
    pub fn warmup(mut self, warmup: Duration) -> Load {
        self.settings.warmup = warmup;
        self
    }

    /// Makes commits fall due evenly, this many a second over all clients. Latency then counts from
    /// when a commit was due, so a pause counts against every commit that it held up.
    pub fn rate(mut self, per_second: u64) -> Load {
        self.settings.rate = Some(per_second);
        self
    }

    /// Ends the run if no commit at all completes for this long: 10 s unless set. A single client
    /// that is never woken is noticed too, once the others have finished.
    pub fn stall_timeout(mut self, timeout: Duration) -> Load {
        self.settings.stall_timeout = timeout;
        self
    }

    /// Calls `show` ten times a second, and at the end of each phase.
    pub fn on_progress(mut self, show: impl Fn(Progress) + Send + Sync + 'static) -> Load {
        self.on_progress = Arc::new(show);
        self
    }

    /// Shows the progress on standard error, if that is a terminal, in one line that is then wiped.
    pub fn show_progress(self) -> Load {
        self.on_progress(|progress| {
            if io::stderr().is_terminal() {
                let _ = io::stderr().write_all(progress.for_terminal().as_bytes());
            }
        })
    }

    /// Ends the run when `signal` completes, as `tokio::signal::ctrl_c()` does. Later runs of this
    /// load and of its clones then end at once.
    pub fn interrupt_on(mut self, signal: impl Future + Send + 'static) -> Load {
        self.interrupt = Some(Arc::new(Mutex::new(Some(Box::pin(async { _ = signal.await })))));
        self
    }

    /// Runs the warm-up, and then measures. For each commit, `commit` is called with the client's
    /// number, from 0, and its future is awaited. Put work that blocks in `spawn_blocking`.
    ///
    /// # Errors
    ///
    /// If a commit fails or panics, commits stall, the run is interrupted, or a setting is out of
    /// range. Commits in flight get one more second, and are then dropped.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future aborts the clients, and loses the figures.
    pub fn run<F, C, E>(
        &self,
        commit: F,
    ) -> impl Future<Output = Result<Report, Error>> + Send + use<F, C, E>
    where
        F: Fn(usize) -> C + Send + Sync + 'static,
        C: Future<Output = Result<(), E>> + Send,
        E: Display,
    {
        let (load, target) = (self.clone(), Arc::new(Closure(commit)));
        async move {
            Error::check(load.run_target(&target).await, &Series::new([load.settings.clients]))
        }
    }

    /// Does as [`run`](Load::run) for each number of `clients` in turn.
    ///
    /// # Errors
    ///
    /// As for `run`. [`Error::series`] has the steps so far.
    pub async fn sweep<F, C, E>(
        &self,
        clients: impl IntoIterator<Item = usize>,
        commit: F,
    ) -> Result<Series, Error>
    where
        F: Fn(usize) -> C + Send + Sync + 'static,
        C: Future<Output = Result<(), E>> + Send,
        E: Display,
    {
        let (clients, target) = (Vec::from_iter(clients), Arc::new(Closure(commit)));
        let mut series = Series::new(clients.clone());
        let steps = Vec::from_iter(clients.into_iter().map(|count| self.clone().clients(count)));
        if steps.is_empty() {
            let reason = EarlyEnd::Refused("clients must list at least one number".into());
            Error::check(self.nothing(reason), &series)?;
        }
        // A mistake in the last step is reported before the first is run.
        for step in &steps {
            if let Err(reason) = step.check() {
                Error::check(step.nothing(reason), &series)?;
            }
        }
        for step in &steps {
            series.push(Error::check(step.run_target(&target).await, &series)?);
        }
        Ok(series)
    }

    /// Runs both phases.
    async fn run_target(&self, target: &Arc<impl Target>) -> Report {
        match self.run_phase(Phase::WarmUp, target, pending()).await.measured.cut {
            Some(reason) => self.nothing(reason),
            None => self.run_phase(Phase::Measure, target, pending()).await,
        }
    }

    /// Runs one phase alone and reports on it, for a caller that has work between the two. If `stop`
    /// completes, the phase ends early for the reason that it gives. [`Report::early_end`] says whether
    /// the phase was whole.
    pub async fn run_phase(
        &self,
        phase: Phase,
        target: &Arc<impl Target>,
        stop: impl Future<Output = EarlyEnd>,
    ) -> Report {
        if let Err(reason) = self.check() {
            return self.nothing(reason);
        }
        let stop = async {
            tokio::select! {
                biased;
                () = self.interrupted() => EarlyEnd::Interrupted,
                reason = stop => reason,
            }
        };
        match measure::run(target, &self.settings, phase, &*self.on_progress, stop).await {
            Ok(measured) => Report::new(self.settings, measured),
            Err(reason) => self.nothing(reason),
        }
    }

    fn check(&self) -> Result<(), EarlyEnd> {
        let Settings { clients, duration, warmup, rate, .. } = self.settings;
        let reason = if !(1..=Load::MAX_CLIENTS).contains(&clients) {
            format!("clients must be from 1 to {}, and is {clients}", Load::MAX_CLIENTS)
        } else if let Some(rate) = rate.filter(|rate| !(1..=Load::MAX_RATE).contains(rate)) {
            format!("rate must be from 1 to {} a second, and is {rate}", Load::MAX_RATE)
        } else if duration.is_zero() || duration > Load::MAX_TIME {
            format!("duration must be above zero and at most a year, and is {duration:?}")
        } else if warmup > Load::MAX_TIME {
            format!("warmup must be at most a year, and is {warmup:?}")
        } else {
            return Ok(());
        };
        Err(EarlyEnd::Refused(reason))
    }

    fn nothing(&self, reason: EarlyEnd) -> Report {
        Report::new(self.settings, Measured { cut: Some(reason), ..Measured::nothing() })
    }

    /// Of runs that await this at once, only one is woken. The others see it at their next tick.
    async fn interrupted(&self) {
        let Some(interrupt) = &self.interrupt else { return pending().await };
        poll_fn(|cx| {
            let mut signal = interrupt.lock().unwrap_or_else(PoisonError::into_inner);
            signal.take_if(|signal| signal.as_mut().poll(cx).is_ready());
            if signal.is_some() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }
}

impl Default for Load {
    fn default() -> Load {
        Load::new()
    }
}

impl fmt::Debug for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Load").field(&self.settings).finish()
    }
}
