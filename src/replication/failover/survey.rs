//! Asks the hosts of a take-over where they stand.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::TakeOver;
use super::plan::Own;
use crate::replication::Standby;
use crate::replication::error::{Error, ErrorKind};
use crate::replication::net::client::{Client, Dialer, Questions};
use crate::replication::proto::lineage::Identity;
use crate::wal::LogId;

pub(super) const QUESTION: &str = "IDENTIFY_NODE";
/// How long a survey waits for enough nodes: at most, if it may be forced, and if all have answered.
const PATIENCE: [Duration; 3] =
    [Duration::from_secs(10), Duration::from_secs(2), Duration::from_secs(1)];
/// How long slow hosts have once the others are enough.
const MOMENT: Duration = Duration::from_millis(500);
/// The pause before a host is asked again.
const PAUSE: Duration = Duration::from_millis(100);

/// The latest word from each host.
pub(super) struct Survey {
    pub(super) dialer: Dialer,
    log: LogId,
    pub(super) hosts: Vec<Host>,
}

#[derive(Default)]
pub(super) struct Host {
    /// This is `None` while a question is under way, or after one has failed.
    pub(super) client: Option<Client>,
    /// This is `None` if the host has been silent.
    pub(super) said: Option<Result<Identity, Error>>,
    /// Whether the answer is from the candidate itself, or from a node that has an earlier address.
    is_repeat: bool,
}

impl Host {
    pub(super) fn identity(&self) -> Option<&Identity> {
        self.said.as_ref()?.as_ref().ok().filter(|_| !self.is_repeat)
    }
}

impl Survey {
    /// Asks until the answers allow the take-over, or there is no point in waiting longer.
    ///
    /// A candidate that is `running` may change meanwhile, so `own` is read again from it.
    pub(super) async fn take(
        dialer: Dialer,
        request: &TakeOver,
        own: &Own,
        running: Option<&Standby>,
    ) -> Survey {
        let mut questions = Questions::to_all(&dialer, QUESTION);
        let hosts = (0..dialer.hosts()).map(|_| Host::default()).collect();
        let mut survey = Survey { dialer, log: own.identity.lineage.id, hosts };
        let (began, mut enough_since) = (Instant::now(), None);
        loop {
            let latest = match running {
                Some(standby) => standby.own().await.ok(),
                None => None,
            };
            let own = latest.as_ref().unwrap_or(own);
            let is_enough =
                survey.proposal(request, own).is_ok_and(|it| survey.is_enough(&it, own));
            enough_since = is_enough.then(|| enough_since.unwrap_or_else(Instant::now));
            let is_final = |host: &Host| {
                host.said.as_ref().is_some_and(|it| !it.as_ref().is_err_and(Error::is_transient))
            };
            let skips_slow_hosts =
                request.is_preliminary && survey.leader(own.identity.instance).is_some();
            let deadline = match enough_since {
                Some(_) if skips_slow_hosts || !survey.has_silent_host() => return survey,
                Some(since) => since + MOMENT,
                None if survey.hosts.iter().all(is_final) => began + PATIENCE[2],
                None => began + PATIENCE[usize::from(request.force)],
            };
            let Ok(Some((host, reply))) = timeout_at(deadline, questions.next()).await else {
                return survey;
            };
            survey.note(host, reply);
            // A node that is down may come up, and one that does not count yet may be confirmed. The
            // connection that has answered is kept for the promise.
            questions.ask(host, None, QUESTION, PAUSE);
        }
    }

    pub(super) fn has_silent_host(&self) -> bool {
        self.hosts.iter().any(|host| host.said.is_none())
    }

    /// Sends `command` to each of `hosts`, and notes the replies. A host that does not reply within
    /// `limit`, or within `grace` of the replies being `enough`, is noted as silent.
    pub(super) async fn ask(
        &mut self,
        hosts: &[usize],
        command: &str,
        [limit, grace]: [Duration; 2],
        enough: impl Fn(&Survey) -> bool,
    ) {
        let (mut questions, mut deadline) = (Questions::new(&self.dialer), Instant::now() + limit);
        for &host in hosts {
            questions.ask(
                host,
                std::mem::take(&mut self.hosts[host]).client,
                command,
                Duration::ZERO,
            );
        }
        loop {
            if enough(self) {
                deadline = deadline.min(Instant::now() + grace);
            }
            match timeout_at(deadline, questions.next()).await {
                Ok(Some((host, reply))) => self.note(host, reply),
                _ => return,
            }
        }
    }

    /// Forgets the answers of all but `hosts`, which leaves out a second address of the same node.
    pub(super) fn keep_only(&mut self, hosts: &[usize]) {
        for (index, host) in self.hosts.iter_mut().enumerate() {
            host.is_repeat = host.identity().is_some() && !hosts.contains(&index);
        }
    }

    fn note(&mut self, host: usize, reply: Result<(Client, Identity), Error>) {
        let failed = |error| Host { client: None, said: Some(Err(error)), is_repeat: false };
        self.hosts[host] = match reply {
            Ok((_, Identity { lineage, .. })) if lineage.id != self.log => failed(
                ErrorKind::Diverged.error(format_args!("it has another log, {}", lineage.id)),
            ),
            Ok((client, identity)) => {
                Host { client: Some(client), said: Some(Ok(identity)), is_repeat: false }
            }
            Err(error) if error.kind() == ErrorKind::Invalid => failed(
                ErrorKind::Invalid.error("it may be too old for a take-over").caused_by(error),
            ),
            Err(error) => failed(error),
        };
    }

    /// Returns each node that has answered, once, apart from the one whose instance is `own`.
    pub(super) fn others(&self, own: u64) -> Vec<(usize, &Identity)> {
        let mut others: Vec<(usize, &Identity)> = Vec::new();
        for (host, it) in
            self.hosts.iter().enumerate().filter_map(|(i, host)| Some((i, host.identity()?)))
        {
            if it.instance != own && others.iter().all(|other| other.1.instance != it.instance) {
                others.push((host, it));
            }
        }
        others
    }

    /// Returns the node that leads the newest term, if any leads.
    pub(super) fn leader(&self, own: u64) -> Option<(usize, &Identity)> {
        let leaders = self.others(own).into_iter().filter(|(_, it)| it.leads);
        leaders.max_by_key(|(_, it)| it.lineage.term())
    }

    /// Says what became of each host that has not answered.
    pub(super) fn explain_missing(&self) -> Vec<String> {
        let explain = |(index, host): (usize, &Host)| match &host.said {
            Some(Ok(_)) => None,
            Some(Err(error)) => Some(format!("{} ({error})", self.dialer.address(index))),
            None => Some(format!("{} (it is silent)", self.dialer.address(index))),
        };
        self.hosts.iter().enumerate().filter_map(explain).collect()
    }
}
