//! Reads the standbys' positions from the primary, as cheaply as is safe.
//!
//! The full query costs more than twice as much as one for the positions alone, and the rest of its
//! answer seldom changes. So while polls follow each other closely on one backend, and find the same
//! walsenders in the same states, that rest is reused.

use std::num::NonZeroU64;
use std::time::Duration;

use tokio::time::Instant;
use tokio_postgres::Row;

use super::marker::may_end_inside_a_record;
use super::server::{Primary, Server, check_privilege, get, lsn};
use super::session::Session;
use super::{StandbyStatus, senders};
use crate::Lsn;
use crate::postgres::{Error, ErrorKind};

const POSITIONS: &str = "\
SELECT pg_backend_pid() AS backend, pg_current_wal_flush_lsn() AS flushed,
  pg_current_wal_insert_lsn() AS inserted, pid, state, sent_lsn, write_lsn, flush_lsn, replay_lsn
FROM (SELECT) server LEFT JOIN pg_stat_get_wal_senders() ON true";

/// How long a process ID is taken to name one process. Linux hands IDs out in a cycle of 32,768 or
/// more, which cannot come round in twice this time. Elsewhere every poll is a full one.
const REUSE: Duration = Duration::from_millis(50);

/// The primary and its standbys, as one poll found them.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    /// The server at the last full query.
    pub(crate) server: Server,
    pub(crate) primary: Primary,
    /// The end of the WAL, with what is not yet flushed.
    pub(crate) inserted: Lsn,
    pub(crate) segment_bytes: NonZeroU64,
    /// The standbys, with the oldest connection first.
    pub(crate) standbys: Vec<StandbyStatus>,
}

impl Snapshot {
    /// Returns `true` if `standby` has received all the WAL, but may be unable to apply the last
    /// record because only a part of it is flushed.
    pub(crate) fn may_hold_up(&self, standby: &StandbyStatus) -> bool {
        let (end, ack) = (self.primary.flushed, standby.ack);
        may_end_inside_a_record(end) && standby.applies() && ack.flush == end && ack.apply < end
    }

    /// Takes the vote from the clients that only store WAL.
    pub(crate) fn exclude_archives(&mut self) {
        for standby in self.standbys.iter_mut().filter(|standby| !standby.applies()) {
            standby.excluded.get_or_insert(StandbyStatus::ARCHIVE);
        }
    }
}

pub(crate) struct Poller {
    pub(crate) session: Session,
    /// The last poll, if the next may reuse it.
    last: Option<(Snapshot, Vec<Process>)>,
}

/// Our backend's process ID, and a walsender's process ID and state.
type Process = (i32, Option<i32>, Option<String>);

impl Poller {
    pub(super) fn new(session: Session) -> Poller {
        Poller { session, last: None }
    }

    pub(crate) async fn poll(&mut self) -> Result<Snapshot, Error> {
        match self.poll_positions().await? {
            Some(snapshot) => Ok(snapshot),
            None => self.poll_everything().await,
        }
    }

    /// Returns `None` if the rest of the last answer cannot be reused.
    async fn poll_positions(&mut self) -> Result<Option<Snapshot>, Error> {
        let Some((last, known)) = &mut self.last else { return Ok(None) };
        if last.server.asked.elapsed() >= REUSE || self.session.is_pooled() {
            return Ok(None);
        }
        let rows = self.session.query(POSITIONS).await?;
        if processes(&rows)? != *known || last.server.asked + 2 * REUSE <= Instant::now() {
            return Ok(None);
        }
        last.primary.flushed = position(&rows, "flushed")?;
        last.inserted = position(&rows, "inserted")?;
        senders::read_positions(&mut last.standbys, &rows)?;
        Ok(Some(last.clone()))
    }

    async fn poll_everything(&mut self) -> Result<Snapshot, Error> {
        let (server, rows) = Server::ask(&self.session, senders::QUERY).await?;
        let primary = server.primary.ok_or_else(|| {
            let message = "the server is a standby; connect to the primary, or list every host";
            Error::new(ErrorKind::NotPrimary, message)
        })?;
        let row = rows.first().ok_or_else(Error::malformed)?;
        check_privilege(row)?;
        let segment_bytes = get::<i64>(row, "segment_bytes")?.cast_unsigned();
        let snapshot = Snapshot {
            server,
            primary,
            inserted: position(&rows, "inserted")?,
            segment_bytes: NonZeroU64::new(segment_bytes).ok_or_else(Error::malformed)?,
            standbys: senders::from_rows(&rows)?,
        };
        let processes = processes(&rows)?;
        self.last = get::<bool>(row, "is_linux")?.then(|| (snapshot.clone(), processes));
        Ok(snapshot)
    }
}

/// Returns a position of the primary's. The last row's was read last.
fn position(rows: &[Row], column: &str) -> Result<Lsn, Error> {
    lsn(rows.last().ok_or_else(Error::malformed)?, column)?.ok_or_else(Error::malformed)
}

fn processes(rows: &[Row]) -> Result<Vec<Process>, Error> {
    let process = |row| Ok((get(row, "backend")?, get(row, "pid")?, get(row, "state")?));
    let mut processes = rows.iter().map(process).collect::<Result<Vec<_>, Error>>()?;
    processes.sort();
    Ok(processes)
}
