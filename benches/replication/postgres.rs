//! PostgreSQL with synchronous standbys. A commit is a logical message, which touches no table.

use deadpool_postgres::tokio_postgres::{self, Client, NoTls, Statement};

use crate::rival::{Connection, Rival};
use crate::support::harness::postgres_name;
use crate::support::postgres::{Programs, Server};

const SETTINGS: &str = "
shared_buffers = 256MB
wal_buffers = 16MB
min_wal_size = 1GB
max_wal_size = 4GB
fsync = on
";

pub(crate) struct Cluster {
    name: String,
    primary: Server,
    _standbys: Vec<Server>,
}

impl Cluster {
    pub(crate) fn start(nodes: usize) -> Cluster {
        let programs = Programs::all().pop().unwrap();
        let primary = Server::primary_with_segments(&programs, SETTINGS, 16);
        let standby = |index| primary.standby(&format!("s{index}"), primary.port());
        let standbys: Vec<_> = (1..nodes).map(standby).collect();
        primary.configure("synchronous_standby_names = 'ANY 1 (*)'");
        primary.sql("SELECT pg_reload_conf()");
        primary.wait_for(&format!(
            "count(*) = {} FROM pg_stat_replication WHERE sync_state = 'quorum'",
            standbys.len()
        ));
        Cluster { name: postgres_name(&programs.version()), primary, _standbys: standbys }
    }
}

impl Rival for Cluster {
    type Connection = (Client, Statement);

    fn name(&self) -> String {
        self.name.clone()
    }

    async fn connect(&self) -> Self::Connection {
        let (client, driver) = tokio_postgres::connect(&self.primary.url(), NoTls).await.unwrap();
        tokio::spawn(driver);
        let emit = client.prepare("SELECT pg_logical_emit_message(true, '', $1::bytea)").await;
        (client, emit.unwrap())
    }

    fn settle(&self) {
        let replayed =
            "bool_and(replay_lsn >= pg_current_wal_flush_lsn()) FROM pg_stat_replication";
        self.primary.wait_for(replayed);
    }
}

impl Connection for (Client, Statement) {
    async fn commit(&mut self, value: &[u8]) {
        self.0.execute(&self.1, &[&value]).await.unwrap();
    }
}
