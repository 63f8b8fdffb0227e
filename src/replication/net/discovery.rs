//! Chooses among the hosts of a URL: which cluster they are, and which of them is its primary.

use std::cmp::Reverse;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::client::Client;
use super::hosts::Hosts;
use crate::replication::error::{Error, ErrorKind, Result};
use crate::replication::proto::configuration::NodeId;
use crate::replication::proto::hard_state::{Cluster, HardState};
use crate::replication::proto::identity::{Activity, Identity};
use crate::replication::proto::wire::command::Internal;

/// How long a silent host is waited for, if its answer could change the choice.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the other hosts have to show a newer term, once one primary has answered.
const NEWER_TERM_TIMEOUT: Duration = Duration::from_millis(100);
/// The pause before a host is asked again during a search, at first and at the longest.
pub(crate) const SEARCH_PAUSES: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(1)];
/// The same, for a node that only watches for a later term.
pub(crate) const WATCH_PAUSES: [Duration; 2] = [Duration::from_secs(1); 2];

/// The advice for a host that has another log. An emptied primary that reaches no host makes one.
const OTHER_LOG: &str = "check the addresses, or if a node was emptied and has made a new log, empty \
                         it again and start it as a standby";

/// Which primaries a standby may follow. By default any will do, if the hosts agree on a cluster.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wanted {
    cluster: Option<Cluster>,
    /// The oldest term that will do.
    promised: u64,
    /// Whether that term has only been promised, so that no newer one is to be expected yet.
    is_expected: bool,
    /// The primary that the standby last followed. After a forced take-over two may have one term.
    known: Option<NodeId>,
}

impl Wanted {
    /// Returns what a standby with `state` wants, whose log has reached `term`.
    pub(crate) fn by(state: &HardState, term: u64) -> Wanted {
        let known = state.configuration.as_ref().map(|configuration| configuration.old.primary);
        let (cluster, promised) = (Some(state.cluster), state.promised);
        Wanted { cluster, promised, is_expected: promised > term, known }
    }

    pub(crate) fn check(&self, node: &Identity) -> Result<()> {
        let not_now = |why: &dyn std::fmt::Display| Err(ErrorKind::Unavailable.error(why));
        let (cluster, term) = (node.state.cluster, node.history.term());
        match (self.cluster.unwrap_or(cluster), node.activity) {
            (ours, _) if ours.log != cluster.log => Err(ErrorKind::Diverged.error(format_args!(
                "it has log {}, and ours is {}; {OTHER_LOG}",
                cluster.log, ours.log
            ))),
            (ours, _) if ours != cluster => not_now(
                &"a promotion has made it another cluster; to join that, give this standby the \
                  address of its primary alone",
            ),
            (_, Activity::Following) => not_now(&"it is a standby"),
            (_, Activity::Deposed) => not_now(&"it has given way"),
            (_, Activity::Leading) if term < self.promised => not_now(&format_args!(
                "it leads term {term}, and we follow none before {}",
                self.promised
            )),
            // A primary that is starting may have asked for that promise, or needs to hear of it.
            (_, Activity::Leading | Activity::Starting) => Ok(()),
        }
    }
}

impl Hosts {
    /// Asks each host once. Returns the newest primary, or else any node that has answered.
    pub(super) async fn connect_to_any(&mut self) -> Result<Client> {
        if self.len() == 1 {
            return self.client(0).await;
        }
        self.ask(0..self.len(), &Internal::IdentifyNode);
        let chosen = loop {
            let found = self.find_primary(&Wanted::default()).await;
            self.cluster()?;
            match (found, self.nodes().next()) {
                (Ok(index), _) | (_, Some((index, _))) => break index,
                (Err(error), None) if !self.has_silent_host() => return Err(error),
                (Err(_), None) => {}
            }
        };
        self.client(chosen).await
    }

    /// Asks each host once, and returns the cluster of those that have a log, if any has.
    pub(crate) async fn find_cluster(&mut self) -> Result<Option<Cluster>> {
        self.ask(0..self.len(), &Internal::IdentifyNode);
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        while let Ok(Some(_)) = timeout_at(deadline, self.next()).await {}
        self.cluster()
    }

    /// Takes answers for up to a second, and returns the newest primary that is wanted. If there is
    /// none, the error says why, and is transient if any host's was.
    pub(crate) async fn find_primary(&mut self, wanted: &Wanted) -> Result<usize> {
        let mut deadline = Instant::now() + ANSWER_TIMEOUT;
        while let Ok(Some(_)) = timeout_at(deadline, self.next()).await {
            if self.best(wanted).is_none() {
                continue;
            }
            if !self.has_silent_host() || wanted.is_expected {
                break;
            }
            // A node with no log must not take a stray host's cluster for its own.
            if wanted.cluster.is_some() || 2 * self.nodes().count() > self.len() {
                deadline = deadline.min(Instant::now() + NEWER_TERM_TIMEOUT);
            }
        }
        if wanted.cluster.is_none() {
            self.cluster()?;
        }
        self.best(wanted).ok_or_else(|| self.explain(wanted))
    }

    /// Returns the cluster of the hosts that have answered. It fails if they disagree.
    fn cluster(&self) -> Result<Option<Cluster>> {
        let Some((first, one)) = self.nodes().next() else { return Ok(None) };
        match self.nodes().find(|(_, other)| other.state.cluster != one.state.cluster) {
            None => Ok(Some(one.state.cluster)),
            Some((second, other)) => Err(ErrorKind::Diverged.error(format_args!(
                "the hosts are not one cluster: {} has {}, and {} has {}; {OTHER_LOG}",
                self.address(first),
                one.state.cluster,
                self.address(second),
                other.state.cluster
            ))),
        }
    }

    fn best(&self, wanted: &Wanted) -> Option<usize> {
        let rank = |&(index, node): &(usize, &Identity)| {
            let (leads, is_known) =
                (node.activity == Activity::Leading, wanted.known == Some(node.state.id));
            (node.history.term(), leads, is_known, Reverse(index))
        };
        self.nodes().filter(|(_, node)| wanted.check(node).is_ok()).max_by_key(rank).map(|it| it.0)
    }

    fn explain(&self, wanted: &Wanted) -> Error {
        let error =
            |index| self.answer(index)?.map_err(Error::clone).and_then(|it| wanted.check(it)).err();
        let errors = Vec::from_iter((0..self.len()).map(error));
        let lasting =
            |error: &Option<Error>| error.as_ref().filter(|it| !it.is_transient()).map(Error::kind);
        let kinds: Option<Vec<_>> = errors.iter().map(lasting).collect();
        let kind = kinds.and_then(|kinds| kinds.first().copied()).unwrap_or(ErrorKind::Unavailable);
        let describe = |(index, error): (usize, &Option<Error>)| match error {
            Some(error) => format!("{} ({error})", self.address(index)),
            None => format!("{} (no answer yet)", self.address(index)),
        };
        let hosts = Vec::from_iter(errors.iter().enumerate().map(describe));
        let error = kind.error(format_args!("no host is the primary: {}", hosts.join(", ")));
        errors.iter().flatten().find_map(Error::setting).into_iter().fold(error, Error::about)
    }
}
