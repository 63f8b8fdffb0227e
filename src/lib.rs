//! Await a log position.

mod lsn;
mod sync;
mod watermark;

pub use lsn::{Lsn, ParseLsnError};
pub use watermark::{
    Closed, Demand, OwnedWait, Positions, Publisher, RangeError, Tracker, Wait, WaitError,
    WaitErrorKind, Watermark, watermark,
};
