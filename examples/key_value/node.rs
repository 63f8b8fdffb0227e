//! One node: it opens its log, changes its role, saves snapshots and trims.

use std::sync::Arc;
use std::time::Duration;

use commitwait::replication::{
    self, Applier, ApplyFrom, ErrorKind, Listen, Primary, Standby, TakeOver,
};
use commitwait::wal::Options;
use futures::future::select_ok;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::client::Http;
use crate::settings::Settings;
use crate::snapshot::SnapshotFile;
use crate::store::{Role, Store};
use crate::{Error, Result, http};

/// What a node prints once it takes requests.
pub(crate) const LISTENING: &str = "listening on ";

/// Segments are small, so that a short run frees some. A real service would keep the default.
pub(crate) const SEGMENT_BYTES: u64 = 8 << 10;
/// A primary that has lost its quorum stops taking records once this much is waiting.
const UNRELEASED_BYTES_MAX: u64 = 16 << 20;
/// The log is kept this much longer for a node that is down. After that it needs a snapshot.
const HELD_BYTES_MAX: u64 = 2 * SEGMENT_BYTES;
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
const REOPEN_PAUSE: Duration = Duration::from_millis(50);

/// A request to take over, which is the channel for its answer.
pub(crate) type TakeOverRequest = oneshot::Sender<Result<(), replication::Error>>;

struct Node {
    settings: Settings,
    store: Arc<Store>,
    snapshots: SnapshotFile,
}

/// Runs a node until `stop` ends or the node fails.
pub(crate) async fn run(settings: Settings, stop: impl Future<Output = ()>) -> Result {
    std::fs::create_dir_all(&settings.dir)?;
    let (snapshots, snapshot) = SnapshotFile::open(&settings.dir)?;
    let node = Node { settings, store: Arc::new(Store::new(snapshot)), snapshots };

    // A take-over runs here and not in its request's task, which ends if the client hangs up.
    let (take_overs, requests) = mpsc::channel(1);
    let listener = TcpListener::bind(node.settings.own()?.http).await?;
    println!("{LISTENING}{}", listener.local_addr()?);
    let outcome = tokio::select! {
        outcome = http::serve(listener, Arc::clone(&node.store), take_overs) => outcome,
        outcome = node.keep_log_open(requests) => outcome,
        outcome = node.save_snapshots() => outcome,
        () = stop => Ok(()),
    };
    outcome.and(node.close().await)
}

impl Node {
    /// Runs the log. If the records that the state needs have been trimmed, it gets another node's
    /// snapshot and opens the log again from there.
    async fn keep_log_open(&self, mut requests: mpsc::Receiver<TakeOverRequest>) -> Result {
        loop {
            let run = async {
                let (role, applier) = self.open().await?;
                tokio::try_join!(self.change_roles(role, &mut requests), self.store.apply(applier))
            };
            match run.await.map(drop).and(self.close().await) {
                Err(error) if is(&error, ErrorKind::Trimmed) => self.fetch_snapshot().await?,
                outcome => outcome?,
            }
            sleep(REOPEN_PAUSE).await;
        }
    }

    /// Opens the log in the role that this node last had. With an empty directory it is a standby,
    /// unless it is the founder and no other node has a log.
    async fn open(&self) -> Result<(Role, Applier)> {
        let (settings, dir) = (&self.settings, self.settings.dir.join("log"));
        let from = self.store.position().map_or(ApplyFrom::Beginning, ApplyFrom::Position);
        let listen = Listen::on(settings.own()?.replication);
        let options = Options::new().segment_bytes(SEGMENT_BYTES);

        // A node keeps its settings when it changes its role, so each builder gets those of both.
        let mut primary = Primary::builder(&dir)
            .name(&settings.name)
            .peers(settings.hosts()?)
            .listen(listen.clone())
            .log_options(options.clone())
            .max_held_bytes(HELD_BYTES_MAX)
            .max_unreleased_bytes(UNRELEASED_BYTES_MAX);
        if settings.is_founder() {
            primary = primary.initial_policy(settings.policy()?);
        }
        match primary.open_applying_from(from).await {
            Ok((primary, applier)) => return Ok((Role::Primary(primary), applier)),
            // A new log needs a policy, so only the founder can create one.
            Err(error) if error.setting() == Some("policy") => {}
            Err(error) if error.kind() == ErrorKind::Deposed => {}
            Err(error) => return Err(error.into()),
        }
        let standby = Standby::builder(&dir, settings.hosts()?, &settings.name)
            .listen(listen)
            .log_options(options)
            .max_held_bytes(HELD_BYTES_MAX)
            .max_unreleased_bytes(UNRELEASED_BYTES_MAX);
        let (standby, applier) = standby.open_applying_from(from).await?;
        Ok((Role::Standby(standby), applier))
    }

    /// Takes over when asked to, and steps down when another node has, until the log is closed.
    async fn change_roles(
        &self,
        mut role: Role,
        requests: &mut mpsc::Receiver<TakeOverRequest>,
    ) -> Result {
        let (hosts, mut pending) = (self.settings.hosts()?, None::<TakeOverRequest>);
        loop {
            *self.store.role.write() = Some(role.clone());
            match (role.clone(), pending.take()) {
                (Role::Primary(primary), None) => tokio::select! {
                    biased;
                    () = primary.deposed() => {
                        role = Role::Standby(primary.step_down(hosts.clone()).await?);
                    }
                    _ = primary.wal().flushed().closed() => return Ok(primary.shutdown().await?),
                    Some(request) = requests.recv() => pending = Some(request),
                },
                (Role::Primary(primary), Some(request)) if primary.status().is_leading() => {
                    _ = request.send(Ok(()));
                }
                // This primary has given way to a candidate that may never open.
                (Role::Primary(primary), request) => {
                    role = Role::Standby(primary.step_down(hosts.clone()).await?);
                    pending = request;
                }
                (Role::Standby(standby), None) => tokio::select! {
                    biased;
                    stopped = standby.stopped() => return Ok(stopped?),
                    Some(request) = requests.recv() => pending = Some(request),
                },
                (Role::Standby(standby), Some(request)) => {
                    match standby.take_over(&TakeOver::new(hosts.clone())).await {
                        Ok(primary) => (role, pending) = (Role::Primary(primary), Some(request)),
                        Err(error) => _ = request.send(Err(error)),
                    }
                }
            }
        }
    }

    /// Takes the state of the first node to offer a later one than this node's.
    async fn fetch_snapshot(&self) -> Result {
        let (http, own) = (&Http::new(), self.store.applied().get());
        let fetches = self.settings.members.iter().map(|member| {
            Box::pin(async move {
                let snapshot = timeout(FETCH_TIMEOUT, http.snapshot(member)).await??;
                let is_later = snapshot.lsn() > own;
                is_later.then_some(snapshot).ok_or_else(|| Error::from("no node is further on"))
            })
        });
        match select_ok(fetches).await.map(|(snapshot, _)| snapshot) {
            Ok(snapshot) => {
                tracing::info!(lsn = %snapshot.lsn(), "starting again from a snapshot");
                // The log gives up its old records when it is opened, so the snapshot is saved first.
                self.snapshots.save(snapshot.clone()).await?;
                self.store.install(snapshot);
            }
            Err(error) => tracing::warn!(%error, "cannot fetch a snapshot; trying again"),
        }
        Ok(())
    }

    /// Saves a snapshot as the log grows, and trims to the one before it. The log between the two is
    /// for a standby that is a little behind.
    async fn save_snapshots(&self) -> Result {
        let mut previous = self.store.applied().get();
        loop {
            let due = previous.get().saturating_add(self.settings.snapshot_bytes.max(1));
            self.store.applied().wait(due).await?;
            let snapshot = self.store.snapshot();
            let lsn = std::mem::replace(&mut previous, snapshot.lsn());
            self.snapshots.save(snapshot).await?;
            let trimmed = match self.store.role() {
                Some(Role::Primary(primary)) => primary.trim(lsn).await,
                Some(Role::Standby(standby)) => standby.trim(lsn).await,
                None => continue,
            };
            // A trim fails during a change of role, and the next makes up for it.
            if let Err(error) = trimmed {
                tracing::warn!(%error, "cannot trim the log");
            }
        }
    }

    async fn close(&self) -> Result {
        let role = self.store.role.write().take();
        match role {
            Some(Role::Primary(primary)) => Ok(primary.shutdown().await?),
            Some(Role::Standby(standby)) => Ok(standby.shutdown().await?),
            None => Ok(()),
        }
    }
}

fn is(error: &Error, kind: ErrorKind) -> bool {
    error.downcast_ref::<replication::Error>().is_some_and(|error| error.kind() == kind)
}
