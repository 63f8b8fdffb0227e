//! The query for a server's walsenders, and what its answer means.

use tokio_postgres::Row;

use super::server::{get, lsn, server_query};
use super::{Error, StandbyStatus};
use crate::{Ack, Lsn, Mode};

/// Gives a row for each walsender, or one for none.
///
/// Logical walsenders are recognised by having a database, since their slot could be gone by the
/// time it is read.
pub(super) const QUERY: &str = server_query!(
    "pg_backend_pid() AS backend, r.pid, r.backend_start, a.datid IS NULL AS physical,
  extract(epoch FROM clock_timestamp() - r.backend_start)::float8 AS age,
  r.application_name, r.state, r.sent_lsn, r.write_lsn, r.flush_lsn, r.replay_lsn
FROM server LEFT JOIN (
  pg_stat_replication r JOIN pg_stat_get_activity(r.pid) a ON true
) ON true"
);

/// The seconds within which a standby drops a connection whose WAL does not continue its own.
const SETTLING_TIME: f64 = 1.0;

/// A physical walsender.
#[derive(Clone, Debug)]
pub(super) struct Sender {
    pub(super) standby: StandbyStatus,
    pub(super) sent: Lsn,
    /// The seconds since the standby connected.
    pub(super) age: f64,
}

impl Sender {
    pub(super) fn from_rows(rows: &[Row]) -> Result<Vec<Sender>, Error> {
        rows.iter().filter_map(|row| Sender::from_row(row).transpose()).collect()
    }

    fn from_row(row: &Row) -> Result<Option<Sender>, Error> {
        let (true, Some(pid), Some(start), Some(age), Some(state)) = (
            get(row, "physical")?,
            get(row, "pid")?,
            get(row, "backend_start")?,
            get(row, "age")?,
            get(row, "state")?,
        ) else {
            return Ok(None);
        };
        let standby = StandbyStatus {
            name: get::<Option<String>>(row, "application_name")?.unwrap_or_default(),
            id: (start, pid),
            state,
            ack: Ack::default(),
            excluded: None,
            settled: false,
            identified: false,
        };
        let mut sender = Sender { standby, sent: Lsn::ZERO, age };
        sender.read_positions(row)?;
        Ok(Some(sender))
    }

    pub(super) fn read_positions(&mut self, row: &Row) -> Result<(), Error> {
        let position = |column| lsn(row, column).map(Option::unwrap_or_default);
        let ack = Ack {
            write: position("write_lsn")?,
            flush: position("flush_lsn")?,
            apply: position("replay_lsn")?,
        };
        self.sent = position("sent_lsn")?;
        self.standby.ack = ack;
        self.standby.excluded = exclusion(&self.standby.state, ack, self.sent);
        self.standby.settled = self.age >= SETTLING_TIME || ack.apply == self.sent;
        Ok(())
    }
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
