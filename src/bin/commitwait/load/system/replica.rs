//! A real standby that can be killed and restarted.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use commitwait::replication::{Standby, StandbyBuilder, Url};
use commitwait::wal::Wal;
use commitwait::{Lsn, Mode, Watermark};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::Background;
use crate::failure::Failure;

/// How often a status is read, while a standby starts, leaves or comes back.
pub const POLL: Duration = Duration::from_millis(2);

pub struct Replica {
    pub name: String,
    builder: StandbyBuilder,
    background: Background,
    /// The latest instance, even if it has stopped: a killed standby still holds what it stored.
    instance: ArcSwap<Instance>,
    /// Whether the standby is running. The lock is held throughout a restart.
    is_running: Mutex<bool>,
}

struct Instance {
    standby: Standby,
    wal: Wal,
    /// The position that earlier instances had applied, or `None` in the first. A new instance may
    /// start below it.
    applied_before: Option<Lsn>,
}

impl Replica {
    /// Starts a standby, and waits until it has the record that ends at `first`.
    pub async fn start(
        name: &str,
        builder: StandbyBuilder,
        first: Lsn,
        stall_timeout: Duration,
        background: &Background,
    ) -> Result<Replica, Failure> {
        let standby = builder.clone().open().await?;
        let has_first = || standby.wal().is_some_and(|wal| wal.flushed().get() >= first);
        poll(name, &standby, "has not stored its first record", stall_timeout, has_first).await?;
        Ok(Replica {
            name: name.to_owned(),
            builder,
            background: background.clone(),
            instance: ArcSwap::from_pointee(Instance::new(standby, None, background)?),
            is_running: Mutex::new(true),
        })
    }

    /// Waits until the standby would count in a take-over.
    pub async fn wait_until_counted(&self, stall_timeout: Duration) -> Result<(), Failure> {
        let standby = &self.instance.load_full().standby;
        let counts = || standby.status().is_some_and(|status| status.counts);
        poll(&self.name, standby, "would not count in a take-over", stall_timeout, counts).await
    }

    pub async fn address_if_running(&self) -> Option<SocketAddr> {
        let is_running = *self.is_running.lock().await;
        self.instance.load().standby.local_addr().filter(|_| is_running)
    }

    /// Returns the standby in order that it can take over. Nothing waits for it as a standby again.
    pub async fn retire(&self) -> Standby {
        *self.is_running.lock().await = false;
        self.instance.load().standby.clone()
    }

    /// Has [`position`](Self::position) read the standby's present log. A standby replaces its log when
    /// it discards records that a new primary lacks.
    pub fn refresh_log(&self) {
        let Instance { standby, applied_before, .. } = &*self.instance.load_full();
        if let Some(wal) = standby.wal() {
            let (standby, applied_before) = (standby.clone(), *applied_before);
            self.instance.store(Arc::new(Instance { standby, wal, applied_before }));
        }
    }

    /// Returns the position of the standby's own log, whatever it has reported.
    pub fn position(&self, mode: Mode) -> Lsn {
        let instance = self.instance.load();
        match mode {
            Mode::Write => instance.wal.end(),
            Mode::Flush => instance.wal.flushed().get(),
            Mode::Apply => {
                instance.standby.applied().get().max(instance.applied_before.unwrap_or_default())
            }
        }
    }

    /// Waits until the standby has applied the log up to `released` and flushed it up to `end`,
    /// unless it has been killed.
    pub async fn catch_up(
        &self,
        released: Lsn,
        end: Lsn,
        stall_timeout: Duration,
    ) -> Result<(), Failure> {
        if !*self.is_running.lock().await {
            return Ok(());
        }
        let standby = &self.instance.load_full().standby;
        wait_until_reached(&self.name, standby, standby.applied(), released, stall_timeout).await?;
        self.refresh_log();
        let wal = &self.instance.load_full().wal;
        wait_until_reached(&self.name, standby, wal.flushed(), end, stall_timeout).await
    }

    /// Drops the standby's connection without notice, and closes its log.
    pub async fn stop(&self) -> Result<(), Failure> {
        *self.is_running.lock().await = false;
        Ok(self.instance.load_full().standby.shutdown().await?)
    }

    pub async fn restart(&self) -> Result<(), Failure> {
        let mut is_running = self.is_running.lock().await;
        let applied = Some(self.position(Mode::Apply));
        let standby = self.builder.clone().open().await?;
        self.instance.store(Arc::new(Instance::new(standby, applied, &self.background)?));
        *is_running = true;
        Ok(())
    }

    /// Waits for any restart that is under way, and says whether there has ever been one.
    pub async fn finish_restart(&self) -> bool {
        drop(self.is_running.lock().await);
        self.instance.load().applied_before.is_some()
    }
}

impl Instance {
    fn new(
        standby: Standby,
        applied_before: Option<Lsn>,
        background: &Background,
    ) -> Result<Instance, Failure> {
        let wal = standby.wal().ok_or_else(|| Failure::Failed("a standby has no log".into()))?;
        let watched = standby.clone();
        background.spawn(async move { Ok(watched.stopped().await?) });
        Ok(Instance { standby, wal, applied_before })
    }
}

/// Returns a URL that lists `hosts`.
pub fn url_of(hosts: &[SocketAddr]) -> Result<Url, Failure> {
    let hosts: Vec<_> = hosts.iter().map(SocketAddr::to_string).collect();
    Ok(format!("postgres://{}", hosts.join(",")).parse()?)
}

/// Waits until `is_done`. If the time runs out, the error says that the standby has this `problem`.
async fn poll(
    name: &str,
    standby: &Standby,
    problem: &str,
    stall_timeout: Duration,
    is_done: impl Fn() -> bool,
) -> Result<(), Failure> {
    let done = async {
        while !is_done() {
            sleep(POLL).await;
        }
    };
    tokio::select! {
        Err(error) = standby.stopped() => Err(error.into()),
        done = timeout(stall_timeout, done) => {
            done.map_err(|_| Failure::Failed(format!("stall: the standby {name} {problem}")))
        }
    }
}

/// Waits until `mark`, which is one of the standby's, has reached `lsn`.
async fn wait_until_reached(
    name: &str,
    standby: &Standby,
    mark: &Watermark,
    lsn: Lsn,
    stall_timeout: Duration,
) -> Result<(), Failure> {
    loop {
        let before = mark.get();
        match timeout(stall_timeout, mark.wait(lsn)).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(ended)) => {
                return Err(standby.stopped().await.map_or_else(Failure::from, |()| ended.into()));
            }
            Err(_) if mark.get() > before => {}
            Err(_) => {
                return Err(Failure::Failed(format!(
                    "stall: the standby {name} stands at {before}, short of {lsn}"
                )));
            }
        }
    }
}
