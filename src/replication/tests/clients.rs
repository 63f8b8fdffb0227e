//! The habits of PostgreSQL's clients and drivers, and slow links.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::sleep;

use super::scripted::{Scripted, put_reply};
use super::*;
use crate::replication::proto::wire::backend::Message;
use crate::replication::proto::wire::{Frame, frontend};
use crate::replication::store::Stored;
use crate::{Ack, Mode};
use Durability::{Local, On};

#[tokio::test(start_paused = true)]
async fn a_physical_client_that_acknowledges_keepalives_releases_only_what_it_received() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("a")).await;
    let end = fill(&primary, 100).await;
    let mut client = Scripted::stream(&p, "a", FIRST).await;
    let (mut received, mut keepalives) = (FIRST, 0);
    while received < end {
        put_reply(&mut client.0.output, Ack::default(), true);
        match client.message().await.unwrap() {
            Message::Data { start, bytes, .. } => {
                received = Lsn::new(start.get() + bytes.len() as u64);
            }
            Message::Keepalive { flushed, .. } => {
                assert_eq!(flushed, received);
                client.reply(Ack::flushed(flushed)).await;
                keepalives += 1;
            }
            other => panic!("{other:?}"),
        }
        assert!(primary.released(Mode::Flush) <= received);
    }
    assert!(keepalives > 2);
}

#[tokio::test(start_paused = true)]
async fn a_keepalive_tells_our_own_standby_the_durable_end() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("a")).await;
    let end = fill(&primary, 3).await;
    let start = scripted::as_standby(primary.wal());
    let first = Scripted::stream(&p, "a", start).await.message().await.unwrap();
    assert!(matches!(first, Message::Keepalive { flushed, .. } if flushed == end));
}

#[tokio::test(start_paused = true)]
async fn a_logical_position_past_a_records_end_never_skips_the_next_record() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("")).await;
    Scripted::connect(&p, "c").await.query("CREATE_REPLICATION_SLOT s LOGICAL x").await.unwrap();
    let first = commit(&primary, "the first", Local).await.lsn();
    let second = commit(&primary, "the second", Local).await.lsn();

    for beyond in [1, 8, 9, 20] {
        let from = format!("LOGICAL {}", first.checked_add(beyond).unwrap());
        assert_eq!(Scripted::stream(&p, "c", from).await.data().await.0, second);
    }
    for end in [first, second] {
        let mut client = Scripted::stream(&p, "c", "SLOT s LOGICAL 0/0").await;
        assert_eq!(client.data().await.0, end);
        client.reply(Ack::applied(end.get() + 1)).await;
        settle().await;
        assert_eq!(primary.status().slots[0].restart, end);
        assert_eq!(stream(&primary, "c").unwrap().ack, Ack::applied(end));
        drop(client);
        settle().await;
    }

    let mut client =
        Scripted::stream(&p, "c", format!("LOGICAL {}", Lsn::new(second.get() + 1))).await;
    let third = commit(&primary, "the third", Local).await.lsn();
    assert_eq!(client.data().await.0, third);
    client.reply(Ack::flushed(third.get() + 2)).await;
    assert_eq!(client.error().await.kind(), ErrorKind::Protocol);
}

#[tokio::test(start_paused = true)]
async fn an_empty_query_gets_the_answer_for_one() {
    let p = Host::new(1);
    let _primary = p.lead(p.primary("")).await;
    let mut client = Scripted::connect(&p, "c").await;
    for query in ["", ";", "-- ping", "/* ping */"] {
        frontend::put_query(&mut client.0.output, query);
        for tag in *b"IZ" {
            assert_eq!(client.0.next(|input| Frame::take(input, 100)).await.unwrap().tag, tag);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_temporary_slot_holds_the_log_for_its_own_connection_only() {
    for kind in ["PHYSICAL RESERVE_WAL", "LOGICAL test_decoding"] {
        let p = Host::new(1);
        let primary = p.lead(p.primary("")).await;
        let (mut owner, mut other) =
            (Scripted::connect(&p, "c").await, Scripted::connect(&p, "c").await);
        owner.query(&format!("CREATE_REPLICATION_SLOT t TEMPORARY {kind}")).await.unwrap();
        let end = fill(&primary, 3).await;
        assert_eq!(primary.trim(end).await.unwrap(), FIRST);

        let start = format!("START_REPLICATION SLOT t {} {FIRST}", kind.split(' ').next().unwrap());
        for command in [&start, "DROP_REPLICATION_SLOT t"] {
            assert_eq!(other.query(command).await.unwrap_err().code(), "55006");
        }
        owner.query(&start).await.unwrap();
        owner.data().await;
        let stored = Stored::load(&p.disk.dir(), &primary.wal().summary()).unwrap();
        assert!(stored.progress.holds.slots.is_empty());

        drop(owner);
        settle().await;
        assert_eq!(primary.status().slots, []);
        assert_eq!(primary.trim(end).await.unwrap(), end);
    }
}

#[tokio::test(start_paused = true)]
async fn a_drop_that_waits_takes_effect_once_the_slot_is_free_unless_its_client_has_left() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("")).await;
    Scripted::connect(&p, "c").await.query("CREATE_REPLICATION_SLOT v PHYSICAL").await.unwrap();
    for stays in [false, true] {
        let user = Scripted::stream(&p, "user", format!("SLOT v {FIRST}")).await;
        let mut client = Scripted::connect(&p, "c").await;
        assert!(is_blocked(client.query("DROP_REPLICATION_SLOT v WAIT")).await);
        let client = Some(client).filter(|_| stays);
        settle().await;
        drop(user);
        settle().await;
        assert_eq!(primary.status().slots.is_empty(), stays);
        if let Some(mut client) = client {
            client.until_ready().await.unwrap();
        }
    }
}

/// A host that stands for `server` behind a link which carries 100 kB a second towards its clients,
/// and holds up to `buffered` bytes on the way.
fn slow_link(server: &Host, buffered: usize) -> Host {
    let (front, server) = (Host::new(0), server.port.clone());
    let incoming = front.port.bind();
    tokio::spawn(async move {
        loop {
            let (mut requests, mut to_client) = tokio::io::split(incoming.next().await);
            let (mut answers, mut to_server) = tokio::io::split(server.connect().unwrap());
            let (mut queue, mut enqueue) = tokio::io::duplex(buffered);
            tokio::spawn(async move { tokio::io::copy(&mut requests, &mut to_server).await });
            tokio::spawn(async move { tokio::io::copy(&mut answers, &mut enqueue).await });
            tokio::spawn(async move {
                let mut packet = [0; 1000];
                while let Ok(count @ 1..) = queue.read(&mut packet).await
                    && to_client.write_all(&packet[..count]).await.is_ok()
                {
                    sleep(Duration::from_millis(10)).await;
                }
            });
        }
    });
    front
}

#[tokio::test(start_paused = true)]
async fn a_record_that_takes_longer_than_the_timeout_crosses_a_slow_link_once() {
    // One message takes 1.3 s, and the record 10 s.
    let (log, timeout) = (tiny().buffer_bytes(4 << 20), Some(Duration::from_secs(1)));
    for buffered in [1000, 4 << 20] {
        let (p, a) = (Host::new(1), Host::new(2));
        let primary = p.lead(p.primary("a").log_options(log.clone()).peer_timeout(timeout)).await;
        let builder = a.standby(&slow_link(&p, buffered), "a").log_options(log.clone());
        let _standby = a.follow(builder.peer_timeout(timeout)).await;
        let range = commit(&primary, vec![1; 1 << 20], On).await.range();
        assert_eq!(primary.wal().counters().reads.buffer_bytes, range.end.get() - FIRST.get());
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_replies_only_when_asked_outlasts_the_timeout_on_a_slow_link() {
    let log = tiny().buffer_bytes(8 << 20);
    for (kind, buffered) in [("PHYSICAL", 1000), ("PHYSICAL", 8 << 20), ("LOGICAL", 1000)] {
        let p = Host::new(1);
        let builder = p.primary("").log_options(log.clone());
        let primary = p.lead(builder.peer_timeout(Some(Duration::from_secs(8)))).await;
        let end = commit(&primary, vec![1; 900 << 10], Local).await.lsn();
        let end = end.max(commit(&primary, vec![1; 900 << 10], Local).await.lsn());
        let link = slow_link(&p, buffered);
        let mut client = Scripted::stream(&link, "c", format!("{kind} {FIRST}")).await;
        loop {
            match client.message().await.unwrap() {
                Message::Keepalive { wants_reply: true, .. } => client.reply(Ack::default()).await,
                Message::Data { start, bytes, .. } => {
                    let length = if kind == "PHYSICAL" { bytes.len() as u64 } else { 0 };
                    if start.get() + length == end.get() {
                        break;
                    }
                }
                _ => {}
            }
        }
        assert!(stream(&primary, "c").is_some(), "{kind} with {buffered} bytes buffered");
    }
}
