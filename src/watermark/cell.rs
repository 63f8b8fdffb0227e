//! Where a watermark keeps its position.

use std::array;
use std::ops::Deref;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::Lsn;
use crate::sync::AtomicU64;

/// The most positions that share a cache line.
pub(crate) const GROUP: usize = 3;

/// One word of a cache line that holds nothing but positions.
///
/// Watermarks that move together share the line, so that a publisher on another core than the last
/// fetches one line and not one for each.
pub(crate) struct PositionCell {
    line: Arc<CachePadded<[AtomicU64; GROUP]>>,
    index: usize,
}

impl PositionCell {
    pub(crate) fn group(start: Lsn) -> [PositionCell; GROUP] {
        let line = Arc::new(CachePadded::new(array::from_fn(|_| AtomicU64::new(start.get()))));
        array::from_fn(|index| PositionCell { line: Arc::clone(&line), index })
    }
}

impl Deref for PositionCell {
    type Target = AtomicU64;

    #[inline]
    fn deref(&self) -> &AtomicU64 {
        &self.line[self.index]
    }
}
