//! Keeps the disk bounded, however rarely some shards trim.
//!
//! The log can only lose a prefix. A *pass* counts the live bytes in each segment, and picks the
//! fewest first segments without which the rest holds no more garbage than live bytes, give or take
//! two segments. It writes their live records again at the log's end, and trims them.
//!
//! Since they are the fewest, those segments hold more garbage than live bytes. So each byte that
//! is moved frees a byte of garbage, and each byte that users write becomes garbage only once: the
//! log writes at most twice what they do.
//!
//! A pass looks at every live record's location. One is due when an eighth as many bytes as were
//! live have become garbage, so that cost is a constant for each byte written.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_lite::future::or;

use super::Core;
use super::read::{Records, Wanted, fetch};
use super::slot::{Slot, State};
use super::write::Written;
use crate::Lsn;
use crate::sync::lock;
use crate::wal::error::{AppendError, Error, Result};
use crate::wal::format::round_down;
use crate::wal::format::shard::{Kind, Record};
use crate::wal::index::Location;
use crate::wal::mark::Mark;
use crate::wal::read::Reach;

/// Garbage may exceed the live bytes by this many segments before anything is moved.
const SLACK_SEGMENTS: u64 = 2;

/// This share of the live bytes is the garbage that starts a pass, and what it moves between trims.
const STEPS: u64 = 8;

/// How many locations a pass looks at each time that it holds a shard's lock.
const STRIDE: usize = 4096;

/// How many bytes have become garbage since the log was opened.
#[derive(Debug)]
pub(super) struct Garbage {
    /// ORDERING: relaxed. A pass learns what is live under the locks of the shards.
    total: AtomicU64,
    /// Follows `total`, to wake the compactor.
    mark: Mark,
    /// The total at which the next pass is due.
    ///
    /// ORDERING: relaxed. A stale value only makes one pass come early or late.
    due: AtomicU64,
}

impl Garbage {
    pub(super) fn new() -> Self {
        Self { total: AtomicU64::new(0), mark: Mark::new(0), due: AtomicU64::new(0) }
    }

    pub(super) fn add(&self, bytes: u64) {
        if bytes > 0 {
            self.mark.advance(self.total.fetch_add(bytes, Relaxed) + bytes);
        }
    }
}

/// How much a pass moves before it waits for a flush. That is little, so that no commit is queued
/// behind much, unless users wrote more during the last batch: the pass must keep up with them, or
/// the log would grow by many times what is live while it runs.
#[derive(Debug)]
struct Pace {
    batch_bytes: u64,
    range: RangeInclusive<u64>,
}

impl Pace {
    fn new(buffer_bytes: u64) -> Self {
        let least = (buffer_bytes / 64).clamp(4 << 10, 256 << 10);
        Self { batch_bytes: least, range: least..=least.max(buffer_bytes / 4) }
    }

    fn match_users(&mut self, bytes: u64) {
        self.batch_bytes = bytes.clamp(*self.range.start(), *self.range.end());
    }
}

/// Where the live bytes of a stretch of the log are.
#[derive(Debug)]
struct Survey {
    start: u64,
    end: u64,
    segment_bytes: u64,
    /// For each segment from that of `start` on, the size of the live records that begin in it.
    live: Vec<u64>,
    /// The position of the first live record, or else `end`.
    oldest: u64,
}

impl Survey {
    fn new(start: u64, end: u64, segment_bytes: u64) -> Self {
        let count = end.div_ceil(segment_bytes) - start / segment_bytes;
        Self { start, end, segment_bytes, live: vec![0; count as usize], oldest: end }
    }

    fn add(&mut self, location: Location) {
        if (self.start..self.end).contains(&{ location.start }) {
            let base = round_down(self.start, self.segment_bytes);
            let nth = (location.start - base) >> self.segment_bytes.trailing_zeros();
            self.live[nth as usize] += location.framed_bytes();
            self.oldest = self.oldest.min(location.start);
        }
    }

    fn live_bytes(&self) -> u64 {
        self.live.iter().sum()
    }

    /// Returns the end of each segment, with its live bytes.
    fn segments(&self) -> impl Iterator<Item = (u64, u64)> {
        let base = round_down(self.start, self.segment_bytes);
        (1..).map(move |nth| base + nth * self.segment_bytes).zip(self.live.iter().copied())
    }

    /// Returns the position below which every live record is to be moved.
    fn target(&self) -> u64 {
        let (mut target, mut live) = (self.start, self.live_bytes());
        for (end, bytes) in self.segments() {
            if self.end - target <= 2 * live + SLACK_SEGMENTS * self.segment_bytes {
                break;
            }
            (target, live) = (end, live - bytes);
        }
        target
    }

    fn step_bytes(&self) -> u64 {
        self.segment_bytes.max(self.live_bytes() / STEPS)
    }

    /// Returns the end of the segments, from that of `lsn` on, that hold one step's live bytes.
    fn step_end(&self, lsn: u64) -> u64 {
        let mut left = self.step_bytes();
        let fills = |&(_, bytes): &(u64, u64)| {
            left = left.saturating_sub(bytes);
            left == 0
        };
        self.segments().skip_while(|&(end, _)| end <= lsn).find(fills).map_or(self.end, |it| it.0)
    }
}

impl Core {
    /// Runs a pass whenever one is due, until the log stops.
    pub(super) fn run_compactor(&self) {
        loop {
            let due = self.garbage.mark.watermark().wait(self.garbage.due.load(Relaxed));
            let stopped = async {
                self.wal.flushed().closed().await;
                false
            };
            if !super::block_on(or(stopped, async { due.await.is_ok() }), || {}) {
                return;
            }
            if let Err(error) = self.compact_if_due()
                && !(self.wal.flushed().is_closed() || matches!(error, Error::Closed))
            {
                let (dir, error) = (self.wal.dir().path(), error.to_string());
                tracing::error!(?dir, ?error, "the shards cannot be compacted");
            }
        }
    }

    pub(super) fn compact_if_due(&self) -> Result<()> {
        let is_due = self.garbage.mark.get() >= self.garbage.due.load(Relaxed);
        if is_due { self.compact() } else { Ok(()) }
    }

    /// Runs one pass. This blocks.
    pub(super) fn compact(&self) -> Result<()> {
        let _one_at_a_time = lock(&self.compacting);
        let garbage = self.garbage.mark.get();
        // A record below `end` was applied under a lock that the survey takes later, unless it is
        // a part. Those are pinned from before they are appended until they are applied.
        let end = self.wal.end().get();
        let end = end.min(self.wal.writer().lowest_pin());
        let mut survey = Survey::new(self.wal.start().get(), end, self.wal.segment_bytes());
        self.table.for_each(|slot| visit_live(slot, |_, location| survey.add(location)));
        self.garbage.due.store(garbage + survey.step_bytes(), Relaxed);

        let (target, mut oldest) = (survey.target(), survey.oldest);
        let mut pace = Pace::new(self.wal.writer().settings.buffer_bytes);
        loop {
            if oldest / survey.segment_bytes > self.wal.start().get() / survey.segment_bytes {
                self.trim_log(oldest)?;
            }
            if oldest >= target {
                return Ok(());
            }
            oldest = self.move_below(survey.step_end(oldest).min(target), &mut pace)?.min(end);
        }
    }

    /// Trims the log to `lsn`, below which nothing is live. The checkpoint's flush covers every
    /// record that made it so, and lets opening tell this trim from another program's.
    pub(super) fn trim_log(&self, lsn: u64) -> Result<()> {
        let checkpoint = self.write_plain(Record::new(0, Kind::Checkpoint, lsn, &[]));
        let (_, end) = self.block_on(checkpoint).map_err(stopped)?;
        self.wait_for_flush(end)?;
        self.wal.trim_blocking(lsn).map(drop)
    }

    /// Moves the live records that begin below `limit`. Returns the position of the first that was
    /// left, if there was one.
    fn move_below(&self, limit: u64, pace: &mut Pace) -> Result<u64> {
        let (mut records, mut shards, mut oldest) = (Vec::new(), Vec::new(), u64::MAX);
        self.table.for_each(|slot| {
            visit_live(slot, |index, location| match index {
                _ if location.start >= limit => oldest = oldest.min(location.start),
                Some(index) => records.push(Wanted { shard: slot.id, index, location }),
                None => shards.push(Arc::clone(slot)),
            });
        });
        tracing::debug!(
            dir = ?self.wal.dir().path(), lsn = %Lsn::new(limit), records = records.len(),
            "moving the live records below a position"
        );

        let mut flushed = self.wal.end().get();
        for slot in shards {
            self.block_on(self.move_start_and_value(&slot, limit)).map_err(stopped)?;
            if self.wal.end().get() >= flushed + pace.range.start() {
                flushed = self.wal.end().get();
                self.wait_for_flush(flushed)?;
            }
        }
        records.sort_unstable_by_key(|it| it.location.start);
        let mut rest = &records[..];
        while !rest.is_empty() {
            let mut bytes = 0;
            let has_room = |it: &&Wanted| {
                bytes += it.location.framed_bytes();
                bytes <= pace.batch_bytes
            };
            let batch;
            (batch, rest) = rest.split_at(rest.iter().take_while(has_room).count().max(1));
            let moved: u64 = batch.iter().map(|it| it.location.framed_bytes()).sum();
            let start = self.wal.end().get();
            self.move_records(batch)?;
            pace.match_users((self.wal.end().get() - start).saturating_sub(moved));
        }
        Ok(oldest)
    }

    /// Writes the shard's start and its value again, if their records begin below `limit`.
    async fn move_start_and_value(&self, slot: &Slot, limit: u64) -> Written<()> {
        let is_old = |location: Option<Location>| location.is_some_and(|it| it.start < limit);
        let trimmed = slot.lock().index.bounds().trimmed;
        let record = Record::new(slot.id, Kind::Trim, trimmed, &[]);
        // Whatever changes the start has a newer record.
        let is_current = |state: &State| is_old(state.index.trimmed_at);
        let note = |state: &mut State, lsn| _ = state.index.apply(&record, lsn);
        self.rewrite(slot, record, is_current, note).await?;
        self.rewrite_value(slot, |state| is_old(state.index.value_at)).await
    }

    fn move_records(&self, batch: &[Wanted]) -> Result<()> {
        let bodies = fetch(&self.wal.writer().source, batch, Reach::Files, Records::default())?;
        let (mut moved, mut end) = (Vec::with_capacity(batch.len()), 0);
        for (old, (_, body)) in batch.iter().zip(bodies.iter()) {
            let slot = self.table.get(old.shard);
            let copy = self.block_on(self.copy_record(&slot, old, body)).map_err(stopped)?;
            if let Some((location, copy_end)) = copy {
                end = copy_end;
                moved.push((slot, old, location));
            }
        }
        self.wait_for_flush(end)?;
        for (slot, old, new) in moved {
            // The index may have been given to another record since the copy.
            match slot.lock().index.location_mut(old.index) {
                Some(location) if *location == old.location => *location = new,
                _ => self.garbage.add(new.framed_bytes()),
            }
        }
        Ok(())
    }

    /// Appends a copy of a record, unless that has been removed. Returns its location and its end.
    async fn copy_record(
        &self,
        slot: &Slot,
        old: &Wanted,
        body: &[u8],
    ) -> Written<Option<(Location, u64)>> {
        let parts;
        let record = if body.len() as u64 > self.body_bytes_max() {
            // No trim can come before the shard points to these parts, so they need no pin.
            parts = self.write_parts(slot.id, body).await?.0.encode();
            Record::new(slot.id, Kind::MoveParts, old.index, &parts)
        } else {
            Record::new(slot.id, Kind::Move, old.index, body)
        };
        let is_current = |state: &State| state.index.location(old.index) == Some(old.location);
        let end = self.rewrite(slot, record, is_current, |_, _| {}).await?;
        Ok(end.map(|end| (Location::of(&record, end - record.framed_bytes()), end)))
    }

    fn wait_for_flush(&self, lsn: u64) -> Result<()> {
        self.wal.wait_blocking(lsn).map(drop).map_err(|error| Error::of_wait(&error))
    }
}

/// Calls `visit` on each live record of a shard, with its index if it has one. It misses only
/// records that are appended meanwhile.
fn visit_live(slot: &Slot, mut visit: impl FnMut(Option<u64>, Location)) {
    let (mut state, mut after) = (slot.lock(), 0);
    let last = state.index.bounds().last;
    [state.index.trimmed_at, state.index.value_at]
        .into_iter()
        .flatten()
        .for_each(|it| visit(None, it));
    loop {
        let before = after;
        for (index, location) in state.index.locations_after(before).take(STRIDE) {
            visit(Some(index), location);
            after = index;
        }
        if after == before || after >= last {
            return;
        }
        // The lock is not fair, so a committer that waits for it needs a moment to get it.
        drop(state);
        std::thread::yield_now();
        state = slot.lock();
    }
}

/// Returns why the log refused a record of ours, which is never too large or out of range.
pub(super) fn stopped(error: AppendError) -> Error {
    match error {
        AppendError::Failed(error) => error,
        AppendError::Closed => Error::Closed,
        other => Error::Invalid(other.to_string()),
    }
}
