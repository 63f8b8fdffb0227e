//! Allocations whose size follows from a setting. If one fails, that is an error and not an abort.

use super::error::{Error, Result};
use crate::sync::AtomicU64;

/// Grows `items` to `len` with what `fill` makes.
pub(super) fn grow<T>(items: &mut Vec<T>, len: u64, fill: impl FnMut() -> T) -> Result<()> {
    let failed = || Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>() as u64) };
    let len = usize::try_from(len).map_err(|_| failed())?;
    items.try_reserve_exact(len.saturating_sub(items.len())).map_err(|_| failed())?;
    items.resize_with(len, fill);
    Ok(())
}

/// Returns `len` words of zero. The system gives a large allocation its pages as they are first
/// written, so those that a log never uses take no memory.
#[cfg(not(test))]
pub(super) fn zeroed(len: u64) -> Result<Box<[AtomicU64]>> {
    let words = usize::try_from(len).ok().and_then(|len| bytemuck::try_zeroed_slice_box(len).ok());
    words.ok_or(Error::OutOfMemory { bytes: len.saturating_mul(size_of::<u64>() as u64) })
}

/// The atomics of unit tests are more than their bytes, so each has to be made.
#[cfg(test)]
pub(super) fn zeroed(len: u64) -> Result<Box<[AtomicU64]>> {
    let mut words = Vec::new();
    grow(&mut words, len, || AtomicU64::new(0))?;
    Ok(words.into())
}
