//! Changes of primary, in a cluster of three whose nodes all list each other.

mod applying;
mod barriers;
mod conditions;
mod copies;
mod limits;
mod nodes;
mod policies;
mod restarts;
mod take_over;

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex};

use super::{Host, commit, listen, net, settle, soon, tiny};
use crate::replication::net::transport::Transport;
use crate::replication::{
    Durability, Error, ErrorKind, Node, NodeBuilder, Primary, PrimaryBuilder, Standby,
    StandbyBuilder, TakeOver, Url,
};
use crate::sync::lock;

const NAMES: [&str; 3] = ["a", "b", "c"];
const MAJORITY: &str = "ANY 2 (a, b, c)";

struct Cluster {
    hosts: [Host; 3],
    /// The pairs of nodes in which the first cannot connect to the second.
    cut_off: Arc<Mutex<BTreeSet<(usize, usize)>>>,
    max_held_bytes: u64,
}

fn index(name: &str) -> usize {
    let is_its_address = |index| net::address(index).to_string() == name;
    (0..3).find(|&index| NAMES[index] == name || is_its_address(index)).unwrap()
}

fn all() -> Url {
    "postgres://a,b,c".parse().unwrap()
}

fn request() -> TakeOver {
    TakeOver::new(all())
}

impl Cluster {
    fn new() -> Cluster {
        Cluster {
            hosts: [1, 2, 3].map(Host::new),
            cut_off: Arc::default(),
            max_held_bytes: u64::MAX,
        }
    }

    /// Starts `a` under `policy`, with two standbys that count, and commits "first".
    async fn start(policy: &str) -> (Cluster, Primary, Standby, Standby) {
        Cluster::start_holding(policy, u64::MAX).await
    }

    /// Like [`Cluster::start`], with a limit on what a trim keeps for a member that is behind.
    async fn start_holding(
        policy: &str,
        max_held_bytes: u64,
    ) -> (Cluster, Primary, Standby, Standby) {
        let cluster = Cluster { max_held_bytes, ..Cluster::new() };
        let a = cluster.lead(cluster.primary("a").policy(policy.parse().unwrap())).await;
        let (b, c) = (cluster.follow("b").await, cluster.follow("c").await);
        commit(&a, "first", Durability::On).await;
        settle().await;
        (cluster, a, b, c)
    }

    fn host(&self, name: &str) -> &Host {
        &self.hosts[index(name)]
    }

    fn transport(&self, name: &str) -> Arc<dyn Transport> {
        let (own, cut_off) = (index(name), Arc::clone(&self.cut_off));
        let ports = self.hosts.clone().map(|host| host.port);
        net::transport(&self.host(name).port, move |host| {
            if lock(&cut_off).contains(&(own, index(host))) {
                return Err(io::ErrorKind::HostUnreachable.into());
            }
            ports[index(host)].connect()
        })
    }

    fn primary(&self, name: &str) -> PrimaryBuilder {
        let mut builder = self.host(name).bare_primary().name(name).listen(listen());
        builder.transport = self.transport(name);
        builder.max_held_bytes(self.max_held_bytes)
    }

    fn standby_of(&self, name: &str, hosts: Url) -> StandbyBuilder {
        let mut builder = Standby::builder("", hosts, name).log_options(tiny()).peer_timeout(None);
        (builder.settings.dir, builder.transport) =
            (self.host(name).disk.dir(), self.transport(name));
        builder.listen(listen()).max_held_bytes(self.max_held_bytes)
    }

    fn standby(&self, name: &str) -> StandbyBuilder {
        self.standby_of(name, all())
    }

    /// Returns the settings that every node has, with this one's name.
    fn node(&self, name: &str) -> NodeBuilder {
        let mut builder = Node::builder("").log_options(tiny()).peer_timeout(None).listen(listen());
        (builder.settings.dir, builder.transport) =
            (self.host(name).disk.dir(), self.transport(name));
        let builder = builder.name(name).advertise(format!("https://{name}")).peers(all());
        builder.initial_policy(MAJORITY.parse().unwrap())
    }

    async fn open(&self, name: &str, builder: NodeBuilder) -> Node {
        let node = soon(builder.open()).await.unwrap();
        self.host(name).drive_each_log(node.core());
        node
    }

    /// Starts three nodes, of which `a` leads, and commits "first".
    async fn of_nodes() -> (Cluster, [Node; 3]) {
        let cluster = Cluster::new();
        let open = async |name| cluster.open(name, cluster.node(name)).await;
        let nodes = [open("a").await, open("b").await, open("c").await];
        soon(nodes[0].wait_for_leader()).await.unwrap();
        soon(nodes[0].commit("first", Durability::On)).await.unwrap();
        settle().await;
        (cluster, nodes)
    }

    async fn lead(&self, builder: PrimaryBuilder) -> Primary {
        self.host(builder.opening.name.as_ref().unwrap()).lead(builder).await
    }

    async fn follow(&self, name: &str) -> Standby {
        self.host(name).follow(self.standby(name)).await
    }

    /// Breaks every connection, and keeps `name` from making or taking new ones.
    fn cut_off(&self, name: &str) {
        NAMES.iter().for_each(|other| self.cut_link(name, other));
    }

    /// Breaks every connection, and keeps two nodes from making new ones to each other.
    fn cut_link(&self, one: &str, other: &str) {
        let (one, other) = (index(one), index(other));
        lock(&self.cut_off).extend([(one, other), (other, one)]);
        self.hosts.iter().for_each(|host| host.port.reset());
    }

    /// Has a node fall silent on its connections, and take no new ones, as if it were frozen.
    fn freeze(&self, name: &str) {
        let links = (0..3).flat_map(|other| [(index(name), other), (other, index(name))]);
        lock(&self.cut_off).extend(links);
        self.host(name).port.silence();
    }

    fn heal(&self) {
        lock(&self.cut_off).clear();
    }

    /// Cuts the power under `node`, and lets the runtime drop its tasks.
    async fn crash<T>(&self, name: &str, node: T) {
        self.host(name).crash(node);
        settle().await;
    }

    fn files(&self) -> impl PartialEq + use<> {
        self.hosts.clone().map(|host| host.disk.files())
    }
}

async fn refused<T: std::fmt::Debug>(
    attempt: impl Future<Output = Result<T, Error>>,
    kind: ErrorKind,
) -> String {
    let error = soon(attempt).await.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error.to_string()
}

fn counts(standby: &Standby) -> bool {
    standby.status().unwrap().counts
}
