//! Finds the primary with the newest term among the hosts of a URL.

use std::cmp::Reverse;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Client;
use super::hosts::{Dialer, Questions};
use crate::replication::error::{Error, ErrorKind, Result};
use crate::replication::status::Status;
use crate::wal::{LogId, Role};

const QUESTION: &str = "SHOW status";
/// How long the other hosts have to show a newer term, once one primary has answered.
const GRACE: Duration = Duration::from_millis(100);
/// The pause before a host is asked again, at first and at the longest.
const BACK_OFF: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(1)];

/// Which primaries a standby may follow.
#[derive(Clone, Default)]
pub(crate) struct Wanted {
    pub(crate) log: Option<LogId>,
    /// The oldest term that will do.
    pub(crate) promised: u64,
    /// Whether that term has only been promised, so that no newer one is to be expected yet.
    pub(crate) is_expected: bool,
    /// The primary that the standby last followed. After a forced take-over two may have one term.
    pub(crate) known: Option<String>,
}

impl Wanted {
    fn check(&self, status: &Status) -> Result<()> {
        let Status { term, promised, log_id, .. } = *status;
        let passing = |why: &dyn std::fmt::Display| Err(ErrorKind::Unavailable.error(why));
        if let Some(ours) = self.log.filter(|&ours| ours != log_id) {
            let other = format!("it has log {log_id}, and ours is {ours}; check the address");
            Err(ErrorKind::Diverged.error(other))
        } else if status.role != Role::Primary {
            passing(&"it is a standby")
        } else if !status.is_leading() {
            passing(&format_args!("it has promised to follow term {promised}"))
        } else if (1..self.promised).contains(&term) {
            passing(&format_args!(
                "it leads term {term}, and we follow none before {}",
                self.promised
            ))
        } else {
            Ok(())
        }
    }
}

/// Asks each host again and again, until one is a primary that is wanted.
pub(crate) struct Search {
    dialer: Dialer,
    wanted: Wanted,
    questions: Questions<Status>,
    hosts: Vec<Host>,
    best: Option<Best>,
    /// Any node that has answered, if that will do in the end. Each host is then asked only once.
    fallback: Option<Option<Client>>,
}

/// The best primary so far.
struct Best {
    /// Its term, whether it is the one that is known, and its place in the URL.
    rank: (u64, bool, Reverse<usize>),
    client: Client,
    chosen_at: Instant,
}

#[derive(Clone)]
struct Host {
    pause: Duration,
    /// Whether its last answer was that of a wanted primary. This is `None` before the first.
    outcome: Option<Result<()>>,
}

impl Search {
    pub(crate) fn new(dialer: &Dialer, wanted: Wanted) -> Search {
        Search {
            dialer: dialer.clone(),
            wanted,
            questions: Questions::to_all(dialer, QUESTION),
            hosts: vec![Host { pause: BACK_OFF[0], outcome: None }; dialer.hosts()],
            best: None,
            fallback: None,
        }
    }

    /// Asks each host once. Returns the newest primary, or else any node that has answered.
    pub(super) async fn once(dialer: &Dialer) -> Result<Client> {
        let mut search = Search { fallback: Some(None), ..Search::new(dialer, Wanted::default()) };
        loop {
            match search.primary().await {
                Err(_) if !search.have_all_answered() && matches!(search.fallback, Some(None)) => {}
                Err(error) => return search.fallback.flatten().ok_or(error),
                found => return found,
            }
        }
    }

    /// Returns the newest primary. If there is none within a second, the error says why, and the
    /// search can be carried on. That error is transient if any host's was.
    pub(crate) async fn primary(&mut self) -> Result<Client> {
        let report_at = Instant::now() + BACK_OFF[1];
        loop {
            let deadline = self.best.as_ref().map_or(report_at, |best| best.chosen_at);
            let Ok(Some((host, reply))) = timeout_at(deadline, self.questions.next()).await else {
                break;
            };
            self.note(host, reply);
            let Wanted { promised, is_expected, .. } = self.wanted;
            if let Some(Best { rank: (term, ..), .. }) = self.best
                && (self.have_all_answered() || (is_expected && term >= promised))
            {
                break;
            }
        }
        self.best.take().map(|best| best.client).ok_or_else(|| self.explain())
    }

    fn note(&mut self, index: usize, reply: Result<(Client, Status)>) {
        let (client, outcome) = match reply {
            Ok((client, status)) => match self.wanted.check(&status) {
                Ok(()) => {
                    let is_known = status.name.is_some() && status.name == self.wanted.known;
                    self.consider((status.term, is_known, Reverse(index)), client);
                    (None, Ok(()))
                }
                unwanted => (Some(client), unwanted),
            },
            Err(error) => (None, Err(error)),
        };
        let host = &mut self.hosts[index];
        match &mut self.fallback {
            Some(fallback) => *fallback = fallback.take().or(client),
            None if outcome.is_err() => self.questions.ask(index, client, QUESTION, host.pause),
            None => {}
        }
        *host = Host { pause: BACK_OFF[1].min(2 * host.pause), outcome: Some(outcome) };
    }

    fn consider(&mut self, rank: (u64, bool, Reverse<usize>), client: Client) {
        let chosen_at = self.best.as_ref().map_or(Instant::now() + GRACE, |best| best.chosen_at);
        if self.best.as_ref().is_none_or(|best| best.rank < rank) {
            self.best = Some(Best { rank, client, chosen_at });
        }
    }

    fn have_all_answered(&self) -> bool {
        self.hosts.iter().all(|host| host.outcome.is_some())
    }

    fn explain(&self) -> Error {
        let errors = self.hosts.iter().map(|host| host.outcome.clone().and_then(Result::err));
        let errors: Vec<_> = errors.collect();
        let lasting =
            |error: &Option<Error>| error.as_ref().filter(|it| !it.is_transient()).map(Error::kind);
        let kinds: Option<Vec<_>> = errors.iter().map(lasting).collect();
        let kind = kinds.and_then(|kinds| kinds.first().copied()).unwrap_or(ErrorKind::Unavailable);
        let describe = |(host, error): (usize, &Option<Error>)| match error {
            Some(error) => format!("{} ({error})", self.dialer.address(host)),
            None => format!("{} (no answer yet)", self.dialer.address(host)),
        };
        let hosts: Vec<_> = errors.iter().enumerate().map(describe).collect();
        kind.error(format_args!("no host is the primary: {}", hosts.join(", ")))
    }
}

/// Asks each host once a second, until one leads `log` in a term after `term`. Returns that term.
pub(crate) async fn later_term(dialer: &Dialer, log: LogId, term: u64) -> u64 {
    let mut questions = Questions::<Status>::new(dialer);
    (0..dialer.hosts()).for_each(|host| questions.ask(host, None, QUESTION, BACK_OFF[1]));
    while let Some((host, reply)) = questions.next().await {
        match reply {
            Ok((_, it)) if it.log_id == log && it.role == Role::Primary && it.term > term => {
                return it.term;
            }
            reply => questions.ask(host, reply.ok().map(|it| it.0), QUESTION, BACK_OFF[1]),
        }
    }
    std::future::pending().await
}
