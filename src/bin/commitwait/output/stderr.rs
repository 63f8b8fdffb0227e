//! Standard error, which only a thread of its own writes to. A reader that stalls therefore holds
//! up neither the work nor the exit. Every message and event is escaped here, so each takes one line.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use tracing::Level;

use super::escape::escape;

/// How long [`flush`] waits for the reader.
pub const FLUSH_TIME: Duration = Duration::from_secs(1);
/// The target of the event that counts dropped events.
pub const TARGET: &str = module_path!();

static QUEUE: Mutex<Queue> = Mutex::new(Queue { texts: VecDeque::new(), bytes: 0, dropped: 0 });
static FILLED: Condvar = Condvar::new();
static DRAINED: Condvar = Condvar::new();

struct Queue {
    texts: VecDeque<Vec<u8>>,
    /// The size of `texts`, and of the text that is being written.
    bytes: usize,
    /// The number of events that were dropped and are not reported yet.
    dropped: u64,
}

impl Queue {
    fn lock() -> MutexGuard<'static, Queue> {
        QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn push(&mut self, text: Vec<u8>) {
        self.bytes += text.len();
        self.texts.push_back(text);
        FILLED.notify_one();
    }
}

/// Starts the thread that writes.
pub fn start() -> io::Result<()> {
    thread::Builder::new().name("stderr".into()).spawn(write_queue).map(drop)
}

/// Queues a line that is never dropped. A command may say only a bounded number of these.
pub fn say(line: impl Display) {
    let text = to_line(&line.to_string());
    Queue::lock().push(text);
}

/// Queues an event, or drops and counts it if the queue is full. More severe events may fill more
/// of the queue, so that a flood of lesser ones leaves room for them.
pub fn offer_event(level: Level, text: &[u8]) {
    let room = match level {
        Level::ERROR => 768 << 10,
        Level::WARN | Level::INFO => 512 << 10,
        _ => 256 << 10,
    };
    let text = to_line(&String::from_utf8_lossy(text.strip_suffix(b"\n").unwrap_or(text)));
    let mut queue = Queue::lock();
    if queue.bytes < room {
        queue.push(text);
    } else {
        queue.dropped += 1;
    }
}

fn to_line(text: &str) -> Vec<u8> {
    (escape(text) + "\n").into()
}

/// Queues text that the next such text replaces, unless others are still waiting for the reader.
pub fn offer_progress(text: String) {
    let mut queue = Queue::lock();
    if queue.texts.len() < 2 {
        queue.push(text.into());
    }
}

/// Waits until all that is queued is written, for at most [`FLUSH_TIME`].
pub fn flush() {
    drop(DRAINED.wait_timeout_while(Queue::lock(), FLUSH_TIME, |queue| queue.bytes > 0));
}

fn write_queue() {
    loop {
        let filled = FILLED.wait_while(Queue::lock(), |queue| queue.texts.is_empty());
        let text = filled.unwrap_or_else(PoisonError::into_inner).texts.pop_front();
        let text = text.unwrap_or_default();
        // If stderr is closed or its disk is full, there is nowhere to report that.
        let _ = io::stderr().write_all(&text);

        // The count is queued before `bytes` falls to zero, so that a flush waits for it too.
        let mut queue = Queue::lock();
        if queue.texts.is_empty() && queue.dropped > 0 {
            let count = mem::take(&mut queue.dropped);
            drop(queue);
            tracing::warn!(count, "events were dropped because stderr was not read");
            queue = Queue::lock();
        }
        queue.bytes -= text.len();
        if queue.bytes == 0 {
            DRAINED.notify_all();
        }
    }
}
