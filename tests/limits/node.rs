//! What a primary or a standby takes from its program and from its peers.

use std::path::Path;
use std::time::Duration;

use commitwait::Policy;
use commitwait::replication::{Client, Durability, Listen, Primary, PrimaryBuilder, Standby};
use commitwait::replication::{StandbyBuilder, Url};
use tempfile::tempdir;

use crate::assert_says;
use crate::files::{self, small};
use crate::wire::{LENGTH_BYTES, Peer, header, query, startup};

fn loopback() -> Listen {
    Listen::on("127.0.0.1:0")
}

fn primary(dir: impl AsRef<Path>) -> PrimaryBuilder {
    Primary::builder(dir).log_options(small()).policy("*".parse().unwrap()).listen(loopback())
}

fn standby(dir: impl AsRef<Path>, primary: &Primary, name: &str) -> StandbyBuilder {
    Standby::builder(dir, url(primary), name).log_options(small())
}

fn url(primary: &Primary) -> Url {
    format!("postgres://{}", primary.local_addr().unwrap()).parse().unwrap()
}

async fn connect(primary: &Primary) -> Result<Peer, String> {
    Peer::connect(primary.local_addr().unwrap(), &startup("user", "u")).await
}

async fn replicate(primary: &Primary, record: &[u8]) {
    assert!(primary.commit(record, Durability::On).await.unwrap().is_replicated());
}

#[tokio::test]
async fn a_standbys_name_may_have_1024_bytes() {
    let [p, s] = [(); 2].map(|()| tempdir().unwrap());
    let (primary, name) = (primary(&p).open().await.unwrap(), "n".repeat(1025));
    assert_says(standby(&s, &primary, &name).open().await.unwrap_err(), "over 1024 bytes");
    let stranger = startup("application_name", &name);
    let refusal = Peer::connect(primary.local_addr().unwrap(), &stranger).await.unwrap_err();
    assert_says(refusal, "over 1024 bytes");

    let _standby = standby(&s, &primary, &name[1..]).open().await.unwrap();
    replicate(&primary, b"").await;
}

#[tokio::test]
async fn the_longest_policy_crosses_the_network_and_is_stored() {
    // Each of these quotes is doubled on the way.
    let names = (0..64).map(|i| "'".repeat(if i == 0 { 1014 } else { 1020 }));
    let policy = Policy::any(1, names).unwrap();
    assert_eq!(policy.to_string().len(), 64 << 10);

    let dir = tempdir().unwrap();
    let primary = primary(&dir).open().await.unwrap();
    let mut client = Client::connect(&url(&primary)).await.unwrap();
    // During a change, commits wait for both policies, which together must be within the limit.
    assert_says(client.set_policy(&policy).await.unwrap_err(), "a smaller policy first");
    client.set_policy(&Policy::none()).await.unwrap();
    client.set_policy(&policy).await.unwrap();
    assert_eq!(client.status().await.unwrap().policy, policy);
    primary.shutdown().await.unwrap();
    assert_eq!(Primary::builder(&dir).log_options(small()).open().await.unwrap().policy(), policy);
}

#[tokio::test]
async fn a_standby_stops_at_a_record_over_its_own_limit() {
    let [p, s] = [(); 2].map(|()| tempdir().unwrap());
    let primary = primary(&p).open().await.unwrap();
    let options = small().max_record_bytes(64);
    let standby = standby(&s, &primary, "s").log_options(options).open().await.unwrap();
    replicate(&primary, &[1; 64]).await;
    primary.commit([1; 65], Durability::Local).await.unwrap();
    assert_says(standby.stopped().await.unwrap_err(), "this standby's limit of 64 bytes");
}

#[tokio::test]
async fn a_standby_may_miss_1023_epochs() {
    let [p, a, b] = [(); 3].map(|()| tempdir().unwrap());
    let first = primary(&p).policy("ANY 2 (*)".parse().unwrap()).open().await.unwrap();
    let standbys = [standby(&a, &first, "a").open().await, standby(&b, &first, "b").open().await];
    replicate(&first, b"").await;
    for standby in standbys {
        standby.unwrap().shutdown().await.unwrap();
    }
    first.shutdown().await.unwrap();
    files::add_epochs(p.path(), 1022);

    let last = primary(&p).open().await.unwrap();
    assert_eq!(last.status().epoch, 1024);
    let in_time = standby(&a, &last, "a").open().await.unwrap();
    replicate(&last, b"").await;
    in_time.shutdown().await.unwrap();
    last.shutdown().await.unwrap();

    let next = primary(&p).open().await.unwrap();
    let too_late = standby(&b, &next, "b").open().await.unwrap();
    assert_says(too_late.stopped().await.unwrap_err(), "remembers its last 1024");
}

#[tokio::test]
async fn max_connections_may_be_1024_and_is_named_to_the_one_too_many() {
    let dir = tempdir().unwrap();
    let open = |most| primary(&dir).listen(loopback().max_connections(most)).open();
    assert_says(open(1025).await.unwrap_err(), "from 1 to 1024");
    open(1024).await.unwrap().shutdown().await.unwrap();

    let primary = open(2).await.unwrap();
    let _peers = [connect(&primary).await.unwrap(), connect(&primary).await.unwrap()];
    assert_says(Client::connect(&url(&primary)).await.unwrap_err(), "all 2 connections are in use");
}

#[tokio::test]
async fn a_message_before_authentication_may_have_10_000_bytes() {
    let dir = tempdir().unwrap();
    let primary = primary(&dir).open().await.unwrap();
    let address = primary.local_addr().unwrap();
    let padding = "u".repeat(10_000 - startup("user", "").len());
    Peer::connect(address, &startup("user", &padding)).await.unwrap();
    let refusal = Peer::connect(address, &header("", 10_001)).await.unwrap_err();
    assert_says(refusal, "the limit is 10000");
}

#[tokio::test]
async fn a_later_message_may_have_256_kib() {
    const LIMIT: usize = 256 << 10;
    let dir = tempdir().unwrap();
    let primary = primary(&dir).open().await.unwrap();
    let mut peer = connect(&primary).await.unwrap();
    let padding = " ".repeat(LIMIT - LENGTH_BYTES - "SHOW status\0".len());
    peer.send(&query(&format!("SHOW status{padding}"))).await.unwrap();
    assert_says(peer.send(&header("Q", LIMIT + 1)).await.unwrap_err(), "the limit is 262144");
}

#[tokio::test]
async fn a_node_may_have_1024_slots_with_names_of_63_bytes() {
    let dir = tempdir().unwrap();
    primary(&dir).open().await.unwrap().shutdown().await.unwrap();
    let slots: String = (1..1024).map(|i| format!("{i:063} physical 0/40000000 - -\n")).collect();
    // Slots are simplest to write in format 1, which is read if there is no later file.
    std::fs::remove_file(dir.path().join("progress.meta")).unwrap();
    files::store(&dir.path().join("slots.meta"), slots.as_bytes());

    let primary = primary(&dir).open().await.unwrap();
    let mut peer = connect(&primary).await.unwrap();
    let mut create = async |name: &str| {
        peer.send(&query(&format!("CREATE_REPLICATION_SLOT {name} PHYSICAL"))).await
    };
    assert_says(create(&"n".repeat(64)).await.unwrap_err(), "1 to 63");
    create(&"n".repeat(63)).await.unwrap();
    assert_says(create("extra").await.unwrap_err(), "1024 slots, which is the limit");

    let mut client = Client::connect(&url(&primary)).await.unwrap();
    assert_eq!(client.status().await.unwrap().slots.len(), 1024);
}

#[tokio::test]
async fn a_pause_between_commands_ends_with_the_peer_timeout() {
    let dir = tempdir().unwrap();
    let primary = primary(&dir).peer_timeout(Some(Duration::from_millis(1))).open().await.unwrap();
    let mut peer = connect(&primary).await.unwrap();
    assert_says(peer.send(&[]).await.unwrap_err(), "waiting for a command took over 1ms");
}

#[tokio::test]
async fn a_setting_with_no_range_takes_the_most_that_its_type_holds() {
    let [p, s] = [(); 2].map(|()| tempdir().unwrap());
    let primary = primary(&p)
        .listen(loopback().handshake_timeout(Duration::MAX))
        .peer_timeout(Some(Duration::MAX))
        .shutdown_timeout(Duration::MAX)
        .retain_bytes(u64::MAX)
        .max_held_bytes(u64::MAX);
    let primary = primary.open().await.unwrap();
    let standby = standby(&s, &primary, "s").peer_timeout(Some(Duration::MAX));
    let _standby = standby.open().await.unwrap();
    replicate(&primary, b"").await;
    primary.shutdown().await.unwrap();
}
