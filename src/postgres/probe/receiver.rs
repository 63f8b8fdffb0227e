//! The query for a server's replay position and walreceiver, and what its answer means.

use tokio_postgres::Row;

use super::server::{Server, check_privilege, get, lsn, server_query};
use super::session::Session;
use super::standby::ConnectionId;
use crate::Lsn;
use crate::postgres::Error;

/// The replay position is read before the walreceiver's row, so it is no newer than that row.
const QUERY: &str = server_query!(
    "s.pid AS startup_pid, s.backend_start AS startup_start, w.pid, a.backend_start,
  w.flushed_lsn, w.received_tli, w.sender_host || ' port ' || w.sender_port AS sender, w.conninfo
FROM server LEFT JOIN pg_stat_get_activity(NULL) s ON s.backend_type = 'startup' LEFT JOIN (
  pg_stat_wal_receiver w JOIN pg_stat_get_activity(w.pid) a ON w.status = 'streaming'
) ON true"
);

/// One server's account of where its WAL comes from.
#[derive(Clone, Debug)]
pub(crate) struct Recovery {
    pub(crate) server: Server,
    /// The process that replays. After a backend's crash there is a new one.
    pub(crate) startup: Option<ConnectionId>,
    pub(crate) receiver: Option<Receiver>,
}

/// A walreceiver that is streaming. The process ends with its connection.
#[derive(Clone, Debug)]
pub(crate) struct Receiver {
    pub(crate) id: ConnectionId,
    pub(crate) timeline: u32,
    pub(crate) flushed: Lsn,
    /// The upstream's host and port, in the form of [`Session::address`].
    pub(crate) sender: String,
    pub(crate) conninfo: String,
}

impl Recovery {
    pub(crate) async fn read(session: &Session) -> Result<Recovery, Error> {
        let (server, rows) = Server::ask(session, QUERY).await?;
        let row = rows.first().ok_or_else(Error::malformed)?;
        check_privilege(row)?;
        let startup = get::<Option<_>>(row, "startup_start")?.zip(get(row, "startup_pid")?);
        Ok(Recovery { server, startup, receiver: Receiver::from_row(row)? })
    }
}

impl Receiver {
    fn from_row(row: &Row) -> Result<Option<Receiver>, Error> {
        let Some(id) = get::<Option<_>>(row, "backend_start")?.zip(get(row, "pid")?) else {
            return Ok(None);
        };
        let text = |column| get::<Option<String>>(row, column).map(Option::unwrap_or_default);
        Ok(Some(Receiver {
            id,
            timeline: get::<Option<i32>>(row, "received_tli")?.unwrap_or_default().cast_unsigned(),
            flushed: lsn(row, "flushed_lsn")?.unwrap_or_default(),
            sender: text("sender")?,
            conninfo: text("conninfo")?,
        }))
    }

    /// Returns `true` if the upstream would show this connection under `name`.
    pub(crate) fn goes_by(&self, name: &str) -> bool {
        // The server prints the values without quotes, so the text cannot be parsed.
        let settings = format!(" {} ", self.conninfo);
        let fallback = if settings.contains(" application_name=") { "" } else { "fallback_" };
        settings.contains(&format!(" {fallback}application_name={name} "))
    }
}
