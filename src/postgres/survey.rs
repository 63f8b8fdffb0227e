//! Finds out which server each standby streams from.
//!
//! PostgreSQL shows no identifier at both ends of a replication connection, and a proxy or a virtual
//! address can hide who is at the other end. So every server is asked for its walsenders, then for
//! its walreceiver, then for its walsenders again. Two ends belong together if they agree on the
//! cluster, the timeline, the name and the position, and on either the address or the age.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Error;
use super::receiver::{Receiver, Recovery};
use super::senders::{self, HANG_UP_TIME, Sender};
use super::server::{Server, ServerId};
use super::session::Session;
use super::standby::ConnectionId;

/// The seconds by which the ages of a connection's two ends may differ.
const AGE_SLACK: f64 = 0.5;
/// The share of that age by which two hosts' clocks may have drifted apart.
const CLOCK_DRIFT: f64 = 0.001;

/// A replication connection, seen from both ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stream {
    pub(super) upstream: ServerId,
    /// The walsenders that fit. There can be several if standbys share a name.
    pub(super) senders: Vec<ConnectionId>,
    pub(super) standby: ServerId,
    pub(super) receiver: ConnectionId,
    pub(super) timeline: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Survey {
    pub(super) streams: Vec<Stream>,
    /// The names of the standbys that stream from another standby.
    pub(super) cascading: Vec<String>,
}

/// A server and its walsenders.
#[derive(Clone)]
struct Upstream {
    address: String,
    server: Server,
    senders: Vec<Sender>,
}

impl Survey {
    /// Surveys the servers. One that fails to answer is left out.
    pub(super) async fn of(sessions: &[Arc<Session>]) -> Survey {
        let before = ask_each(sessions, Upstream::read).await;
        let answered = |s: &&Arc<Session>| before.iter().any(|up| up.server.id.host == s.host);
        let sessions: Vec<_> = sessions.iter().filter(answered).cloned().collect();
        let standbys = ask_each(&sessions, |s| async move { Recovery::read(&s).await }).await;
        let mut after = ask_each(&sessions, Upstream::read).await;

        // A standby that has replayed nothing meanwhile may be about to hang up.
        let is_in_doubt = |upstream: &Upstream| {
            upstream.senders.iter().filter(|last| last.only_holds()).any(|last| {
                let first = upstream.find_in(&before, last);
                first.is_some_and(|first| first.standby.ack.apply == last.standby.ack.apply)
            })
        };
        if after.iter().any(is_in_doubt) {
            sleep(HANG_UP_TIME).await;
            let later = ask_each(&sessions, Upstream::read).await;
            for upstream in &mut after {
                let stayed =
                    upstream.senders.iter().filter(|s| upstream.find_in(&later, s).is_some());
                upstream.senders = stayed.cloned().collect();
            }
        }

        let mut streams: Vec<_> =
            standbys.iter().filter_map(|s| pair(s, &before, &after)).collect();
        streams.sort_by_key(|stream| stream.standby.host);
        let relays = after.iter().filter(|upstream| upstream.server.primary.is_none());
        let relayed = relays.flat_map(|relay| &relay.senders).map(|sender| &sender.standby);
        let mut cascading: Vec<_> =
            relayed.filter(|s| s.applies()).map(|s| s.name.clone()).collect();
        cascading.sort();
        Survey { streams, cascading }
    }
}

impl Upstream {
    async fn read(session: Arc<Session>) -> Result<Upstream, Error> {
        let rows = session.query(senders::QUERY).await?;
        let (server, senders) =
            (Server::from_rows(&rows, session.host)?, Sender::from_rows(&rows)?);
        Ok(Upstream { address: session.address.clone(), server, senders })
    }

    /// Returns the row that another round of answers has for this server's `sender`.
    fn find_in<'a>(&self, round: &'a [Upstream], sender: &Sender) -> Option<&'a Sender> {
        let same = round.iter().find(|other| other.server.id == self.server.id)?;
        same.senders.iter().find(|other| other.standby.id == sender.standby.id)
    }

    /// Returns the walsenders that may be the other end of `receiver`, each with how far its age is
    /// from the receiver's. The receiver was read between `earlier` and `self`.
    fn fitting(&self, earlier: &Upstream, receiver: &Receiver) -> Vec<(ConnectionId, f64)> {
        let fit = |last: &Sender| {
            let first = earlier.senders.iter().find(|s| s.standby.id == last.standby.id)?;
            let gap = (first.age - receiver.age).max(receiver.age - last.age).max(0.0);
            let fits = receiver.goes_by(&last.standby.name)
                && [first, last]
                    .iter()
                    .all(|s| s.standby.excluded.is_none() && s.standby.applies())
                && last.standby.has_settled_since(&first.standby)
                && (first.standby.ack.flush..=last.sent).contains(&receiver.flushed)
                && (receiver.sender == self.address || gap <= AGE_SLACK + CLOCK_DRIFT * last.age);
            fits.then_some((last.standby.id, gap))
        };
        self.senders.iter().filter_map(fit).collect()
    }
}

/// Finds the upstream of `standby`. If several fit, the address decides, and then the age.
fn pair(standby: &Recovery, before: &[Upstream], after: &[Upstream]) -> Option<Stream> {
    let receiver = standby.receiver.as_ref()?;
    let candidates = after.iter().filter_map(|upstream| {
        let Upstream { server, address, .. } = upstream;
        let earlier = before.iter().find(|earlier| earlier.server.id == server.id)?;
        let is_possible = server.system == standby.server.system
            && server.id.started != standby.server.id.started
            && server.primary.is_none_or(|primary| primary.timeline.id == receiver.timeline);
        let senders = upstream.fitting(earlier, receiver);
        let gap = senders.iter().map(|&(_, gap)| gap).min_by(f64::total_cmp)?;
        is_possible.then_some((*address != receiver.sender, gap, server.id, senders))
    });
    let (.., upstream, senders) =
        candidates.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))?;
    Some(Stream {
        upstream,
        senders: senders.into_iter().map(|(id, _)| id).collect(),
        standby: standby.server.id,
        receiver: receiver.id?,
        timeline: receiver.timeline,
    })
}

async fn ask_each<T, F>(sessions: &[Arc<Session>], ask: impl Fn(Arc<Session>) -> F) -> Vec<T>
where
    T: Send + 'static,
    F: Future<Output = Result<T, Error>> + Send + 'static,
{
    let mut asking: JoinSet<_> = sessions.iter().cloned().map(ask).collect();
    let mut answers = Vec::new();
    while let Some(answer) = asking.join_next().await {
        answers.extend(answer.ok().and_then(Result::ok));
    }
    answers
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::postgres::tests::{primary, standby};
    use crate::{Ack, Lsn};

    fn server(host: usize) -> Server {
        let id = ServerId { host, started: host as u64 };
        Server { id, system: 7, replayed: Lsn::ZERO, received: Lsn::ZERO, primary: None }
    }

    #[test]
    fn the_two_ends_of_a_connection_must_agree() {
        type Change = fn(&mut Upstream, &mut Receiver);
        let cases: [(&str, Change, bool); 11] = [
            ("all agrees", |_, _| {}, true),
            ("a proxy", |_, r| r.sender = "proxy port 1".into(), true),
            ("a clock was set", |_, r| r.age = 60.0, true),
            ("another connection", |_, r| (r.sender, r.age) = ("db port 2".into(), 11.0), false),
            ("another name", |_, r| r.conninfo = "application_name=ab".into(), false),
            ("the default name", |_, r| r.conninfo = "fallback_application_name=a".into(), true),
            ("less than was reported", |_, r| r.flushed = Lsn::new(99), false),
            ("more than was sent", |_, r| r.flushed = Lsn::new(121), false),
            ("another timeline", |_, r| r.timeline = 3, false),
            ("another cluster", |u, _| u.server.system = 8, false),
            ("not settled", |u, _| u.senders[0].standby.settled = false, false),
        ];
        for (what, change, belong_together) in cases {
            let mut standby = standby("a", 1, 0);
            standby.ack = Ack::applied(100);
            let mut upstream = Upstream {
                address: "db port 1".into(),
                server: Server { primary: Some(primary(120)), ..server(0) },
                senders: vec![Sender { standby, sent: Lsn::new(120), age: 10.0 }],
            };
            let mut receiver = Receiver {
                id: Some((SystemTime::UNIX_EPOCH, 9)),
                age: 10.1,
                timeline: 2,
                flushed: Lsn::new(110),
                sender: "db port 1".into(),
                conninfo: "application_name=a fallback_application_name=walreceiver".into(),
            };
            change(&mut upstream, &mut receiver);
            let standby = Recovery { server: server(1), startup: None, receiver: Some(receiver) };
            let seen = [upstream];
            assert_eq!(pair(&standby, &seen, &seen).is_some(), belong_together, "{what}");
        }
    }
}
