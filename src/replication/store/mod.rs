//! What a node stores beside its log: its hard state, and how far the log is released and held.

mod migrate;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::{ErrorKind, Result};
use super::proto::configuration::NodeId;
use super::proto::hard_state::{Cluster, HardState};
use super::proto::history::History;
use super::proto::holds::Holds;
use super::proto::wire::to_json;
use crate::Lsn;
use crate::wal::replica::{Dir, Summary};
use crate::wal::{self, LogId, Role, Wal};

const STATE: &str = "node.meta";
const PROGRESS: &str = "progress.meta";

/// What a migrated node has as done if it has ever taken over. Its line may still ask for that.
pub(super) const ANY_TAKE_OVER: &str = "any take-over";

/// The longest hard state. It fits in one message together with a log's history.
pub(super) const STATE_BYTES_MAX: usize = 768 << 10;

/// What is stored often, and may be a little out of date.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) log: LogId,
    /// The log is released at least this far, and flushed here.
    pub(super) released: Lsn,
    pub(super) holds: Holds,
}

/// The side files of one log.
pub(super) struct Stored {
    pub(super) state: HardState,
    pub(super) progress: Progress,
    /// What the file holds now, which `state` differs from if the node has taken a new id.
    pub(super) state_on_disk: Option<HardState>,
    /// Whether the directory has turned out to be a copy.
    pub(super) is_copy: bool,
}

/// Something that can replace side files.
pub(super) trait Writer {
    fn replace(&self, name: &'static str, body: &[u8]) -> Result<(), wal::Error>;

    fn store_state(&self, state: &HardState) -> Result<()> {
        let body = to_json(state);
        if body.len() > STATE_BYTES_MAX {
            let error =
                format!("the policies and members in force take over {STATE_BYTES_MAX} bytes");
            let advice = "let the node follow a primary, so that it can forget its promises";
            return Err(ErrorKind::Invalid.error(error).advising(advice));
        }
        Ok(self.replace(STATE, body.as_bytes())?)
    }

    fn store_progress(&self, progress: &Progress) -> Result<()> {
        Ok(self.replace(PROGRESS, to_json(progress).as_bytes())?)
    }
}

impl Writer for Wal {
    fn replace(&self, name: &'static str, body: &[u8]) -> Result<(), wal::Error> {
        // No commit depends on the progress, so a full disk may leave that as it was.
        self.store_side(name, body, name == PROGRESS)
    }
}

/// The caller holds the directory's lock.
impl Writer for Dir {
    fn replace(&self, name: &'static str, body: &[u8]) -> Result<(), wal::Error> {
        self.store_side(name, body)
    }
}

/// A directory that is being filled as a backup. Its files count as copies wherever they are put.
pub(super) struct Backup<'a>(pub(super) &'a Dir);

impl Writer for Backup<'_> {
    fn replace(&self, name: &'static str, body: &[u8]) -> Result<(), wal::Error> {
        self.0.store_side_as_copy(name, body)
    }
}

/// A directory that has no log yet. It is created and locked for each file.
pub(super) struct Empty<'a>(pub(super) &'a Dir, pub(super) &'a wal::Options);

impl Writer for Empty<'_> {
    fn replace(&self, name: &'static str, body: &[u8]) -> Result<(), wal::Error> {
        self.0.store_side_alone(self.1, name, body)
    }
}

impl Stored {
    /// Reads the side files of `log`, in any format, and changes nothing. This blocks.
    ///
    /// A copy gets a new id here. It shows if either file is another than the one that was written.
    /// Copying over the old files keeps them, so one of the two is replaced at each opening and
    /// closing, and as commits are released.
    pub(super) fn load(dir: &Dir, log: &Summary) -> Result<Stored> {
        let state = read(dir, STATE, "remove it, and the node starts with a new identity")?;
        let state = state.filter(|(it, _): &(HardState, _)| it.cluster.log == log.id);
        let progress = read(dir, PROGRESS, "remove it, and create the slots again")?;
        let progress = progress.filter(|(it, _): &(Progress, _)| it.log == log.id);
        // The state is stored first, so progress with no state shows that the state was removed.
        let is_copy = state.as_ref().map_or(progress.is_some(), |it| it.1)
            || matches!(progress, Some((_, true)));
        let state_on_disk = state.map(|(state, _)| state);
        if state_on_disk.as_ref().is_some_and(|state| !state.is_possible()) {
            return Err(senseless(
                dir,
                STATE,
                "remove it, and the node starts with a new identity",
            ));
        }

        let mut state = state_on_disk.clone().map_or_else(|| migrate::state(dir, log), Ok)?;
        let mut progress = progress.map_or_else(|| migrate::progress(dir, log), |it| Ok(it.0))?;
        state.promised = state.promised.max(log.term);
        progress.released = progress.released.max(log.start);
        if is_copy {
            state.renew(new_id(dir)?, log.start);
        }
        Ok(Stored { state, progress, state_on_disk, is_copy })
    }

    /// Takes account of where the log ends.
    pub(super) fn reconcile(&mut self, dir: &Dir, role: Role, history: &History) -> Result<()> {
        // Only what was flushed is stored as released, so this log has lost records.
        if self.progress.released > history.end {
            self.state.renew(new_id(dir)?, history.start);
            (self.progress.released, self.is_copy) = (history.end, true);
        }
        if role == Role::Primary && self.state.commits_locally() {
            self.progress.released = history.end;
        }
        migrate::date_configuration(&mut self.state, history);
        Ok(())
    }

    /// Stores both files, and removes those of earlier formats. This blocks.
    pub(super) fn store(&self, dir: &Dir, writer: &impl Writer) -> Result<()> {
        // A new id is stored first, while the other file can still show that this is a copy.
        if self.is_copy || self.state_on_disk.as_ref() != Some(&self.state) {
            writer.store_state(&self.state)?;
        }
        writer.store_progress(&self.progress)?;
        if self.state_on_disk.is_none() { migrate::remove_old_files(dir) } else { Ok(()) }
    }
}

pub(super) fn new_id(dir: &Dir) -> Result<NodeId> {
    Ok(NodeId(dir.random()?))
}

/// Returns the state of a node of `log` that has stored none.
fn first_state(dir: &Dir, log: &Summary) -> Result<HardState> {
    let cluster = Cluster { log: log.id, promotion: 0 };
    Ok(HardState::new(cluster, new_id(dir)?, log.start, log.term))
}

/// Returns a side file's value and whether the file is a copy, if it exists.
fn read<T: DeserializeOwned>(
    dir: &Dir,
    name: &'static str,
    advice: &str,
) -> Result<Option<(T, bool)>> {
    let Some(file) = dir.load_side(name)? else { return Ok(None) };
    let value = serde_json::from_slice(&file.body).map_err(|_| senseless(dir, name, advice))?;
    Ok(Some((value, file.is_copy)))
}

fn senseless(dir: &Dir, name: &str, advice: &str) -> super::Error {
    let path = dir.path().join(name);
    ErrorKind::Log.error(format_args!("{} makes no sense", path.display())).advising(advice)
}
