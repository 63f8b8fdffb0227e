//! Proves that a standby has replayed one primary's WAL, without trusting a name, a position or a
//! clock.
//!
//! The primary runs empty transactions, and commits or rolls back each at random. A server that
//! shows the same outcomes for those transaction IDs has replayed them. One that follows any other
//! server shows them with a chance of one in 2^32.

use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};

use super::marker::write_marker;
use super::server::{ServerId, started};
use super::session::Session;
use crate::postgres::Error;

const TRANSACTIONS: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct Challenge {
    /// The query that gives the server's start and the IDs that have committed there.
    query: String,
    committed: Vec<String>,
}

impl Challenge {
    /// Writes a new challenge. Returns `None` if the session no longer leads to `primary`.
    pub(super) async fn write(session: &Session, primary: ServerId) -> Option<Challenge> {
        let random = RandomState::new().hash_one(());
        let commits = |index: usize| random >> index & 1 == 1;
        let mut sql = concat!("BEGIN; SELECT ", started!(), "; COMMIT").to_owned();
        for index in 0..TRANSACTIONS {
            let end = if commits(index) { "COMMIT" } else { "ROLLBACK" };
            let _ = write!(sql, "; BEGIN; SELECT txid_current(); {end}");
        }
        let Ok(texts) = session.texts(&sql).await.inspect_err(warn) else {
            let _ = session.texts("ROLLBACK").await;
            return None;
        };
        let ids = answered_by(primary, &texts)?.iter().map(|id| id.parse::<u64>().ok());
        let ids = ids.collect::<Option<Vec<_>>>().filter(|ids| ids.len() == TRANSACTIONS)?;
        write_marker(session).await;

        // `txid_status` fails for an ID that the server has not reached.
        let query = format!(
            "SELECT {}; SELECT id FROM unnest(ARRAY{ids:?}::bigint[]) id WHERE CASE
  WHEN id < txid_snapshot_xmax(txid_current_snapshot()) THEN txid_status(id) = 'committed' END
ORDER BY id",
            started!()
        );
        let committed = (0..TRANSACTIONS).filter(|&i| commits(i)).map(|i| ids[i].to_string());
        Some(Challenge { query, committed: committed.collect() })
    }

    /// Returns `true` if the session leads to `standby`, which has replayed this challenge.
    pub(super) async fn is_met_by(&self, session: &Session, standby: ServerId) -> bool {
        let texts = session.texts(&self.query).await.inspect_err(warn);
        texts.is_ok_and(|texts| answered_by(standby, &texts) == Some(&self.committed))
    }
}

/// Returns the rest of an answer that begins with the start time of `server`.
fn answered_by(server: ServerId, texts: &[String]) -> Option<&[String]> {
    let (started, rest) = texts.split_first()?;
    (started.parse() == Ok(server.started)).then_some(rest)
}

fn warn(error: &Error) {
    tracing::warn!(%error, "cannot check which primary a standby follows");
}
