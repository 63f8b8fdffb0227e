//! The query for a server's walsenders, and what its answer means.

use tokio_postgres::Row;

use super::StandbyStatus;
use super::server::{get, lsn, server_query};
use crate::postgres::Error;
use crate::{Ack, Lsn, Mode};

/// Gives a row for each walsender, or one for none.
///
/// Logical walsenders are recognised by having a database, since their slot could be gone by the
/// time it is read.
pub(super) const QUERY: &str = server_query!(
    "CASE WHEN flushed IS NOT NULL THEN pg_current_wal_insert_lsn() END AS inserted,
  pg_size_bytes(current_setting('wal_segment_size')) AS segment_bytes,
  version() LIKE '%linux%' AS is_linux,
  pg_backend_pid() AS backend, r.pid, r.backend_start, a.datid IS NULL AS physical,
  r.application_name, r.state, r.sent_lsn, r.write_lsn, r.flush_lsn, r.replay_lsn
FROM server LEFT JOIN (
  pg_stat_replication r JOIN pg_stat_get_activity(r.pid) a ON true
) ON true"
);

/// Returns the physical walsenders in an answer to [`QUERY`], with the oldest first.
pub(super) fn from_rows(rows: &[Row]) -> Result<Vec<StandbyStatus>, Error> {
    let mut standbys = Vec::new();
    for row in rows {
        if let (true, Some(pid), Some(start), Some(state)) = (
            get(row, "physical")?,
            get(row, "pid")?,
            get(row, "backend_start")?,
            get(row, "state")?,
        ) {
            standbys.push(StandbyStatus {
                name: get::<Option<String>>(row, "application_name")?.unwrap_or_default(),
                id: (start, pid),
                state,
                sent: Lsn::ZERO,
                ack: Ack::default(),
                excluded: None,
                holds_from: None,
                identified: false,
            });
        }
    }
    standbys.sort_by_key(|standby| standby.id);
    read_positions(&mut standbys, rows)?;
    Ok(standbys)
}

/// Updates the positions of `standbys` from the rows that have their process IDs.
pub(super) fn read_positions(standbys: &mut [StandbyStatus], rows: &[Row]) -> Result<(), Error> {
    for row in rows {
        let pid: Option<i32> = get(row, "pid")?;
        let Some(standby) = standbys.iter_mut().find(|s| Some(s.id.1) == pid) else { continue };
        let position = |column| lsn(row, column).map(Option::unwrap_or_default);
        standby.sent = position("sent_lsn")?;
        standby.ack = Ack {
            write: position("write_lsn")?,
            flush: position("flush_lsn")?,
            apply: position("replay_lsn")?,
        };
        standby.excluded = exclusion(&standby.state, standby.ack, standby.sent);
    }
    for i in 0..standbys.len() {
        if is_backup_stream(&standbys[i], standbys) {
            standbys[i].excluded = Some("it is the WAL stream of a base backup");
        }
    }
    Ok(())
}

/// Returns why a connection's own row rules it out, if it does.
fn exclusion(state: &str, ack: Ack, sent: Lsn) -> Option<&'static str> {
    if state != "streaming" {
        Some("it is not streaming")
    } else if ack.flush == Lsn::ZERO {
        Some("it reports no flush position")
    } else if Mode::ALL.iter().any(|&mode| ack.get(mode) > sent) {
        // A standby that followed the old primary past a promotion does this, each time it retries.
        Some("it reports WAL that this primary has not sent")
    } else if ack.apply != Lsn::ZERO && (ack.write < ack.flush || ack.flush < ack.apply) {
        // Streaming begins at the start of a segment. Until it passes the standby's own WAL, the
        // flush and apply positions are of that WAL, which may be from a lost history.
        Some("it reports WAL that it has not received on this connection")
    } else {
        None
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_of_wal_that_did_not_come_on_the_connection_has_no_vote() {
        let sent = Lsn::new(100);
        assert_eq!(exclusion("streaming", Ack::applied(100), sent), None);
        for ack in [
            Ack::applied(101),
            Ack { write: Lsn::new(50), ..Ack::applied(90) },
            Ack { apply: Lsn::new(95), ..Ack::applied(90) },
        ] {
            assert!(exclusion("streaming", ack, sent).is_some(), "{ack:?}");
        }
    }
}
