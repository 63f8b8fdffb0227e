//! The monitor's task. It polls while someone waits, and reconnects when it must.

use std::convert::Infallible;
use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

use super::publisher::PollPublisher;
use super::shared::Shared;
use super::surveys::Surveys;
use crate::postgres::probe::{Connector, MARKER_INTERVAL, Poller, Snapshot, write_marker};
use crate::postgres::rounds::RoundRunner;
use crate::postgres::schedule::{Pause, PollSchedule, pause_to_retry};
use crate::postgres::token::Timeline;
use crate::postgres::{Error, ErrorKind, StandbyStatus};
use crate::sync::lock;

/// Tokens may come from outside, so the searches that they cause are spaced out.
const SEARCH_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Driver {
    pub(super) shared: Arc<Shared>,
    pub(super) connector: Connector,
    pub(super) poller: Option<Poller>,
    pub(super) publisher: PollPublisher,
    pub(super) schedule: PollSchedule,
    pub(super) polls: RoundRunner,
    pub(super) surveys: Arc<Surveys>,
    pub(super) count_archives: bool,
    /// When the next marker may be written.
    pub(super) next_marker: Instant,
}

impl Driver {
    /// Polls until the standbys that have caught up are proven to follow, or until `deadline`. A
    /// standby whose replay is paused afterwards could not prove that any more.
    async fn prove_standbys(&mut self, deadline: Instant) {
        let is_close = |s: &&StandbyStatus| s.is_unproven() && s.ack.apply == s.ack.flush;
        let close: Vec<_> =
            self.publisher.standbys().iter().filter(is_close).map(|s| s.id).collect();
        let is_awaited = |s: &StandbyStatus| s.is_unproven() && close.contains(&s.id);
        let (began, mut asks) = (Instant::now(), 0);
        while self.publisher.standbys().iter().any(is_awaited) && Instant::now() < deadline {
            self.write_marker_if_needed().await;
            pause_to_retry(began, &mut asks).await;
            let Ok(snapshot) = self.poll().await else { return };
            self.publish(Ok(snapshot));
        }
    }

    /// Proves what it can until `deadline`, says so by dropping `ready`, and then serves the waits.
    pub(super) async fn run(
        mut self,
        mut searches: RoundRunner,
        deadline: Instant,
        ready: oneshot::Sender<()>,
    ) {
        let (shared, connector) = (Arc::clone(&self.shared), self.connector.clone());
        let surveys = Arc::clone(&self.surveys);
        let mut surveying = pin!(surveys.run(&connector));
        let starting = async {
            self.prove_standbys(deadline).await;
            let _ = timeout_at(deadline, surveys.finished()).await;
        };
        tokio::select! {
            never = &mut surveying => match never {},
            () = starting => drop(ready),
        }
        loop {
            self.poller = Some(tokio::select! {
                never = &mut surveying => match never {},
                never = self.poll_on_demand() => match never {},
                found = search_on_demand(&mut searches, &shared, &connector) => found,
            });
            searches.finish();
        }
    }

    /// Polls the primary whenever someone waits. The future may be dropped at any `await`, since
    /// the waits that it has not answered still count as demand.
    async fn poll_on_demand(&mut self) -> Infallible {
        loop {
            if let Some(pause) = self.schedule.pause(Instant::now()) {
                self.pause(pause).await;
            }
            if self.wait_for_demand().await {
                self.schedule.woke(Instant::now());
            }

            self.polls.start();
            let polled = self.poll().await;
            let failure = polled.as_ref().err().map(Error::kind);
            self.publish(polled);
            if failure != Some(ErrorKind::Unavailable) {
                self.polls.finish();
            }
            if failure.is_some() {
                sleep(self.schedule.failed()).await;
            } else {
                self.write_marker_if_needed().await;
            }
        }
    }

    /// A standby that has nothing to replay gets a marker at once. It gets no other until it has
    /// replayed that one, so these markers need no interval. Nor do those for a position that a wait
    /// needs flushed, since one is enough.
    async fn write_marker_if_needed(&mut self) {
        let Some(poller) = self.poller.as_ref().filter(|_| Instant::now() >= self.next_marker)
        else {
            return;
        };
        let awaited = self.shared.flush_awaited.swap(0, Relaxed);
        let is_urgent = self.publisher.needs_new_wal() || awaited > self.publisher.flushed().get();
        if self.shared.flush_wanted.swap(false, Relaxed)
            || is_urgent
            || self.publisher.needs_flush()
        {
            let is_flushed = write_marker(&poller.session).await;
            if !(is_urgent && is_flushed) {
                self.next_marker = Instant::now() + MARKER_INTERVAL;
            }
        }
    }

    /// Holds back the next poll, if someone is waiting for it already.
    async fn pause(&self, Pause { least, most }: Pause) {
        tokio::select! {
            biased;
            _ = self.wait_for_demand() => {}
            () = std::future::ready(()) => return,
        }
        sleep(least).await;
        if most > least {
            let _ = tokio::time::timeout(most - least, self.polls.demand()).await;
        }
    }

    /// Waits until someone is waiting. Returns whether there was a time when nobody was.
    async fn wait_for_demand(&self) -> bool {
        let mut demands: Vec<_> = self.publisher.demands().chain([self.polls.demand()]).collect();
        let mut was_idle = false;
        poll_fn(|cx| {
            if demands.iter_mut().any(|demand| Pin::new(demand).poll(cx).is_ready()) {
                return Poll::Ready(was_idle);
            }
            was_idle = true;
            Poll::Pending
        })
        .await
    }

    async fn poll(&mut self) -> Result<Snapshot, Error> {
        let latest = self.shared.view.load_full().timeline();
        let check = |timeline| check_not_replaced(timeline, latest);
        if let Some(poller) = &mut self.poller {
            match poller.poll().await.and_then(|s| check(s.primary.origin.timeline).map(|()| s)) {
                Ok(snapshot) => return Ok(snapshot),
                Err(error) => tracing::info!(%error, "reconnecting to the primary"),
            }
        }
        self.poller = None;
        let (poller, snapshot) = self.connector.find_primary(check).await?;
        self.poller = Some(poller);
        Ok(snapshot)
    }

    fn publish(&mut self, polled: Result<Snapshot, Error>) {
        let new_policies = mem::take(&mut *lock(&self.shared.new_policies));
        self.publisher.add_policies(new_policies);
        if let Some(survey) = self.surveys.take() {
            self.publisher.add_survey(survey);
        }

        let last_error = self.shared.view.load_full().error.as_ref().map(Error::kind);
        match polled {
            Ok(mut snapshot) => {
                if !self.count_archives {
                    snapshot.exclude_archives();
                }
                if last_error.is_some() {
                    tracing::info!("the primary answers again");
                }
                let moved = self.publisher.update(snapshot);
                self.schedule.polled(moved, Instant::now());
                if self.publisher.wants_survey() {
                    self.surveys.request();
                }
            }
            Err(error) => {
                if last_error != Some(error.kind()) {
                    tracing::warn!(%error, "cannot poll the primary");
                }
                self.publisher.fail(error);
            }
        }
        self.shared.view.store(Arc::new(self.publisher.view()));
    }
}

/// Fails if a server on `timeline` has been replaced by one on `latest`.
fn check_not_replaced(timeline: Timeline, latest: Timeline) -> Result<(), Error> {
    if !latest.is_after(timeline) {
        return Ok(());
    }
    let message = format!(
        "the server is a former primary, on {timeline}, and timeline {} has been seen; shut it \
         down, or make a new monitor if the cluster was meant to go back",
        latest.id
    );
    Err(Error::new(ErrorKind::NotPrimary, message))
}

/// Searches on demand until it finds a primary on a later timeline. The caller must finish that
/// round.
///
/// A replaced primary may go on answering polls, and then only a token tells of the failover.
/// This runs beside the polls, so that a host which is slow to answer holds up no other wait.
/// What it sees is not published: it may be older than a poll that a wait is relying on.
async fn search_on_demand(
    searches: &mut RoundRunner,
    shared: &Shared,
    connector: &Connector,
) -> Poller {
    let is_later = |timeline: Timeline| {
        let later = timeline.is_after(shared.view.load_full().timeline());
        later.then_some(()).ok_or_else(|| Error::other_history(format!("it is on {timeline}")))
    };
    loop {
        let _ = searches.demand().await;
        searches.start();
        match connector.find_primary(is_later).await {
            Ok((poller, _)) => return poller,
            Err(error) => tracing::debug!(%error, "no primary on a later timeline"),
        }
        searches.finish();
        sleep(SEARCH_INTERVAL).await;
    }
}
