//! Finds out which server each standby streams from.
//!
//! PostgreSQL shows no identifier at both ends of a replication connection, and a proxy or a virtual
//! address can hide who is at the other end. So a survey has two steps:
//!
//! 1. Every server is asked for its walsenders, then for its walreceiver, then for its walsenders
//!    again. A walsender *fits* a walreceiver if they agree on the name and the position.
//! 2. The primary writes a [`Challenge`]. A standby that shows it, and still has the walreceiver
//!    that it had before, got the primary's WAL through that walreceiver.
//!
//! The challenge proves whose WAL a standby gets. The fit only tells by which way it comes.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::challenge::Challenge;
use super::receiver::{Receiver, Recovery};
use super::server::{Primary, Server, ServerId};
use super::session::Session;
use super::standby::ConnectionId;
use super::{StandbyStatus, senders};
use crate::postgres::Error;
use crate::postgres::token::Run;

/// How long a survey waits for a new challenge to be replayed. Later surveys look for it again.
const REPLAY_TIME: Duration = Duration::from_millis(100);
const REPLAY_PAUSE: Duration = Duration::from_millis(2);

/// A replication connection, seen from both ends, that is proven to carry the WAL of `origin`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stream {
    pub(crate) origin: Run,
    pub(crate) upstream: ServerId,
    /// The walsenders that fit. There can be several if standbys share a name.
    pub(crate) senders: Vec<ConnectionId>,
    pub(crate) standby: ServerId,
    pub(crate) receiver: ConnectionId,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Survey {
    /// What each host said of itself.
    pub(crate) looks: Vec<Recovery>,
    pub(crate) streams: Vec<Stream>,
    /// The names of the standbys that stream from another standby.
    pub(crate) cascading: Vec<String>,
    /// Whether a standby has yet to replay its challenge.
    pub(crate) has_open_challenge: bool,
}

/// Makes surveys, and remembers their challenges, so that a walreceiver costs only one.
#[derive(Default)]
pub(crate) struct Surveyor {
    /// The challenges that have yet to be met.
    open: Vec<(Link, Challenge)>,
    proven: Vec<Link>,
}

/// A walreceiver, and a primary whose WAL it may be getting.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Link {
    origin: Run,
    standby: ServerId,
    receiver: ConnectionId,
}

/// A server and its walsenders.
struct Upstream {
    address: String,
    server: Server,
    senders: Vec<StandbyStatus>,
}

/// The answers of the first step.
struct Answers {
    before: Vec<Upstream>,
    looks: Vec<Recovery>,
    after: Vec<Upstream>,
}

impl Surveyor {
    /// Surveys the servers. One that fails to answer is left out.
    pub(crate) async fn survey(&mut self, sessions: &[Arc<Session>]) -> Survey {
        let before = ask_each(sessions, Upstream::read).await;
        let answered = |s: &&Arc<Session>| before.iter().any(|up| up.server.host == s.host);
        let sessions: Vec<_> = sessions.iter().filter(answered).cloned().collect();
        let looks = ask_each(&sessions, |s| async move { Recovery::read(&s).await }).await;
        let answers = Answers { before, looks, after: ask_each(&sessions, Upstream::read).await };

        let is_running = |link: &Link| answers.looks.iter().any(|look| link.is_at(look));
        self.open.retain(|(link, _)| is_running(link));
        self.proven.retain(is_running);
        let mut streams = Vec::new();
        for Recovery { server, .. } in &answers.looks {
            let (Some(primary), Some(session)) = (server.primary, session_of(&sessions, server))
            else {
                continue;
            };
            let followers = self.challenge(&answers, primary, session, &sessions).await;
            let is_follower = |id| id == server.id || followers.contains(&id);
            let looks = answers.looks.iter().filter(|look| followers.contains(&look.server.id));
            streams
                .extend(looks.filter_map(|look| answers.pair(primary.origin, look, is_follower)));
        }
        streams.sort_by_key(|stream| stream.standby.started);
        let cascading = answers.cascading();
        Survey {
            looks: answers.looks,
            streams,
            cascading,
            has_open_challenge: !self.open.is_empty(),
        }
    }

    /// Returns the standbys whose walreceivers are proven to get the WAL of `primary`.
    async fn challenge(
        &mut self,
        answers: &Answers,
        primary: Primary,
        session: &Session,
        sessions: &[Arc<Session>],
    ) -> Vec<ServerId> {
        let links: Vec<_> = answers.links(primary.origin).collect();
        let is_new = |link: &Link| {
            !self.proven.contains(link) && !self.open.iter().any(|(known, _)| known == link)
        };
        let new: Vec<_> = links.iter().map(|&(link, _)| link).filter(is_new).collect();
        let mut deadline = Instant::now();
        if !new.is_empty()
            && let Some(challenge) = Challenge::write(session, primary.id()).await
        {
            self.open.extend(new.into_iter().map(|link| (link, challenge.clone())));
            deadline = Instant::now() + REPLAY_TIME;
        }

        let mut checks = JoinSet::new();
        for (link, server) in links {
            if let Some((_, challenge)) = self.open.iter().find(|(known, _)| *known == link)
                && let Some(session) = session_of(sessions, server)
            {
                checks.spawn(link.prove(challenge.clone(), Arc::clone(session), deadline));
            }
        }
        self.proven.extend(finish(checks).await);
        self.open.retain(|(link, _)| !self.proven.contains(link));
        let proven = self.proven.iter().filter(|link| link.origin == primary.origin);
        proven.map(|link| link.standby).collect()
    }
}

impl Link {
    fn is_at(&self, look: &Recovery) -> bool {
        look.server.id == self.standby
            && look.receiver.as_ref().is_some_and(|receiver| receiver.id == self.receiver)
    }

    /// Returns this link if its standby has replayed `challenge`, and still has the same walreceiver.
    async fn prove(
        self,
        challenge: Challenge,
        session: Arc<Session>,
        deadline: Instant,
    ) -> Option<Link> {
        while !challenge.is_met_by(&session, self.standby).await {
            if Instant::now() >= deadline {
                return None;
            }
            sleep(REPLAY_PAUSE).await;
        }
        self.is_at(&Recovery::read(&session).await.ok()?).then_some(self)
    }
}

impl Answers {
    /// Returns the walreceivers that may be getting the WAL of `origin`, each with its server.
    fn links(&self, origin: Run) -> impl Iterator<Item = (Link, &Server)> {
        self.looks.iter().filter_map(move |look| {
            let receiver = look.receiver.as_ref()?.id;
            self.upstreams(origin, look).next()?;
            Some((Link { origin, standby: look.server.id, receiver }, &look.server))
        })
    }

    /// Returns the servers from which a standby may get the WAL of `origin`, each with the
    /// walsenders that fit.
    fn upstreams<'a>(
        &'a self,
        origin: Run,
        look: &'a Recovery,
    ) -> impl Iterator<Item = (&'a Upstream, Vec<ConnectionId>)> {
        self.after.iter().filter_map(move |upstream| {
            let Upstream { server, .. } = upstream;
            let receiver = look.receiver.as_ref()?;
            let earlier = self.before.iter().find(|earlier| earlier.server.id == server.id)?;
            let senders = upstream.fitting(earlier, receiver);
            let is_possible = [server.id.system, look.server.id.system]
                == [origin.timeline.system; 2]
                && server.id != look.server.id
                && receiver.timeline == origin.timeline.id
                && server.primary.is_none_or(|primary| primary.origin == origin);
            (is_possible && !senders.is_empty()).then_some((upstream, senders))
        })
    }

    /// Finds a standby's upstream among the servers that have the WAL of `origin`. If several fit,
    /// only the address that the standby has dialled decides.
    fn pair(
        &self,
        origin: Run,
        look: &Recovery,
        has_wal: impl Fn(ServerId) -> bool,
    ) -> Option<Stream> {
        let receiver = look.receiver.as_ref()?;
        let mut fits: Vec<_> = self.upstreams(origin, look).collect();
        if let Some(dialled) = self.after.iter().find(|up| up.address == receiver.sender)
            && fits.iter().any(|(up, _)| up.server.id == dialled.server.id)
        {
            fits.retain(|(up, _)| up.server.id == dialled.server.id);
        }
        let (Upstream { server, .. }, senders) = fits.pop()?;
        let is_certain = has_wal(server.id) && fits.iter().all(|(up, _)| up.server.id == server.id);
        let (standby, receiver) = (look.server.id, receiver.id);
        is_certain.then_some(Stream { origin, upstream: server.id, senders, standby, receiver })
    }

    fn cascading(&self) -> Vec<String> {
        let relays = self.after.iter().filter(|upstream| upstream.server.primary.is_none());
        let relayed = relays.flat_map(|relay| &relay.senders).filter(|sender| sender.applies());
        let mut names: Vec<_> = relayed.map(|sender| sender.name.clone()).collect();
        names.sort();
        names
    }
}

impl Upstream {
    async fn read(session: Arc<Session>) -> Result<Upstream, Error> {
        let (server, rows) = Server::ask(&session, senders::QUERY).await?;
        Ok(Upstream {
            address: session.address.clone(),
            server,
            senders: senders::from_rows(&rows)?,
        })
    }

    /// Returns the walsenders that may be the other end of `receiver`, which was read between
    /// `earlier` and `self`. A report is believed only if both rows are sound.
    fn fitting(&self, earlier: &Upstream, receiver: &Receiver) -> Vec<ConnectionId> {
        let fits = |last: &&StandbyStatus| {
            earlier.senders.iter().find(|first| first.id == last.id).is_some_and(|first| {
                receiver.goes_by(&last.name)
                    && [first, last].iter().all(|s| s.excluded.is_none() && s.applies())
                    && (first.ack.flush..=last.sent).contains(&receiver.flushed)
            })
        };
        self.senders.iter().filter(fits).map(|sender| sender.id).collect()
    }
}

fn session_of<'a>(sessions: &'a [Arc<Session>], server: &Server) -> Option<&'a Arc<Session>> {
    sessions.iter().find(|session| session.host == server.host)
}

async fn ask_each<T, F>(sessions: &[Arc<Session>], ask: impl Fn(Arc<Session>) -> F) -> Vec<T>
where
    T: Send + 'static,
    F: Future<Output = Result<T, Error>> + Send + 'static,
{
    let asking = sessions.iter().cloned().map(ask);
    finish(asking.map(|answer| async move { answer.await.ok() }).collect()).await
}

/// Returns what the tasks have found.
async fn finish<T: 'static>(mut tasks: JoinSet<Option<T>>) -> Vec<T> {
    let mut found = Vec::new();
    while let Some(outcome) = tasks.join_next().await {
        found.extend(outcome.ok().flatten());
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Lsn;
    use crate::postgres::fixtures::{primary, primary_server, replica, standby};

    fn upstream(server: Server, address: &str) -> Upstream {
        let sender = StandbyStatus { sent: Lsn::new(120), ..standby("a", 1, 100) };
        Upstream { address: address.into(), server, senders: vec![sender] }
    }

    /// Returns the start time of the upstream that is found for a standby at position 110.
    fn upstream_of(make: impl Fn() -> Vec<Upstream>, change: fn(&mut Receiver)) -> Option<u64> {
        let mut look = replica(1, Some(9), 110, 110);
        look.receiver.iter_mut().for_each(change);
        let answers = Answers { before: make(), looks: vec![], after: make() };
        let stream = answers.pair(primary(0).origin, &look, |id| id.started != 3);
        stream.map(|stream| stream.upstream.started)
    }

    #[test]
    fn the_two_ends_of_a_connection_must_agree() {
        type Change = fn(&mut Receiver);
        let cases: [(&str, Change, bool); 6] = [
            ("all agrees", |_| {}, true),
            ("another name", |r| r.conninfo = "application_name=ab".into(), false),
            ("the default name", |r| r.conninfo = "fallback_application_name=a".into(), true),
            ("less than was reported", |r| r.flushed = Lsn::new(99), false),
            ("more than was sent", |r| r.flushed = Lsn::new(121), false),
            ("another timeline", |r| r.timeline = 3, false),
        ];
        for (what, change, belong_together) in cases {
            let found = upstream_of(|| vec![upstream(primary_server(primary(120)), "p")], change);
            assert_eq!(found.is_some(), belong_together, "{what}");
        }
    }

    #[test]
    fn of_several_upstreams_that_fit_only_the_one_that_was_dialled_is_taken() {
        let relay = |host| upstream(replica(host, None, 0, 0).server, &format!("relay {host}"));
        let all = || vec![upstream(primary_server(primary(120)), "p"), relay(2), relay(3)];
        assert_eq!(upstream_of(all, |r| r.sender = "proxy".into()), None);
        assert_eq!(upstream_of(all, |r| r.sender = "p".into()), Some(0));
        assert_eq!(upstream_of(all, |r| r.sender = "relay 2".into()), Some(2));
        // This one has not met the challenge.
        assert_eq!(upstream_of(all, |r| r.sender = "relay 3".into()), None);
    }
}
