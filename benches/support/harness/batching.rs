//! Group commit for a rival that has none for tasks: its clients queue for a writer, which commits
//! all that have queued at once.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::clients::{Log, Timings, tasks_on};

/// The commits that wait for one writer.
pub(crate) struct Queue(mpsc::UnboundedReceiver<oneshot::Sender<()>>);

impl Queue {
    /// Takes all that have queued, or returns `None` once the clients are gone.
    pub(crate) async fn next(&mut self) -> Option<Batch> {
        let mut clients = Vec::new();
        (self.0.recv_many(&mut clients, usize::MAX).await > 0).then_some(Batch(clients))
    }

    pub(crate) fn next_blocking(&mut self) -> Option<Batch> {
        let mut clients = Vec::new();
        (self.0.blocking_recv_many(&mut clients, usize::MAX) > 0).then_some(Batch(clients))
    }
}

/// The clients of one commit, each of which has one record in it.
pub(crate) struct Batch(pub(crate) Vec<oneshot::Sender<()>>);

impl Batch {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn wake(self) {
        self.0.into_iter().for_each(|client| _ = client.send(()));
    }

    /// Wakes the clients and lets them run, so that they are all in the writer's next batch.
    pub(crate) async fn wake_and_yield(self) {
        self.wake();
        tokio::task::yield_now().await;
    }
}

#[derive(Clone)]
struct Client(mpsc::UnboundedSender<oneshot::Sender<()>>);

impl Log for Client {
    async fn commit_record(&self) {
        let (done, committed) = oneshot::channel();
        self.0.send(done).unwrap();
        committed.await.unwrap();
    }
}

/// Runs the clients as tasks, divided evenly among the writers.
pub(crate) async fn batched<F: Future<Output = ()> + Send + 'static>(
    writers: impl IntoIterator<Item = impl FnOnce(Queue) -> F>,
    clients: usize,
    time: Duration,
) -> Timings {
    let (mut running, mut queues) = (JoinSet::new(), Vec::new());
    for writer in writers {
        let (sender, receiver) = mpsc::unbounded_channel();
        running.spawn(writer(Queue(receiver)));
        queues.push(Client(sender));
    }
    let timings = tasks_on(queues.into_iter().cycle().take(clients), time).await;
    running.join_all().await;
    timings
}
