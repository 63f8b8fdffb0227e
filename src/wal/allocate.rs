//! Allocations whose size follows from a setting. If one fails, that is an error and not an abort.

use super::error::{Error, Result};

/// Grows `items` to `len` with what `fill` makes.
pub(super) fn grow<T>(items: &mut Vec<T>, len: u64, fill: impl FnMut() -> T) -> Result<()> {
    let failed = || Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>() as u64) };
    let len = usize::try_from(len).map_err(|_| failed())?;
    items.try_reserve_exact(len.saturating_sub(items.len())).map_err(|_| failed())?;
    items.resize_with(len, fill);
    Ok(())
}

/// Returns `len` of what `fill` makes.
pub(super) fn slice<T>(len: u64, fill: impl FnMut() -> T) -> Result<Box<[T]>> {
    let mut items = Vec::new();
    grow(&mut items, len, fill)?;
    Ok(items.into())
}
