//! Surveys the monitor's hosts when its driver asks, on connections that last only that long.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::postgres::probe::{Connector, Survey, Surveyor};
use crate::sync::{Mutex, lock};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Surveys {
    wanted: Notify,
    finished: Notify,
    latest: Mutex<Option<(Survey, Instant)>>,
}

impl Surveys {
    pub(super) fn request(&self) {
        self.wanted.notify_one();
    }

    /// Waits until a survey has finished.
    pub(super) async fn finished(&self) {
        self.finished.notified().await;
    }

    /// Returns the latest survey, once.
    pub(super) fn take(&self) -> Option<Survey> {
        let (mut survey, finished) = lock(&self.latest).take()?;
        if finished.elapsed() > LONGEST_PAUSE {
            // A stream names its connection, and stays true. A standby's name can move.
            survey.cascading.clear();
        }
        Some(survey)
    }

    /// Makes one survey at once, and more on request. They grow rarer while nothing changes.
    pub(super) async fn run(&self, connector: &Connector) -> Infallible {
        let (mut surveyor, mut last, mut pause) = (Surveyor::default(), None, SHORTEST_PAUSE);
        loop {
            let survey = surveyor.survey(&connector.connect_if_several().await).await;
            let found = Some((survey.streams.clone(), survey.cascading.clone()));
            *lock(&self.latest) = Some((survey, Instant::now()));
            self.finished.notify_one();
            pause = if last == found { (2 * pause).min(LONGEST_PAUSE) } else { SHORTEST_PAUSE };
            last = found;
            sleep(pause).await;
            self.wanted.notified().await;
        }
    }
}
