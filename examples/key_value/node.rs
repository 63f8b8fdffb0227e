//! One node: it applies its log, watches its primary, saves snapshots and trims.

use std::sync::Arc;
use std::time::Duration;

use commitwait::replication::{self, ApplyFrom, ErrorKind, Listen, Node, TakeOver};
use commitwait::wal::Options;
use futures::future::select_ok;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use crate::client::Http;
use crate::settings::Settings;
use crate::snapshot::SnapshotFile;
use crate::store::Store;
use crate::{Error, Result, http};

/// What a node prints once it takes requests.
pub(crate) const LISTENING: &str = "listening on ";

/// How long the primary may be silent before another node takes over.
const SILENCE_MAX: Duration = Duration::from_millis(500);
/// Segments are small, so that a short run frees some. A real service would keep the default.
pub(crate) const SEGMENT_BYTES: u64 = 8 << 10;
/// A primary that has lost its quorum stops taking records once this much is waiting.
const UNRELEASED_BYTES_MAX: u64 = 16 << 20;
/// The log is kept this much longer for a node that is down. After that it needs a snapshot.
const HELD_BYTES_MAX: u64 = 2 * SEGMENT_BYTES;
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
const REOPEN_PAUSE: Duration = Duration::from_millis(50);

struct Server {
    settings: Settings,
    store: Arc<Store>,
    snapshots: SnapshotFile,
}

/// Runs a node until `stop` ends or the node fails.
pub(crate) async fn run(settings: Settings, stop: impl Future<Output = ()>) -> Result {
    std::fs::create_dir_all(&settings.dir)?;
    let (snapshots, snapshot) = SnapshotFile::open(&settings.dir)?;
    let server = Server { settings, store: Arc::new(Store::new(snapshot)), snapshots };

    let listener = TcpListener::bind(server.settings.own()?.http).await?;
    println!("{LISTENING}{}", listener.local_addr()?);
    let outcome = tokio::select! {
        outcome = http::serve(listener, Arc::clone(&server.store)) => outcome,
        outcome = server.replicate() => outcome,
        () = stop => Ok(()),
    };
    outcome.and(server.close().await)
}

/// The failure detector. Every node runs it, and the condition makes it safe to fire at any time.
async fn watch_primary(node: &Node) -> Result {
    loop {
        node.primary_silent(SILENCE_MAX).await?;
        tracing::warn!("no primary has been heard");
        match node.take_over(&TakeOver::default().if_no_primary(true)).await {
            Ok(outcome) => tracing::info!("{outcome}"),
            Err(error) => tracing::warn!(%error, "cannot take over"),
        }
    }
}

impl Server {
    /// Runs the log. If the records that the state needs have been trimmed, it gets another node's
    /// snapshot and opens the log again from there.
    async fn replicate(&self) -> Result {
        loop {
            let outcome = self.open_and_run().await;
            match self.close().await.and(outcome) {
                Err(error) if is_trimmed(&error) => self.fetch_snapshot().await?,
                outcome => return outcome,
            }
            sleep(REOPEN_PAUSE).await;
        }
    }

    async fn open_and_run(&self) -> Result {
        let (settings, own) = (&self.settings, self.settings.own()?);
        let listen = Listen::on(own.replication).password(&settings.password);
        let (node, applier) = Node::builder(settings.dir.join("log"))
            .name(&own.name)
            .listen(listen.admin_password(&settings.admin_password))
            .advertise(own.http)
            .peers(settings.hosts()?)
            .initial_policy(settings.policy()?)
            .log_options(Options::new().segment_bytes(SEGMENT_BYTES))
            .max_held_bytes(HELD_BYTES_MAX)
            .max_unreleased_bytes(UNRELEASED_BYTES_MAX)
            .open_applying_from(
                self.store.position().map_or(ApplyFrom::Beginning, ApplyFrom::Position),
            )
            .await?;
        *self.store.node.write() = Some(node.clone());
        tokio::select! {
            outcome = self.store.apply(applier) => outcome,
            outcome = watch_primary(&node) => outcome,
            outcome = self.save_snapshots(&node) => outcome,
        }
    }

    /// Saves a snapshot as the log grows, and trims to the one before it. The log between the two is
    /// for a standby that is a little behind.
    async fn save_snapshots(&self, node: &Node) -> Result {
        let mut previous = node.applied().get();
        loop {
            let due = previous.get().saturating_add(self.settings.snapshot_bytes.max(1));
            node.applied().wait(due).await?;
            let snapshot = self.store.snapshot();
            let lsn = std::mem::replace(&mut previous, snapshot.lsn());
            self.snapshots.save(snapshot).await?;
            // A trim can fail during a change of role, and the next makes up for it.
            if let Err(error) = node.trim(lsn).await {
                tracing::warn!(%error, "cannot trim the log");
            }
        }
    }

    /// Takes the state of the first node to offer a later one than this node's.
    async fn fetch_snapshot(&self) -> Result {
        let (http, own) = (&Http::new(), self.store.position().map(|position| position.lsn()));
        let fetches = self.settings.members.iter().map(|member| {
            Box::pin(async move {
                let snapshot = timeout(FETCH_TIMEOUT, http.snapshot(member)).await??;
                let is_later = snapshot.lsn() > own.unwrap_or_default();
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

    async fn close(&self) -> Result {
        let Some(node) = self.store.node.write().take() else { return Ok(()) };
        Ok(node.shutdown().await?)
    }
}

fn is_trimmed(error: &Error) -> bool {
    error.downcast_ref().is_some_and(|it: &replication::Error| it.kind() == ErrorKind::Trimmed)
}
