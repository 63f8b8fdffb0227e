//! Asks the hosts of a URL at the same time, so that a frozen one delays nobody.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::client::Client;
use super::connect::connect;
use super::credentials::Upstream;
use super::transport::Transport;
use crate::conninfo::Host;
use crate::replication::config::authority;
use crate::replication::error::{Error, Result};
use crate::replication::proto::hard_state::Cluster;
use crate::replication::proto::identity::Identity;
use crate::replication::proto::wire::command::Internal;

/// How long a name's lookup may take, before the name is left to be looked up for each connection.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// How often names are looked up again, while their hosts are being polled.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(15);

/// All that it takes to log in at the hosts of a URL.
#[derive(Clone)]
pub(crate) struct Dialer {
    transport: Arc<dyn Transport>,
    pub(crate) upstream: Arc<Upstream>,
    /// The application name.
    name: String,
}

impl Dialer {
    /// With no `name`, it logs in under the product's own.
    pub(crate) fn new(
        transport: &Arc<dyn Transport>,
        upstream: Arc<Upstream>,
        name: Option<&str>,
    ) -> Dialer {
        let name = name.unwrap_or("commitwait").to_owned();
        Dialer { transport: Arc::clone(transport), upstream, name }
    }

    async fn connect(&self, host: &Host) -> Result<Client> {
        connect(&self.transport, &self.upstream, host, &self.name).await.map(Client::new)
    }

    /// Returns `true` if a lookup may find other hosts next time.
    pub(crate) fn has_names(&self) -> bool {
        self.upstream.url.hosts.iter().any(is_name)
    }

    /// Returns the URL's hosts, with one for each address of a name that stands for several nodes.
    async fn resolve(&self) -> Vec<Host> {
        let mut lookups = JoinSet::new();
        for (index, host) in
            self.upstream.url.hosts.iter().cloned().enumerate().filter(|it| is_name(&it.1))
        {
            let transport = Arc::clone(&self.transport);
            lookups.spawn(async move {
                (index, timeout(LOOKUP_TIMEOUT, transport.resolve(&host)).await)
            });
        }
        let mut hosts =
            Vec::from_iter(self.upstream.url.hosts.iter().map(|host| vec![host.clone()]));
        for (index, found) in lookups.join_all().await {
            let mut addresses = found.ok().and_then(Result::ok).unwrap_or_default();
            addresses.sort();
            addresses.dedup();
            // One address of each family is taken for one node.
            if addresses.windows(2).any(|pair| pair[0].is_ipv4() == pair[1].is_ipv4()) {
                let name = &self.upstream.url.hosts[index];
                hosts[index] = addresses
                    .into_iter()
                    .map(|it| Host { address: Some(it), ..name.clone() })
                    .collect();
            }
        }
        hosts.concat()
    }
}

fn is_name(host: &Host) -> bool {
    host.address.is_none() && host.name.parse::<IpAddr>().is_err()
}

/// The hosts of a URL, and what each has last said. A host is known by its index.
pub(crate) struct Hosts {
    dialer: Dialer,
    entries: Vec<Entry>,
    command: String,
    /// The longest pause before a host is asked again, if it is.
    longest_pause: Option<Duration>,
    asked: JoinSet<(usize, Result<(Client, Identity)>)>,
    resolved_at: Instant,
}

struct Entry {
    host: Host,
    /// The connection is kept from one question to the next.
    client: Option<Client>,
    /// This is `None` while the host has been silent.
    answer: Option<Result<Identity>>,
    /// When to ask next, unless a question is under way or none is to come.
    due: Option<Instant>,
    pause: Duration,
}

impl Entry {
    fn new(host: Host) -> Entry {
        Entry { host, client: None, answer: None, due: None, pause: Duration::ZERO }
    }
}

impl Hosts {
    pub(crate) async fn resolve(dialer: &Dialer) -> Hosts {
        Hosts::new(dialer, dialer.resolve().await)
    }

    /// Returns the same hosts, with no connection and no answer.
    pub(crate) fn unconnected(&self) -> Hosts {
        Hosts::new(&self.dialer, self.entries.iter().map(|entry| entry.host.clone()).collect())
    }

    fn new(dialer: &Dialer, hosts: Vec<Host>) -> Hosts {
        Hosts {
            dialer: dialer.clone(),
            entries: hosts.into_iter().map(Entry::new).collect(),
            command: String::new(),
            longest_pause: None,
            asked: JoinSet::new(),
            resolved_at: Instant::now(),
        }
    }

    pub(crate) fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Sends `command` to each of `hosts` once, in place of any question that is open.
    pub(crate) fn ask(&mut self, hosts: impl IntoIterator<Item = usize>, command: &Internal) {
        (self.command, self.longest_pause, self.asked) =
            (command.to_string(), None, JoinSet::new());
        self.entries.iter_mut().for_each(|entry| entry.due = None);
        for index in hosts {
            (self.entries[index].answer, self.entries[index].due) = (None, Some(Instant::now()));
        }
    }

    /// Sends `command` to each host again and again. The pause doubles from the first to the longest.
    pub(crate) fn poll(&mut self, command: &Internal, [first, longest]: [Duration; 2]) {
        self.ask(0..self.len(), command);
        self.entries.iter_mut().for_each(|entry| entry.pause = first);
        self.longest_pause = Some(longest);
    }

    /// Waits until a host has answered or failed, and returns its index. Returns `None` if no
    /// question is open. Earlier indexes may then be out of date. This is cancel safe.
    pub(crate) async fn next(&mut self) -> Option<usize> {
        loop {
            self.resolve_again().await;
            for index in 0..self.len() {
                if self.entries[index].due.take_if(|due| *due <= Instant::now()).is_some() {
                    self.send(index);
                }
            }
            let due = self.entries.iter().filter_map(|entry| entry.due).min();
            tokio::select! {
                biased;
                Some(Ok((index, reply))) = self.asked.join_next() => return Some(self.note(index, reply)),
                () = async { sleep_until(due.unwrap_or_else(Instant::now)).await }, if due.is_some() => {}
                else => return None,
            }
        }
    }

    async fn resolve_again(&mut self) {
        let Some(pause) = self.longest_pause else { return };
        if self.resolved_at.elapsed() < LOOKUP_INTERVAL {
            return;
        }
        self.resolved_at = Instant::now();
        let hosts = self.dialer.resolve().await;
        if !hosts.iter().eq(self.entries.iter().map(|entry| &entry.host)) {
            let entry = |host| Entry { due: Some(Instant::now()), pause, ..Entry::new(host) };
            (self.entries, self.asked) = (hosts.into_iter().map(entry).collect(), JoinSet::new());
        }
    }

    fn send(&mut self, index: usize) {
        let (dialer, command) = (self.dialer.clone(), self.command.clone());
        let (host, kept) = (self.entries[index].host.clone(), self.entries[index].client.take());
        let ask = async move {
            // The server may have ended a connection that was idle, so a new one is tried as well.
            if let Some(mut client) = kept {
                match client.identify(&command).await {
                    Err(error) if error.is_transient() => {}
                    reply => return reply.map(|answer| (client, answer)),
                }
            }
            let mut client = dialer.connect(&host).await?;
            client.identify(&command).await.map(|answer| (client, answer))
        };
        self.asked.spawn(async move { (index, ask.await) });
    }

    fn note(&mut self, index: usize, reply: Result<(Client, Identity)>) -> usize {
        let entry = &mut self.entries[index];
        (entry.client, entry.answer) = match reply {
            Ok((client, identity)) => (Some(client), Some(Ok(identity))),
            Err(error) => (None, Some(Err(error))),
        };
        if let Some(longest) = self.longest_pause {
            entry.due = Some(Instant::now() + entry.pause);
            entry.pause = longest.min(2 * entry.pause);
        }
        index
    }

    /// Returns a connection to a host.
    pub(crate) async fn client(&mut self, index: usize) -> Result<Client> {
        match self.entries[index].client.take() {
            Some(client) => Ok(client),
            None => self.dialer.connect(&self.entries[index].host).await,
        }
    }

    /// What a host has last said, or `None` if it has been silent.
    pub(crate) fn answer(&self, index: usize) -> Option<Result<&Identity, &Error>> {
        self.entries[index].answer.as_ref().map(Result::as_ref)
    }

    /// The hosts whose last question was answered.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (usize, &Identity)> {
        (0..self.len()).filter_map(|index| Some((index, self.answer(index)?.ok()?)))
    }

    pub(crate) fn nodes_of(&self, cluster: Cluster) -> impl Iterator<Item = (usize, &Identity)> {
        self.nodes().filter(move |(_, node)| node.state.cluster == cluster)
    }

    /// The names of the standbys that have answered that their directories are empty.
    pub(crate) fn empty_standbys(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).filter_map(|index| self.answer(index)?.err()?.empty_standby())
    }

    pub(crate) fn has_silent_host(&self) -> bool {
        self.entries.iter().any(|entry| entry.answer.is_none())
    }

    pub(crate) fn address(&self, index: usize) -> String {
        let host = &self.entries[index].host;
        let name = host.address.map_or_else(|| host.name.clone(), |address| address.to_string());
        authority(&Host { name, ..*host })
    }
}
