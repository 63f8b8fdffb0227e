//! What every answer says about the server that gave it.
//!
//! Each query names its server, so that nothing rests on a connection staying with one.

use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, PgLsn};

use super::history::{Primary, Run, Timeline};
use super::{Error, ErrorKind};
use crate::Lsn;
use crate::quoting::quote;

/// Makes a query whose rows have the columns of a [`Server`], and then `$rest`.
macro_rules! server_query {
    ($rest:literal) => {
        concat!(
            "WITH server AS MATERIALIZED (
  SELECT current_user::text AS role, pg_has_role('pg_read_all_stats', 'USAGE') AS privileged,
    (pg_control_system()).system_identifier AS system,
    (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint AS started,
    pg_last_wal_replay_lsn() AS replayed, pg_last_wal_receive_lsn() AS received,
    CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END AS flushed
)
SELECT server.*, left(pg_walfile_name(flushed), 8) AS timeline, ",
            $rest
        )
    };
}

pub(super) use server_query;

/// Identifies a host, and its server from one start to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ServerId {
    pub(super) host: usize,
    pub(super) started: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Server {
    pub(super) id: ServerId,
    pub(super) system: i64,
    pub(super) replayed: Lsn,
    /// How far any walreceiver has flushed since the server started.
    pub(super) received: Lsn,
    /// This is `None` for a standby.
    pub(super) primary: Option<Primary>,
}

impl Server {
    pub(super) fn from_rows(rows: &[Row], host: usize) -> Result<Server, Error> {
        let row = rows.first().ok_or_else(malformed)?;
        let system = get(row, "system")?;
        let started = u64::try_from(get::<i64>(row, "started")?).map_err(|_| malformed())?;
        let (replayed, received) = (lsn(row, "replayed")?, lsn(row, "received")?);
        let primary = match lsn(row, "flushed")? {
            Some(flushed) => {
                let timeline = Timeline::from_hex(system, get(row, "timeline")?);
                let run = Run { started, recovered: replayed, promoted: received.is_some() };
                Some(Primary { timeline: timeline.ok_or_else(malformed)?, host, run, flushed })
            }
            None => None,
        };
        let (replayed, received) = (replayed.unwrap_or_default(), received.unwrap_or_default());
        Ok(Server { id: ServerId { host, started }, system, replayed, received, primary })
    }
}

/// Fails if the role that got these rows is shown no positions in them.
pub(super) fn check_privilege(rows: &[Row]) -> Result<(), Error> {
    let row = rows.first().ok_or_else(malformed)?;
    if get(row, "privileged")? {
        return Ok(());
    }
    let role = quote(get(row, "role")?, '"');
    let message = format!(
        "the role cannot see the standbys' positions; as a superuser, run: \
         GRANT pg_read_all_stats TO {role}"
    );
    Err(Error::new(ErrorKind::MissingPrivilege, message))
}

pub(super) fn get<'a, T: FromSql<'a>>(row: &'a Row, column: &str) -> Result<T, Error> {
    row.try_get(column).map_err(Error::client)
}

pub(super) fn lsn(row: &Row, column: &str) -> Result<Option<Lsn>, Error> {
    Ok(get::<Option<PgLsn>>(row, column)?.map(|lsn| Lsn::new(lsn.into())))
}

fn malformed() -> Error {
    Error::new(
        ErrorKind::Denied,
        "the server does not answer as PostgreSQL does; check the address",
    )
}
