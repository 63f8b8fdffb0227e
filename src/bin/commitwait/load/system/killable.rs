//! Runs a primary's tasks on a runtime of their own, so that all of them can be ended at once.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use commitwait::replication::{Primary, PrimaryBuilder};
use tokio::runtime::Runtime;
use tokio::task::spawn_blocking;

use crate::failure::Failure;

#[derive(Default)]
pub struct Killable(Mutex<Option<Runtime>>);

impl Killable {
    pub async fn open(&self, builder: PrimaryBuilder) -> Result<Primary, Failure> {
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        let opening = runtime.spawn(builder.shutdown_timeout(Duration::ZERO).open());
        self.replace(Some(runtime));
        Ok(opening.await??)
    }

    /// Drops the primary's connections without notice, and then ends its waiting commits and frees
    /// its address.
    pub async fn kill(&self, primary: &Primary) -> Result<(), Failure> {
        let runtime = self.replace(None);
        spawn_blocking(move || drop(runtime)).await?;
        Ok(primary.shutdown().await?)
    }

    fn replace(&self, runtime: Option<Runtime>) -> Option<Runtime> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), runtime)
    }
}

impl Drop for Killable {
    /// Dropping a runtime blocks, which is not allowed in a task.
    fn drop(&mut self) {
        self.replace(None).into_iter().for_each(Runtime::shutdown_background);
    }
}
