//! Applies the log, and serves reads and writes in whichever role the node has.

use std::time::Duration;

use commitwait::replication::{Applier, Durability, ErrorKind, Position, Primary, Standby};
use commitwait::wal::CommitError;
use commitwait::{Lsn, Publisher, Watermark};
use parking_lot::RwLock;
use tokio::time::timeout;

use crate::Result;
use crate::machine::{Command, Write};
use crate::snapshot::Snapshot;

/// How long a request waits for a quorum, or for a position.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) enum Role {
    Primary(Primary),
    Standby(Standby),
}

pub(crate) enum Failure {
    /// The request can never succeed.
    Invalid(String),
    /// The request has changed nothing, and may succeed later or on another node.
    Unavailable(String),
    /// The write may have taken effect, or may yet do so.
    Unknown,
    /// The client has made a later write, so this one's outcome is no longer kept.
    Superseded,
    /// The position is not part of this log's history.
    Abandoned,
}

/// The answer to a write.
#[derive(Debug)]
pub(crate) struct Written {
    /// The value's length in bytes, just after the write.
    pub(crate) length: usize,
    /// What to give a standby in order to read the write there.
    pub(crate) position: Position,
}

pub(crate) struct Store {
    /// This holds only released records, so no take-over can undo what has been read from it.
    state: RwLock<Snapshot>,
    applied: (Publisher, Watermark),
    /// This is `None` while the log is not open.
    pub(crate) role: RwLock<Option<Role>>,
}

impl Store {
    pub(crate) fn new(state: Snapshot) -> Store {
        let applied = commitwait::watermark(state.lsn());
        Store { state: RwLock::new(state), applied, role: RwLock::new(None) }
    }

    pub(crate) fn role(&self) -> Option<Role> {
        self.role.read().clone()
    }

    pub(crate) fn applied(&self) -> &Watermark {
        &self.applied.1
    }

    pub(crate) fn position(&self) -> Option<Position> {
        self.state.read().position
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.state.read().clone()
    }

    /// Replaces the state with a later one. No applier may be running.
    pub(crate) fn install(&self, snapshot: Snapshot) {
        let lsn = snapshot.lsn();
        *self.state.write() = snapshot;
        self.applied.0.advance(lsn);
    }

    /// Applies records until the log is closed. One applier lasts through every change of role.
    pub(crate) async fn apply(&self, mut applier: Applier) -> Result {
        while let Some(record) = applier.next().await? {
            let (command, end) = (serde_json::from_slice(record.data())?, record.end());
            {
                let mut state = self.state.write();
                state.machine.apply(command);
                state.position = applier.position();
            }
            applier.mark_applied(end);
            self.applied.0.advance(end);
        }
        Ok(())
    }

    pub(crate) async fn write(&self, write: Write) -> Result<Written, Failure> {
        let id = write.id.clone();
        let position = self.commit(&self.primary()?, &Command::Write(write)).await?;
        let length = self.state.read().machine.length_after(&id).ok_or(Failure::Superseded)?;
        Ok(Written { length, position })
    }

    /// Returns a value that is no older than the write at `after`. Without that it is the latest
    /// value, which only the primary can give.
    pub(crate) async fn read(
        &self,
        key: &str,
        after: Option<Position>,
    ) -> Result<Option<String>, Failure> {
        if let (Some(Role::Standby(standby)), Some(after)) = (self.role(), &after) {
            let applied = timeout(TIMEOUT, standby.wait_applied(after)).await;
            let late = |_| Failure::Unavailable("this node has not reached that position".into());
            applied.map_err(late)?.map_err(|error| match error.kind() {
                ErrorKind::Diverged => Failure::Abandoned,
                _ => Failure::Unavailable(error.to_string()),
            })?;
        } else {
            let primary = self.primary()?;
            let latest = self.barrier(&primary).await?;
            if after.is_some_and(|it| it.lsn() > latest || primary.position(it.lsn()) != it) {
                return Err(Failure::Abandoned);
            }
        }
        Ok(self.state.read().machine.get(key))
    }

    pub(crate) fn primary(&self) -> Result<Primary, Failure> {
        match self.role() {
            Some(Role::Primary(primary)) => Ok(primary),
            _ => Err(Failure::Unavailable("this node is not the primary".into())),
        }
    }

    /// Waits until the state has every write that any node has acknowledged.
    ///
    /// A primary that was frozen or cut off may have been replaced, and cannot tell. It can no longer
    /// commit, though, so a commit shows that it has not been.
    pub(crate) async fn barrier(&self, primary: &Primary) -> Result<Lsn, Failure> {
        let unconfirmed = |_| Failure::Unavailable("no quorum has confirmed this primary".into());
        Ok(self.commit(primary, &Command::Barrier).await.map_err(unconfirmed)?.lsn())
    }

    /// Commits a command on a quorum, and waits until it is applied here.
    async fn commit(&self, primary: &Primary, command: &Command) -> Result<Position, Failure> {
        let record = serde_json::to_vec(command).map_err(|it| Failure::Invalid(it.to_string()))?;
        let commit = async {
            let lsn = match primary.commit(record, Durability::On).await {
                Ok(commit) => commit.lsn(),
                Err(CommitError::Refused(why)) => {
                    return Err(Failure::Unavailable(why.to_string()));
                }
                Err(CommitError::Unknown(_)) => return Err(Failure::Unknown),
            };
            self.applied().wait(lsn).await.map_err(|_| Failure::Unknown)?;
            Ok(primary.position(lsn))
        };
        timeout(TIMEOUT, commit).await.unwrap_or(Err(Failure::Unknown))
    }
}
