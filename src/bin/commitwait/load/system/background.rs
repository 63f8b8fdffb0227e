//! Tasks whose failure ends the step.

use tokio::sync::mpsc;

use crate::failure::Failure;

#[derive(Clone)]
pub struct Background(mpsc::UnboundedSender<Failure>);

impl Background {
    /// Returns a spawner, and a future that ends with the first failure, if there ever is one.
    pub fn new() -> (Background, impl Future<Output = Failure>) {
        let (sender, mut failures) = mpsc::unbounded_channel();
        let first = async move {
            let Some(failure) = failures.recv().await else { return std::future::pending().await };
            failure
        };
        (Background(sender), first)
    }

    /// Runs `task` until it ends, is aborted, or the runtime goes.
    pub fn spawn(
        &self,
        task: impl Future<Output = Result<(), Failure>> + Send + 'static,
    ) -> tokio::task::JoinHandle<()> {
        let failures = self.0.clone();
        tokio::spawn(async move {
            if let Err(failure) = task.await {
                // If nobody listens, the step has ended for another reason.
                let _ = failures.send(failure);
            }
        })
    }
}
