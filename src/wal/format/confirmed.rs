//! The file `confirmed`, which may have a later confirmed position than the control file.
//!
//! It is overwritten in place and is not synced, so it may be old, empty or torn.

use super::record::ALIGN;
use super::{NUMBER_MAX, envelope};

/// The size of the file.
pub(crate) const BYTES: usize = 32;

pub(crate) fn encode(cuts: u64, lsn: u64) -> Vec<u8> {
    envelope::wrap([cuts, lsn].map(u64::to_le_bytes).as_flattened())
}

/// Returns the position in `file`, if that is whole and the log has had exactly these `cuts`.
pub(crate) fn decode(file: &[u8], cuts: u64) -> Option<u64> {
    let (_, body) = envelope::unwrap(file).ok()?;
    let lsn = u64::from_le_bytes(body.strip_prefix(&cuts.to_le_bytes())?.try_into().ok()?);
    (lsn <= NUMBER_MAX && lsn.is_multiple_of(ALIGN)).then_some(lsn)
}
