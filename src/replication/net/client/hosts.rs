//! Asks several hosts at the same time, so that a frozen one delays nobody.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::Client;
use crate::replication::config::authority;
use crate::replication::error::Result;
use crate::replication::net::connect::connect;
use crate::replication::net::credentials::Upstream;
use crate::replication::net::transport::Transport;
use crate::replication::proto::rows::Table;

/// All that it takes to log in at the hosts of a URL. A host is known by its index there.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) upstream: Arc<Upstream>,
    /// The application name.
    pub(crate) name: String,
}

impl Dialer {
    pub(crate) fn hosts(&self) -> usize {
        self.upstream.url.hosts.len()
    }

    pub(crate) fn address(&self, host: usize) -> String {
        authority(&self.upstream.url.hosts[host])
    }

    pub(crate) async fn connect(&self, host: usize) -> Result<Client> {
        let host = &self.upstream.url.hosts[host];
        let link = connect(&self.transport, &self.upstream, host, &self.name).await?;
        Ok(Client { link, awaits_answer: false })
    }
}

/// Commands that are under way, each of which is answered with one row. Dropping this ends them.
pub(crate) struct Questions<T> {
    dialer: Dialer,
    asked: JoinSet<(usize, Reply<T>)>,
}

/// A host's answer, and the connection that it came on.
pub(crate) type Reply<T> = Result<(Client, T)>;

impl<T: Table + Send + 'static> Questions<T> {
    pub(crate) fn new(dialer: &Dialer) -> Questions<T> {
        Questions { dialer: dialer.clone(), asked: JoinSet::new() }
    }

    /// Sends `command` to every host.
    pub(crate) fn to_all(dialer: &Dialer, command: &str) -> Questions<T> {
        let mut questions = Questions::new(dialer);
        (0..dialer.hosts()).for_each(|host| questions.ask(host, None, command, Duration::ZERO));
        questions
    }

    /// Sends `command` to `host` after a `pause`. Without a `client`, it connects first.
    pub(crate) fn ask(
        &mut self,
        host: usize,
        client: Option<Client>,
        command: &str,
        pause: Duration,
    ) {
        let (dialer, command) = (self.dialer.clone(), command.to_owned());
        let ask = async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            // The server may have ended a connection that was idle, so a new one is tried as well.
            if let Some(mut client) = client {
                match client.query_one(&command).await {
                    Err(error) if error.is_transient() => {}
                    reply => return reply.map(|answer| (client, answer)),
                }
            }
            let mut client = dialer.connect(host).await?;
            client.query_one(&command).await.map(|answer| (client, answer))
        };
        self.asked.spawn(async move { (host, ask.await) });
    }

    /// Returns the next host to reply, or `None` if no question is open. This is cancel safe.
    pub(crate) async fn next(&mut self) -> Option<(usize, Reply<T>)> {
        self.asked.join_next().await?.ok()
    }
}
