//! Chance, time and the trace. They belong to the thread, so every task of a run shares them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind, set_hook, take_hook};
use std::sync::Once;
use std::time::Duration;

use fastrand::Rng;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::{Instant, sleep};

/// No run is nearly this long, unless it is stuck.
const RUN_TIME_MAX: Duration = Duration::from_secs(3600);

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

struct World {
    rng: Rng,
    began: Instant,
    /// A hash of the events that are too many to list, with their times.
    digest: DefaultHasher,
    run: Run,
}

/// What happened.
#[derive(Default)]
pub(super) struct Run {
    pub(super) trace: Vec<String>,
    pub(super) counts: BTreeMap<&'static str, u64>,
    /// The first panic, in any task.
    pub(super) failure: Option<String>,
}

pub(super) fn run(seed: u64, story: impl AsyncFnOnce()) -> Run {
    notice_panics();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let whole = async {
        let (rng, began) = (Rng::with_seed(seed), Instant::now());
        WORLD.set(Some(World { rng, began, digest: DefaultHasher::new(), run: Run::default() }));
        tokio::time::timeout(RUN_TIME_MAX, story()).await.expect("the run is stuck");
    };
    _ = catch_unwind(AssertUnwindSafe(|| runtime.block_on(whole)));
    WORLD.take().unwrap().run
}

/// A runtime keeps a task's panic to itself, and any panic must fail the run.
fn notice_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = take_hook();
        set_hook(Box::new(move |panic| {
            let noted = WORLD.try_with(|world| {
                let mut world = world.try_borrow_mut().ok()?;
                let run = &mut world.as_mut()?.run;
                run.trace.push(panic.to_string());
                Some(_ = run.failure.get_or_insert_with(|| panic.to_string().replace('\n', " ")))
            });
            if noted != Ok(Some(())) {
                usual(panic);
            }
        }));
    });
}

fn with<T>(act: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| act(world.as_mut().expect("a simulation is running")))
}

/// Adds a line to the trace.
pub(super) fn note(who: &str, what: &'static str, details: impl Display) {
    let (time, digest) = with(|world| (world.began.elapsed(), world.digest.finish() as u32));
    let line = format!("{:7} {digest:08x} {who} {what} {details}", time.as_millis());
    with(|world| world.run.trace.push(line));
    count(what);
}

pub(super) fn count(what: &'static str) {
    with(|world| *world.run.counts.entry(what).or_default() += 1);
}

/// Makes `event` show in the trace from now on, with no line of its own.
pub(super) fn digest(event: impl Hash) {
    with(|world| (world.began.elapsed(), event).hash(&mut world.digest));
}

pub(super) fn number(range: RangeInclusive<u64>) -> u64 {
    with(|world| world.rng.u64(range))
}

pub(super) fn one_in(odds: u64) -> bool {
    number(1..=odds) == 1
}

pub(super) fn pick<T: Clone>(items: &[T]) -> T {
    with(|world| items[world.rng.usize(..items.len())].clone())
}

pub(super) fn shuffled<T>(mut items: Vec<T>) -> Vec<T> {
    with(|world| world.rng.shuffle(&mut items));
    items
}

pub(super) fn millis(range: RangeInclusive<u64>) -> Duration {
    Duration::from_millis(number(range))
}

/// Takes up to `usual` milliseconds, and now and then far longer.
pub(super) async fn dawdle(usual: u64) {
    match millis(0..=if one_in(30) { 20 * usual } else { usual }) {
        Duration::ZERO => tokio::task::yield_now().await,
        time => sleep(time).await,
    }
}

/// Stands in for a blocking thread. In a simulation the work takes time, and outlives its caller.
pub(super) async fn run_blocking(work: Box<dyn FnOnce() + Send>) {
    if Handle::current().runtime_flavor() != RuntimeFlavor::CurrentThread {
        return tokio::task::spawn_blocking(work).await.unwrap();
    }
    if WORLD.with_borrow(Option::is_none) {
        return work();
    }
    let thread = tokio::spawn(async {
        dawdle(1).await;
        work();
        dawdle(1).await;
    });
    thread.await.unwrap();
}
