//! Threads that do blocking work for async callers, under any executor.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fmt, thread};

use super::dir::Dir;
use super::error::{Error, Result};

/// The most threads that one pool runs.
const THREADS_MAX: usize = 4;

/// A thread ends when it has had no work for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// Starts threads as work comes. Work that was submitted is done even if the pool is dropped.
#[derive(Default)]
pub(super) struct Pool(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    /// How many of the threads are waiting for a job.
    idle: usize,
    is_closed: bool,
}

impl Pool {
    /// Starts `work`, which uses the log in `dir`. Dropping the task does not stop it.
    pub(super) fn run<T: Send + 'static>(
        &self,
        dir: &Dir,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Task<T>> {
        let mut queue = lock(&self.0.queue);
        if queue.jobs.len() >= queue.idle && queue.threads < THREADS_MAX {
            let shared = Arc::clone(&self.0);
            match thread::Builder::new().name("wal-worker".into()).spawn(move || shared.work()) {
                Ok(_) => queue.threads += 1,
                Err(_) if queue.threads > 0 => {}
                Err(error) => return Err(dir.context("start a thread for")(error)),
            }
        }
        let outcome = Arc::new(Mutex::new(Outcome { result: None, waker: None }));
        let task = Task(Arc::clone(&outcome));
        queue.jobs.push_back(Box::new(move || {
            let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Error::Panicked));
            let mut outcome = lock(&outcome);
            outcome.result = Some(result);
            let waker = outcome.waker.take();
            drop(outcome);
            waker.into_iter().for_each(Waker::wake);
        }));
        drop(queue);
        self.0.changed.notify_one();
        Ok(task)
    }
}

/// Runs long `work` on a thread of its own, where it holds up no reader.
pub(super) async fn on_new_thread<T: Send + 'static>(
    dir: &Dir,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let task = Pool::default().run(dir, work)?;
    task.await
}

impl Shared {
    fn work(&self) {
        while let Some(job) = self.next_job() {
            // A user's waker may panic. The panic hook has reported it.
            _ = catch_unwind(AssertUnwindSafe(job));
        }
    }

    /// Waits for a job. If none comes, this thread is no longer counted.
    fn next_job(&self) -> Option<Box<dyn FnOnce() + Send>> {
        let mut queue = lock(&self.queue);
        queue.idle += 1;
        let has_no_work = |queue: &mut Queue| queue.jobs.is_empty() && !queue.is_closed;
        let woken = self.changed.wait_timeout_while(queue, IDLE_TIMEOUT, has_no_work);
        let (mut queue, _) = woken.unwrap_or_else(PoisonError::into_inner);
        queue.idle -= 1;
        let job = queue.jobs.pop_front();
        queue.threads -= usize::from(job.is_none());
        job
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        lock(&self.0.queue).is_closed = true;
        self.0.changed.notify_all();
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}

/// The future of a job's result.
pub(super) struct Task<T>(Arc<Mutex<Outcome<T>>>);

struct Outcome<T> {
    result: Option<Result<T>>,
    waker: Option<Waker>,
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let mut outcome = lock(&self.0);
        outcome.waker = Some(cx.waker().clone());
        outcome.result.take().map_or(Poll::Pending, Poll::Ready)
    }
}

/// A `Condvar` needs `std`'s mutex, which `crate::sync` replaces under loom.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
