//! What a reader's tasks share with its waits.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use super::view::View;
use crate::postgres::Error;
use crate::postgres::rounds::Rounds;
use crate::sync::{ArcSwap, Mutex, lock};

pub(super) struct State {
    view: ArcSwap<View>,
    /// The tasks hold this while they replace the view. No wait takes it.
    updating: Mutex<()>,
    /// The looks at each host.
    looks: Vec<Rounds>,
    pub(super) surveys: Rounds,
    /// Asks for the primary to be made to flush its WAL.
    pub(super) flush_wanted: Notify,
}

impl State {
    pub(super) fn new(looks: Vec<Rounds>, surveys: Rounds) -> State {
        let view = ArcSwap::new(Arc::new(View::new(looks.len())));
        State { view, updating: Mutex::default(), looks, surveys, flush_wanted: Notify::new() }
    }

    pub(super) fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut View) -> T) -> T {
        let _updating = lock(&self.updating);
        let mut view = View::clone(&self.view());
        let result = change(&mut view);
        self.view.store(Arc::new(view));
        result
    }

    /// Waits for a new look at every host.
    pub(super) async fn ask_all(&self) -> Result<(), Error> {
        until_left(&mut self.ask(|_| true), 0).await
    }

    /// Waits for a new look at one host that may be a standby, and up to `grace` for the others
    /// that answered last time.
    pub(super) async fn ask_standbys(&self, grace: Duration) -> Result<(), Error> {
        let view = self.view();
        let is_standby = |host: usize| view.hosts[host].standby().is_some();
        let has_standby = (0..self.looks.len()).any(is_standby);
        let mut looks = self.ask(|host| !has_standby || is_standby(host));
        drop(view);
        let others = looks.len().saturating_sub(1);
        until_left(&mut looks, others).await?;
        timeout(grace, until_left(&mut looks, 0)).await.unwrap_or(Ok(()))
    }

    fn ask(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<Look<'_>> {
        let wanted = self.looks.iter().enumerate().filter(|&(host, _)| is_wanted(host));
        wanted.map(|(_, looks)| Box::pin(looks.next()) as Look<'_>).collect()
    }
}

type Look<'a> = std::pin::Pin<Box<dyn Future<Output = Result<(), Error>> + Send + 'a>>;

/// Drives `looks`, and removes those that finish, until at most `count` are left.
async fn until_left(looks: &mut Vec<Look<'_>>, count: usize) -> Result<(), Error> {
    let mut result = Ok(());
    poll_fn(|cx| {
        looks.retain_mut(|look| match look.as_mut().poll(cx) {
            Poll::Pending => true,
            Poll::Ready(finished) => {
                result = result.clone().and(finished);
                false
            }
        });
        if looks.len() <= count { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    result
}
