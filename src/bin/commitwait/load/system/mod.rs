//! The systems that can be put under load: a log, a quorum, or the whole pipeline.

mod background;
mod counts;
mod killable;
mod local;
mod memory;
mod outages;
mod pause;
mod pipeline;
mod relay;
mod replica;
mod succession;

use std::ops::RangeInclusive;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::faults::Faults;
use crate::failure::Failure;

pub use background::Background;
pub use counts::Counts;
pub use local::Local;
pub use memory::Memory;
pub use pipeline::Pipeline;
pub use succession::TakeOverFigures;

pub trait Commit: Send + Sync + 'static {
    /// Commits one record, and checks that it has the durability asked for.
    fn commit(&self) -> impl Future<Output = Result<(), Failure>> + Send;
}

pub trait System: Commit {
    /// Starts the tasks that kill and restart its standbys and change its primary, with times
    /// counted from now.
    fn start_outages(self: &Arc<Self>, faults: &Faults) -> JoinSet<Result<(), Failure>>;

    /// Waits until all that was committed has reached every reader and live standby.
    async fn wait_for_catch_up(&self) -> Result<(), Failure>;

    /// Returns the system's counters since it started.
    fn counts(&self) -> Counts;

    /// Returns the figures of its take-over, if there has been one.
    fn take_over_figures(&self) -> Option<TakeOverFigures> {
        None
    }

    /// Shuts the system down, and makes any last check. `records` bounds how many records the
    /// clients have written.
    async fn finish(&self, records: RangeInclusive<u64>) -> Result<(), Failure>;
}
