//! The query for a server's replay position and walreceiver, and what its answer means.

use tokio_postgres::Row;

use super::Error;
use super::server::{Server, check_privilege, get, lsn, server_query};
use super::session::Session;
use super::standby::ConnectionId;
use crate::Lsn;

const QUERY: &str = server_query!(
    "s.pid AS startup_pid, s.backend_start AS startup_start, w.pid, a.backend_start,
  extract(epoch FROM clock_timestamp() - a.backend_start)::float8 AS age,
  w.flushed_lsn, w.received_tli, w.sender_host || ' port ' || w.sender_port AS sender, w.conninfo
FROM server LEFT JOIN pg_stat_get_activity(NULL) s ON s.backend_type = 'startup' LEFT JOIN (
  pg_stat_wal_receiver w LEFT JOIN pg_stat_get_activity(w.pid) a ON true
) ON true"
);

/// One server's account of where its WAL comes from.
#[derive(Clone, Debug)]
pub(super) struct Recovery {
    pub(super) server: Server,
    /// The process that replays. After a backend's crash there is a new one.
    pub(super) startup: Option<ConnectionId>,
    pub(super) receiver: Option<Receiver>,
}

/// A walreceiver. The process ends with its connection.
#[derive(Clone, Debug)]
pub(super) struct Receiver {
    /// This is `None` for a process that is starting or ending.
    pub(super) id: Option<ConnectionId>,
    /// The seconds since the process started.
    pub(super) age: f64,
    pub(super) timeline: u32,
    pub(super) flushed: Lsn,
    /// The upstream's host and port, in the form of [`Session::address`].
    pub(super) sender: String,
    pub(super) conninfo: String,
}

impl Recovery {
    pub(super) async fn read(session: &Session) -> Result<Recovery, Error> {
        let rows = session.query(QUERY).await?;
        let server = Server::from_rows(&rows, session.host)?;
        check_privilege(&rows)?;
        let (mut startup, mut receiver) = (None, None);
        if let Some(row) = rows.first() {
            startup = get::<Option<_>>(row, "startup_start")?.zip(get(row, "startup_pid")?);
            receiver = Receiver::from_row(row)?;
        }
        Ok(Recovery { server, startup, receiver })
    }
}

impl Receiver {
    fn from_row(row: &Row) -> Result<Option<Receiver>, Error> {
        let Some(pid) = get(row, "pid")? else { return Ok(None) };
        let text = |column| get::<Option<String>>(row, column).map(Option::unwrap_or_default);
        Ok(Some(Receiver {
            id: get::<Option<_>>(row, "backend_start")?.map(|start| (start, pid)),
            age: get::<Option<f64>>(row, "age")?.unwrap_or_default(),
            timeline: get::<Option<i32>>(row, "received_tli")?.unwrap_or_default().cast_unsigned(),
            flushed: lsn(row, "flushed_lsn")?.unwrap_or_default(),
            sender: text("sender")?,
            conninfo: text("conninfo")?,
        }))
    }

    /// Returns `true` if the upstream would show this connection under `name`.
    pub(super) fn goes_by(&self, name: &str) -> bool {
        // The server prints the values without quotes, so the text cannot be parsed.
        let settings = format!(" {} ", self.conninfo);
        let fallback = if settings.contains(" application_name=") { "" } else { "fallback_" };
        settings.contains(&format!(" {fallback}application_name={name} "))
    }
}
