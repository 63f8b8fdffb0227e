//! A load tester for any commit path.
//!
//! A [`Load`] runs clients on the caller's tokio runtime. Each is a task that calls your closure,
//! awaits it, and calls it again. The [`Report`] prints as text, and gives JSON and a chart.
//!
//! ```
//! use std::time::Duration;
//! use commitwait::load::Load;
//!
//! # async fn my_commit(_: usize) -> std::io::Result<()> { Ok(()) }
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let report = Load::new()
//!     .clients(32)
//!     .duration(Duration::from_millis(200))
//!     .rate(20_000)
//!     .run(move |client| async move { my_commit(client).await })
//!     .await?;
//! println!("{} commits, p99 {:?}", report.commits(), report.latency(0.99));
//! # Ok(()) }
//! ```
//!
//! An error, a panic or a stall in the closure ends the run. The [`Error`] has the cause, and the
//! figures so far.

mod builder;
mod early_end;
mod error;
mod measure;
mod memory;
mod output;
#[cfg(feature = "deadpool-postgres-0_15")]
mod postgres;
mod progress;
mod report;
mod series;
mod target;
mod units;

pub use builder::Load;
pub use early_end::EarlyEnd;
pub use error::Error;
#[cfg(feature = "deadpool-postgres-0_15")]
pub use postgres::postgres_manager;
pub use progress::{Phase, Progress};
pub use report::Report;
pub use series::Series;
pub use target::Target;
