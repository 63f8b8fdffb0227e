//! What every answer says about the server that gave it.
//!
//! Each query names its server, so that nothing rests on a connection staying with one.

use tokio::time::Instant;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, PgLsn};

use super::session::Session;
use crate::Lsn;
use crate::postgres::token::{Run, Timeline};
use crate::postgres::{Error, ErrorKind, Token};
use crate::quoting::quote;

/// The SQL for when the server started, in microseconds since 1970.
macro_rules! started {
    () => {
        "(extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint"
    };
}

/// Makes a query whose rows have the columns of a [`Server`], and then `$rest`.
macro_rules! server_query {
    ($rest:literal) => {
        concat!(
            "WITH server AS MATERIALIZED (
  SELECT current_user::text AS role, pg_has_role('pg_read_all_stats', 'USAGE') AS privileged,
    (pg_control_system()).system_identifier AS system, ",
            super::server::started!(),
            " AS started,
    pg_last_wal_replay_lsn() AS replayed, pg_last_wal_receive_lsn() AS received,
    CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END AS flushed
)
SELECT server.*, left(pg_walfile_name(flushed), 8) AS timeline, ",
            $rest
        )
    };
}

pub(super) use {server_query, started};

/// Identifies a server from one start to the next. A promotion does not change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ServerId {
    pub(crate) system: i64,
    pub(crate) started: u64,
}

/// A server, as one answer showed it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Server {
    pub(crate) id: ServerId,
    /// The index, among the hosts of the connection string, of the one that led to the server.
    pub(crate) host: usize,
    /// The server was in this state at some time from `asked` to `answered`.
    pub(crate) asked: Instant,
    pub(crate) answered: Instant,
    pub(crate) replayed: Lsn,
    /// How far any walreceiver has flushed, on the timeline that was last asked for.
    pub(crate) received: Lsn,
    /// This is `None` for a standby.
    pub(crate) primary: Option<Primary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Primary {
    pub(crate) origin: Run,
    /// Where recovery ended, if there was any. The WAL beyond is this server's own.
    pub(crate) recovered: Option<Lsn>,
    pub(crate) flushed: Lsn,
}

impl Server {
    /// Runs a [`server_query`], and returns the server that answered, with the rows.
    pub(super) async fn ask(
        session: &Session,
        sql: &'static str,
    ) -> Result<(Server, Vec<Row>), Error> {
        let asked = Instant::now();
        let rows = session.query(sql).await?;
        let row = rows.first().ok_or_else(Error::malformed)?;

        let system = get(row, "system")?;
        let started = u64::try_from(get::<i64>(row, "started")?).map_err(|_| Error::malformed())?;
        let replayed = lsn(row, "replayed")?;
        let mut primary = None;
        if let Some(flushed) = lsn(row, "flushed")? {
            let timeline = Timeline::from_hex(system, get(row, "timeline")?);
            let origin = Run { timeline: timeline.ok_or_else(Error::malformed)?, started };
            primary = Some(Primary { origin, recovered: replayed, flushed });
        }
        let server = Server {
            id: ServerId { system, started },
            host: session.host,
            asked,
            answered: Instant::now(),
            replayed: replayed.unwrap_or_default(),
            received: lsn(row, "received")?.unwrap_or_default(),
            primary,
        };
        Ok((server, rows))
    }
}

impl Primary {
    pub(crate) fn id(&self) -> ServerId {
        ServerId { system: self.origin.timeline.system, started: self.origin.started }
    }

    /// Returns a token for all that the server has flushed.
    pub(crate) fn token(&self) -> Token {
        self.origin.at(self.flushed)
    }

    /// Returns `true` if the server has only added to its WAL since it was `earlier`, without a
    /// restart or a recovery.
    pub(crate) fn continues(&self, earlier: &Primary) -> bool {
        (self.origin, self.recovered) == (earlier.origin, earlier.recovered)
            && self.flushed >= earlier.flushed
    }
}

/// Fails if the role that got this row is shown no positions in it.
pub(super) fn check_privilege(row: &Row) -> Result<(), Error> {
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
