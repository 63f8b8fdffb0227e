//! A reader's tasks. Each host has its own, so that one which is slow to answer holds up no other.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::state::State;
use super::view::Host;
use crate::postgres::Error;
use crate::postgres::probe::{Connector, MARKER_INTERVAL, Recovery, Surveyor, write_marker};
use crate::postgres::rounds::{RoundRunner, rounds};

/// The pause between looks at a replica while nobody waits. It is also the shortest pause between
/// surveys, and between attempts to connect.
const SHORT_PAUSE: Duration = Duration::from_millis(100);
/// The pause between looks at a primary, or at a host that is away, while nobody waits.
const LONG_PAUSE: Duration = Duration::from_secs(1);
/// The pause between looks while waits keep arriving.
const BUSY_PAUSE: Duration = Duration::from_millis(1);
/// The pause after a look that a wait asked for. Another replica may have ended that wait, and the
/// commit must be seen on this one while the primary is still there.
const FOLLOW_UP_PAUSE: Duration = Duration::from_millis(10);

pub(super) fn spawn(connector: &Connector, hosts: usize) -> (Arc<State>, JoinSet<()>) {
    let (runners, looks): (Vec<_>, _) = (0..hosts).map(|_| rounds()).unzip();
    let (surveyor, surveys) = rounds();
    let state = Arc::new(State::new(looks, surveys));
    let mut tasks = JoinSet::new();
    for (host, runner) in runners.into_iter().enumerate() {
        tasks.spawn(watch(Arc::clone(&state), connector.clone(), host, runner));
    }
    tasks.spawn(survey(Arc::clone(&state), surveyor));
    tasks.spawn(flush_on_demand(Arc::clone(&state)));
    (state, tasks)
}

/// Looks at one host, on demand and at intervals.
async fn watch(state: Arc<State>, connector: Connector, host: usize, mut looks: RoundRunner) {
    // The first look is the one that `Reader::connect` asks for.
    let mut is_asked = looks.demand().await.is_ok();
    loop {
        looks.start();
        let found = look(&state, &connector, host).await;
        if let Err(error) = &found {
            let is_news = state.update(|view| view.fail(host, error.clone()));
            if is_news {
                tracing::warn!(%error, "cannot ask a host how far it has replayed");
            }
        }
        looks.finish();

        let (least, most) = match found {
            Ok(found) if found.server.primary.is_some() => (BUSY_PAUSE, LONG_PAUSE),
            Ok(_) if is_asked => (BUSY_PAUSE, FOLLOW_UP_PAUSE),
            Ok(_) => (BUSY_PAUSE, SHORT_PAUSE),
            Err(_) => (SHORT_PAUSE, LONG_PAUSE),
        };
        if least > BUSY_PAUSE || looks.is_wanted() {
            sleep(least).await;
        }
        is_asked = timeout(most, looks.demand()).await.is_ok();
    }
}

async fn look(state: &State, connector: &Connector, host: usize) -> Result<Recovery, Error> {
    let known = state.view().hosts[host].session().cloned();
    let session = match known.filter(|session| !session.is_closed()) {
        Some(session) => session,
        None => Arc::new(connector.connect(host).await?),
    };
    let found = Recovery::read(&session).await.map_err(|error| error.at(&session.address))?;
    state.update(|view| view.record(session, &found));
    Ok(found)
}

/// Surveys the hosts on demand, and while a replica's upstream is unknown. An upstream that is not
/// listed is never found, so surveys that nobody asks for grow rarer.
async fn survey(state: Arc<State>, mut surveys: RoundRunner) {
    let (mut surveyor, mut pause) = (Surveyor::default(), SHORT_PAUSE);
    loop {
        let is_asked = timeout(pause, surveys.demand()).await.is_ok();
        if !is_asked && !state.view().wants_survey() {
            pause = SHORT_PAUSE;
            continue;
        }
        surveys.start();
        let sessions: Vec<_> =
            state.view().hosts.iter().filter_map(Host::session).cloned().collect();
        let survey = surveyor.survey(&sessions).await;
        drop(sessions);
        state.update(|view| view.add_survey(&survey));
        surveys.finish();
        sleep(SHORT_PAUSE).await;
        pause = (2 * pause).min(LONG_PAUSE);
    }
}

async fn flush_on_demand(state: Arc<State>) {
    loop {
        state.flush_wanted.notified().await;
        let view = state.view();
        let primaries = view.hosts.iter().filter(|host| host.standby().is_none());
        for session in primaries.filter_map(Host::session) {
            write_marker(session).await;
        }
        drop(view);
        sleep(MARKER_INTERVAL).await;
    }
}
