//! A write-ahead log with group commit, readers that follow it from memory, and crash recovery.
//!
//! ```
//! use commitwait::Lsn;
//! use commitwait::wal::Wal;
//!
//! # futures::executor::block_on(async {
//! # let dir = tempfile::tempdir()?;
//! let wal = Wal::open(&dir)?;
//! let record = wal.commit("set x = 1").await?; // on disk now
//! wal.close().await?;
//!
//! let wal = Wal::open(&dir)?;
//! let mut reader = wal.read_records(Lsn::ZERO)?;
//! assert_eq!(reader.read_blocking()?.unwrap().data(), b"set x = 1");
//! wal.trim_blocking(record.end)?;
//! # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
//! ```
//!
//! A position is a byte offset in one stream, and the files are slices of that stream. The log
//! needs no async runtime; it has two threads of its own, which sleep when it is idle.
//!
//! [`Wal`] writes and reads, [`View`] reads beside a writer in another process, and [`inspect`]
//! checks a log's files. [`Shards`] keeps many logs in one, with one sync for all.

mod allocate;
#[cfg(feature = "replication")]
mod copy;
mod counters;
mod cut;
mod dir;
mod error;
#[cfg_attr(not(feature = "replication"), allow(dead_code))]
mod follower;
pub(crate) mod format;
mod history;
mod index;
mod inspect;
mod kind;
mod latencies;
mod log;
#[cfg(all(test, commitwait_loom))]
mod loom;
mod mark;
mod options;
mod pool;
mod read;
mod recover;
#[cfg_attr(not(feature = "replication"), allow(dead_code, unused_imports))]
pub(crate) mod replica;
mod ring;
mod scan;
mod segments;
mod settings;
pub(crate) mod shards;
mod side;
pub(crate) mod storage;
mod tail;
#[cfg(any(all(test, not(commitwait_loom)), commitwait_fuzz))]
#[cfg_attr(commitwait_fuzz, allow(dead_code, reason = "the harnesses use a part"))]
pub(crate) mod tests;
#[cfg_attr(not(feature = "replication"), allow(dead_code))]
mod trim;
mod view;
mod write;

pub use self::counters::Counters;
pub use self::error::{AppendError, CommitError, Damage, Error, IndexError};
pub use self::history::{Epoch, EpochKind, LogId, Role};
#[cfg(all(any(test, commitwait_fuzz), feature = "replication", not(commitwait_loom)))]
pub(crate) use self::inspect::inspect_in;
pub use self::inspect::{Report, Segment, ShardReport, inspect};
pub use self::log::Wal;
pub use self::options::Options;
pub use self::read::{ByteReader, Chunk, OwnedRecord, ReadCounters, Record, RecordReader, TryRead};
pub use self::shards::{Records, Shard, Shards, Unit};
pub use self::view::View;
