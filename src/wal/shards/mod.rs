//! Many logs in one [`Wal`](super::Wal).
//!
//! Every change to a shard is a record of the one log, so a crash keeps a prefix of all changes.
//!
//! | module | its job |
//! |---|---|
//! | `slot` | one shard's index and watermark, under that shard's own lock |
//! | `table` | finds the slot of an id |
//! | `write` | appends records and applies them, in one step under the locks of their shards |
//! | `read` | fetches records by index |
//! | `compact` | moves old live records to the log's end, and trims what is left |
//! | `handle`, `shard`, `unit` | the public types |
//! | `raft` | what only the store for openraft needs |
//!
//! A commit waits on the log's own flushed watermark, for the position of its record. So a flush
//! knows nothing of shards, and wakes only the waits that it covers.
//!
//! No lock is held during I/O or across an await, but for the one that admits a single compaction.
//! The order of locks is: the table, shards by their ids, and the set of deferred values.

mod compact;
mod handle;
#[cfg(feature = "openraft-0_10")]
mod raft;
mod read;
mod shard;
mod slot;
mod table;
mod unit;
mod write;

use std::pin::pin;

use self::compact::Garbage;
pub use self::handle::Shards;
#[cfg(feature = "openraft-0_10")]
pub(crate) use self::raft::{Exclusive, Migration};
pub use self::read::Records;
pub use self::shard::Shard;
use self::table::Table;
pub use self::unit::Unit;
use self::write::Deferred;
#[cfg(feature = "openraft-0_10")]
pub(crate) use super::cut::discard_copy;
use super::error::{Error, Result};
use super::index::Index;
use super::log::Wal;
use crate::sync::Mutex;

/// The least `max_record_bytes` that leaves room for every kind of record.
const RECORD_BYTES_MIN: u64 = 64;

/// What the handles and the compactor share.
#[derive(Debug)]
struct Core {
    wal: Wal,
    table: Table,
    deferred: Deferred,
    garbage: Garbage,
    /// Held during a compaction.
    compacting: Mutex<()>,
}

impl Core {
    fn new(wal: Wal, shards: Vec<(u64, Index)>) -> Result<Self> {
        let values = shards.iter().filter_map(|(_, index)| index.value.as_deref());
        let needed = values.map(write::payload_bytes).fold(RECORD_BYTES_MIN, u64::max);
        let found = wal.max_record_bytes();
        if found < needed {
            return Err(Error::Invalid(format!(
                "max_record_bytes must be at least {needed} for these shards, not {found}"
            )));
        }
        Ok(Self {
            wal,
            table: Table::new(shards),
            deferred: Deferred::default(),
            garbage: Garbage::new(),
            compacting: Mutex::new(()),
        })
    }

    /// Blocks on a write. Whenever it has to wait, this flushes if no other thread is at it.
    fn block_on<T>(&self, write: impl Future<Output = T>) -> T {
        block_on(write, || self.wal.writer().try_flush())
    }

    /// Gives each shard's watermark its final position, and closes it, once the log has stopped.
    fn close_watermarks(&self) {
        self.table.for_each(|slot| slot.publish(self.wal.flushed()));
    }
}

/// Blocks on `future`, and calls `before_sleep` whenever that has to wait.
fn block_on<T>(future: impl Future<Output = T>, before_sleep: impl Fn()) -> T {
    // The caller may be inside a task whose budget is spent, and which cannot yield here.
    #[cfg(feature = "tokio")]
    let future = tokio::task::coop::unconstrained(future);
    let future = pin!(future);
    let mut poll = crate::sync::poller(future);
    crate::sync::block_on(|waker| {
        let output = poll(waker);
        if output.is_none() {
            before_sleep();
        }
        output
    })
}
