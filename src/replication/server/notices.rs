//! What a stream carries to one of our standbys beside the log: how far that is released, and a
//! primary's configuration and holds.

use std::time::{Duration, Instant};

use bytes::BytesMut;

use crate::Lsn;
use crate::replication::log::Log;
use crate::replication::net::time::{Timer, success};
use crate::replication::proto::holds::Holds;
use crate::replication::proto::wire::backend;

/// How seldom a standby hears of releases, unless it waits for them or is being sent records anyway.
const RELEASE_INTERVAL: Duration = Duration::from_millis(10);

/// What a member that counts has been sent of its primary's side files.
#[derive(Default)]
pub(super) struct SideFiles {
    generation: u64,
    holds: Option<Holds>,
}

impl SideFiles {
    /// Adds what has changed to `out`.
    pub(super) fn transmit(&mut self, log: &Log, out: &mut BytesMut) {
        let holds = log.holds_to_pass_on();
        if self.holds.as_ref() != Some(&holds) {
            backend::put_holds(out, self.holds.insert(holds));
        }
        if let Some(configuration) =
            log.state().configuration.as_ref().filter(|it| it.generation != self.generation)
        {
            self.generation = configuration.generation;
            backend::put_configuration(out, configuration);
        }
    }
}

/// Tells a standby how far the log is released.
#[derive(Default)]
pub(super) struct Releases {
    told: Lsn,
    /// The released position at the last look, which may be beyond what has been sent.
    seen: Lsn,
    rests_until: Option<Instant>,
    timer: Timer,
}

impl Releases {
    /// Adds a message to `out` if one is due. It covers no more than has been `sent`, so that it is
    /// about bytes which the standby has from this history.
    pub(super) fn poll_transmit(
        &mut self,
        log: &Log,
        sent: Lsn,
        is_urgent: bool,
        out: &mut BytesMut,
        now: Instant,
    ) {
        let rests = !is_urgent && self.rests_until.is_some_and(|end| now < end);
        if rests && out.is_empty() {
            return;
        }
        self.seen = log.released().get();
        self.rests_until = self.rests_until.filter(|_| rests);
        if self.seen.min(sent) > self.told {
            self.told = self.seen.min(sent);
            backend::put_released(out, self.told);
            self.rests_until = (!is_urgent).then(|| now + RELEASE_INTERVAL);
        }
    }

    /// Waits until [`Releases::poll_transmit`] may have something to add.
    pub(super) async fn wait(releases: Option<&mut Releases>, log: &Log) {
        match releases {
            Some(Releases { rests_until: end @ Some(_), timer, .. }) => timer.expired(*end).await,
            it => success(it.map(|it| log.released().wait(it.seen.get() + 1))).await,
        }
    }
}
