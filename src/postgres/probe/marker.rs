//! Has a primary write and flush a *marker*: a transaction that changes nothing.
//!
//! A marker gives standbys something new to replay, and flushes all the WAL before it.

use std::time::Duration;

use super::session::Session;
use crate::Lsn;

/// The least time between two markers that only hasten a flush. A busy primary soon flushes by
/// itself.
pub(crate) const MARKER_INTERVAL: Duration = Duration::from_millis(100);

const WAL_PAGE: u64 = 8192;

/// A commit flushes only if its transaction has written WAL. The message is rolled back, so that
/// logical decoding does not deliver it.
const MARKER: &str = "\
BEGIN READ WRITE; SET LOCAL synchronous_commit = local;
SAVEPOINT s; SELECT pg_logical_emit_message(true, 'commitwait', ''); ROLLBACK TO s;
COMMIT";

/// An empty commit, which the WAL writer flushes within a few `wal_writer_delay`s.
const SLOW_MARKER: &str = "ROLLBACK; SELECT txid_current()";

/// Writes a marker, and returns `true` if it is flushed already.
pub(crate) async fn write_marker(primary: &Session) -> bool {
    if primary.texts(MARKER).await.is_ok() {
        return true;
    }
    if let Err(error) = primary.texts(SLOW_MARKER).await {
        tracing::warn!(%error, "cannot commit an empty transaction, so waits may stall");
    }
    false
}

/// Returns `true` if a flush up to `end` may have stopped inside a record, which it does only at the
/// end of a page. Standbys apply whole records, and a quiet server sends the rest only after seconds.
pub(crate) fn may_end_inside_a_record(end: Lsn) -> bool {
    end.get().is_multiple_of(WAL_PAGE)
}
