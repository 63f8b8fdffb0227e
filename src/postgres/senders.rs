//! The query for a server's walsenders, and what its answer means.

use std::time::Duration;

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

/// How long a standby that only [holds](Sender::only_holds) WAL must be seen to stay. One that was
/// ahead on a lost history can have an old connection, and hangs up only when it is passed.
pub(super) const HANG_UP_TIME: Duration = Duration::from_millis(250);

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
            presumed: false,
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
        // A standby's first report is of its own WAL, so age proves nothing until it has got more.
        let has_stayed = self.age >= SETTLING_TIME && self.only_holds();
        self.standby.settled =
            has_stayed || self.standby.excluded.is_none() && ack.apply == self.sent;
        self.standby.presumed = self.age >= SETTLING_TIME && self.standby.is_unproven();
        Ok(())
    }

    /// Returns `true` if the standby has flushed WAL that it has not applied.
    pub(super) fn only_holds(&self) -> bool {
        let StandbyStatus { ack, excluded, .. } = self.standby;
        excluded.is_none() && self.standby.applies() && ack.apply < ack.flush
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
    } else if ack.apply != Lsn::ZERO && ack.write < ack.flush {
        // Streaming begins at the start of a segment. Until it passes the standby's own WAL, the
        // flush and apply positions are of that WAL, which may be from a lost history.
        Some("it reports WAL that it has not received on this connection")
    } else {
        None
    }
}
