//! Surveys the monitor's hosts when its driver asks, on connections that last only that long.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::connector::Connector;
use super::survey::Survey;
use crate::sync::{Mutex, lock};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Surveyor {
    wanted: Notify,
    latest: Mutex<Option<(Survey, Instant)>>,
}

impl Surveyor {
    pub(super) fn request(&self) {
        self.wanted.notify_one();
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
        let (mut last, mut pause) = (None, SHORTEST_PAUSE);
        loop {
            let survey = Survey::of(&connector.connect_if_several().await).await;
            *lock(&self.latest) = Some((survey.clone(), Instant::now()));
            let is_same = last.as_ref() == Some(&survey);
            pause = if is_same { (2 * pause).min(LONGEST_PAUSE) } else { SHORTEST_PAUSE };
            last = Some(survey);
            sleep(pause).await;
            self.wanted.notified().await;
        }
    }
}
