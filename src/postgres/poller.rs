//! Reads the standbys' positions from the primary, as cheaply as is safe.
//!
//! The full query costs more than twice as much as one for the positions alone, and the rest of its
//! answer seldom changes. So while polls follow each other closely on one backend, and find the same
//! walsenders in the same states, that rest is reused.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;
use tokio_postgres::Row;

use super::history::Primary;
use super::senders::{self, HANG_UP_TIME, Sender};
use super::server::{Server, check_privilege, get, lsn};
use super::session::Session;
use super::snapshot::Snapshot;
use super::standby::ConnectionId;
use super::{Error, ErrorKind};

const POSITIONS: &str = "\
SELECT pg_backend_pid() AS backend, pg_current_wal_flush_lsn() AS flushed,
  pid, state, sent_lsn, write_lsn, flush_lsn, replay_lsn
FROM (SELECT) server LEFT JOIN pg_stat_get_wal_senders() ON true";

/// This is far too short for a process ID to pass from one streaming standby to another.
const REUSE: Duration = Duration::from_millis(50);

pub(super) struct Poller {
    pub(super) session: Session,
    last: Option<FullAnswer>,
    /// Since when each standby has been seen to hold WAL that it has not applied.
    holding: HashMap<ConnectionId, Instant>,
}

struct FullAnswer {
    asked: Instant,
    processes: Vec<Process>,
    primary: Primary,
    senders: Vec<Sender>,
}

/// Our backend's process ID, and a walsender's process ID and state.
type Process = (i32, Option<i32>, Option<String>);

impl Poller {
    pub(super) fn new(session: Session) -> Poller {
        Poller { session, last: None, holding: HashMap::new() }
    }

    pub(super) async fn poll(&mut self) -> Result<Snapshot, Error> {
        let asked = Instant::now();
        let mut snapshot = self.read().await?;
        let senders = self.last.iter().flat_map(|last| &last.senders);
        let since = |id| (id, self.holding.get(&id).copied().unwrap_or_else(Instant::now));
        self.holding = senders.filter(|s| s.only_holds()).map(|s| since(s.standby.id)).collect();
        for standby in &mut snapshot.standbys {
            let since = self.holding.get(&standby.id);
            standby.settled &= since.is_none_or(|&since| asked >= since + HANG_UP_TIME);
        }
        Ok(snapshot)
    }

    async fn read(&mut self) -> Result<Snapshot, Error> {
        let reusable = |last: &&mut FullAnswer| last.asked.elapsed() < REUSE;
        if let Some(last) = self.last.as_mut().filter(reusable)
            && !self.session.is_pooled()
        {
            let rows = self.session.query(POSITIONS).await?;
            if processes(&rows)? == last.processes && last.asked.elapsed() < 2 * REUSE {
                last.read_positions(&rows)?;
                return Ok(last.snapshot());
            }
        }

        let asked = Instant::now();
        let rows = self.session.query(senders::QUERY).await?;
        let primary = Server::from_rows(&rows, self.session.host)?.primary.ok_or_else(|| {
            let message = "the server is a standby; connect to the primary, or list every host";
            Error::new(ErrorKind::NotPrimary, message)
        })?;
        check_privilege(&rows)?;
        let (processes, senders) = (processes(&rows)?, Sender::from_rows(&rows)?);
        Ok(self.last.insert(FullAnswer { asked, processes, primary, senders }).snapshot())
    }
}

impl FullAnswer {
    fn read_positions(&mut self, rows: &[Row]) -> Result<(), Error> {
        for row in rows {
            self.primary.flushed = lsn(row, "flushed")?.unwrap_or_default();
            let pid: Option<i32> = get(row, "pid")?;
            if let Some(sender) = self.senders.iter_mut().find(|s| Some(s.standby.id.1) == pid) {
                sender.read_positions(row)?;
            }
        }
        Ok(())
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.primary, self.senders.iter().map(|s| s.standby.clone()).collect())
    }
}

fn processes(rows: &[Row]) -> Result<Vec<Process>, Error> {
    let process = |row| Ok((get(row, "backend")?, get(row, "pid")?, get(row, "state")?));
    let mut processes = rows.iter().map(process).collect::<Result<Vec<_>, Error>>()?;
    processes.sort();
    Ok(processes)
}
