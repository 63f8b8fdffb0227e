//! The primary and its standbys, as one poll found them.

use super::StandbyStatus;
use super::history::Primary;
use super::session::WAL_PAGE;

/// The cluster at one poll.
#[derive(Clone, Debug)]
pub(super) struct Snapshot {
    pub(super) primary: Primary,
    /// The standbys, with the oldest connection first.
    pub(super) standbys: Vec<StandbyStatus>,
}

impl Snapshot {
    pub(super) fn new(primary: Primary, mut standbys: Vec<StandbyStatus>) -> Snapshot {
        standbys.sort_by_key(|standby| standby.id);
        for i in 0..standbys.len() {
            if is_backup_stream(&standbys[i], &standbys) {
                standbys[i].excluded = Some("it is the WAL stream of a base backup");
            }
        }
        Snapshot { primary, standbys }
    }

    /// Returns `true` if the flush position may be inside a record, and a standby has received all
    /// of the WAL but has not applied it.
    pub(super) fn may_end_inside_a_record(&self) -> bool {
        let end = self.primary.flushed;
        let is_short = |s: &StandbyStatus| s.applies() && s.ack.flush == end && s.ack.apply < end;
        end.get().is_multiple_of(WAL_PAGE) && self.standbys.iter().any(is_short)
    }
}

/// Returns whether `standby` belongs to a base backup. `pg_basebackup` streams and flushes WAL, and
/// may go by the name of the standby that it is building. Its other connection, which copies the
/// files, has the same name.
fn is_backup_stream(standby: &StandbyStatus, all: &[StandbyStatus]) -> bool {
    let copies_files = |other: &StandbyStatus| matches!(&*other.state, "backup" | "startup");
    standby.state == "streaming"
        && !standby.applies()
        && (standby.name == "pg_basebackup"
            || all.iter().any(|other| other.has_same_name(standby) && copies_files(other)))
}
