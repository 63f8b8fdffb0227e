//! The monitor's one query, and what its answer means.

use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, PgLsn};

use super::history::{Primary, Run, Timeline};
use super::{Error, ErrorKind, StandbyStatus};
use crate::quoting::quote;
use crate::{Ack, Lsn, Mode};

/// Gives a row for each physical walsender, or one for none. Every answer says which server it is
/// from, so nothing rests on a connection staying with one server.
///
/// Logical walsenders are recognised by having a database, since their slot could be gone by the
/// time it is read.
pub(super) const QUERY: &str = "\
WITH server AS MATERIALIZED (
  SELECT current_user::text AS role, pg_has_role('pg_read_all_stats', 'USAGE') AS privileged,
    (pg_control_system()).system_identifier AS system, pg_postmaster_start_time() AS started,
    pg_last_wal_replay_lsn() AS recovered, pg_last_wal_receive_lsn() IS NOT NULL AS promoted,
    CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END AS flushed
)
SELECT server.*, left(pg_walfile_name(flushed), 8) AS timeline, r.pid, r.backend_start,
  r.application_name, r.state, r.sent_lsn, r.write_lsn, r.flush_lsn, r.replay_lsn
FROM server LEFT JOIN (
  pg_stat_replication r JOIN pg_stat_get_activity(r.pid) a ON a.datid IS NULL
) ON true";

/// The cluster at one poll.
#[derive(Clone, Debug)]
pub(super) struct Snapshot {
    pub(super) primary: Primary,
    /// The standbys, with the oldest connection first.
    pub(super) standbys: Vec<StandbyStatus>,
}

impl Snapshot {
    pub(super) fn from_rows(rows: &[Row], host: usize) -> Result<Snapshot, Error> {
        let primary = primary(rows.first().ok_or_else(malformed)?, host)?;
        let standbys = rows.iter().filter_map(|row| standby(row).transpose());
        Ok(Snapshot::new(primary, standbys.collect::<Result<_, _>>()?))
    }

    pub(super) fn new(primary: Primary, mut standbys: Vec<StandbyStatus>) -> Snapshot {
        standbys.sort_by_key(|standby| standby.id);
        for i in 0..standbys.len() {
            if is_backup_stream(&standbys[i], &standbys) {
                standbys[i].excluded = Some("it is the WAL stream of a base backup");
            }
        }
        Snapshot { primary, standbys }
    }
}

fn primary(row: &Row, host: usize) -> Result<Primary, Error> {
    let Some(flushed) = lsn(row, "flushed")? else {
        let message = "the server is a standby; connect to the primary, or list every host";
        return Err(Error::new(ErrorKind::NotPrimary, message));
    };
    if !get::<bool>(row, "privileged")? {
        let role = quote(get(row, "role")?, '"');
        let message = format!(
            "the role cannot see the standbys' positions; as a superuser, run: \
             GRANT pg_read_all_stats TO {role}"
        );
        return Err(Error::new(ErrorKind::MissingPrivilege, message));
    }
    let timeline = Timeline::from_hex(get(row, "system")?, get(row, "timeline")?);
    let run = Run {
        started: get(row, "started")?,
        recovered: lsn(row, "recovered")?,
        promoted: get(row, "promoted")?,
    };
    Ok(Primary { timeline: timeline.ok_or_else(malformed)?, host, run, flushed })
}

fn standby(row: &Row) -> Result<Option<StandbyStatus>, Error> {
    let (Some(pid), Some(start), Some(state)) =
        (get(row, "pid")?, get(row, "backend_start")?, get::<Option<String>>(row, "state")?)
    else {
        return Ok(None);
    };
    let position = |column| lsn(row, column).map(Option::unwrap_or_default);
    let ack = Ack {
        write: position("write_lsn")?,
        flush: position("flush_lsn")?,
        apply: position("replay_lsn")?,
    };
    let name = get::<Option<String>>(row, "application_name")?.unwrap_or_default();
    let excluded = exclusion(&state, ack, position("sent_lsn")?);
    Ok(Some(StandbyStatus { name, id: (start, pid), state, ack, excluded }))
}

/// Returns why a connection's own row rules it out, if it does.
pub(super) fn exclusion(state: &str, ack: Ack, sent: Lsn) -> Option<&'static str> {
    if state != "streaming" {
        Some("it is not streaming")
    } else if ack.flush == Lsn::ZERO {
        Some("it reports no flush position")
    } else if Mode::ALL.iter().any(|&mode| ack.get(mode) > sent) {
        // A standby that followed the old primary past a promotion does this, each time it retries.
        Some("it reports WAL that this primary has not sent")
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

fn get<'a, T: FromSql<'a>>(row: &'a Row, column: &str) -> Result<T, Error> {
    row.try_get(column).map_err(Error::client)
}

fn lsn(row: &Row, column: &str) -> Result<Option<Lsn>, Error> {
    Ok(get::<Option<PgLsn>>(row, column)?.map(|lsn| Lsn::new(lsn.into())))
}

fn malformed() -> Error {
    Error::new(
        ErrorKind::Denied,
        "the server does not answer as PostgreSQL does; check the address",
    )
}
