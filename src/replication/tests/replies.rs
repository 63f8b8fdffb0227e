//! What a primary makes of a peer's replies.

use std::time::Duration;

use bytes::{BufMut, BytesMut};

use super::scripted::{Scripted, put_reply};
use super::*;
use crate::replication::proto::wire;
use crate::replication::proto::wire::backend::Message;
use crate::{Ack, Mode};

/// A primary, and a peer named `a` that has been sent one record which ends at the position given.
async fn sent_one(host: &Host) -> (Primary, Scripted, Lsn) {
    let primary = host.lead(host.primary("a")).await;
    let mut peer = Scripted::stream(host, "a", FIRST).await;
    let end = commit(&primary, "one", Durability::Local).await.lsn();
    peer.read_to(end).await;
    (primary, peer, end)
}

#[tokio::test(start_paused = true)]
async fn the_last_reply_releases_whatever_comes_with_it() {
    type Ending = fn(&mut BytesMut);
    let endings: [(&str, Ending); 9] = [
        ("nothing but EOF", |_| {}),
        ("a goodbye", |out| wire::put(out, b'X', |_| {})),
        ("the end of the copy", |out| wire::put(out, b'c', |_| {})),
        ("an unknown type", |out| wire::put(out, b'?', |_| {})),
        ("an unknown stream message", |out| wire::put(out, b'd', |out| out.put_u8(b'?'))),
        ("a torn message", |out| out.put_slice(b"d\0\0\0\x26r\0")),
        ("a huge length", |out| out.put_slice(b"d\x7f\xff\xff\xff")),
        ("a round that was not sent", |out| wire::frontend::put_confirmed(out, 1)),
        ("an impossible position", |out| put_reply(out, Ack::flushed(Lsn::MAX), false)),
    ];
    for (what, ending) in endings {
        let (primary, mut peer, end) = sent_one(&Host::new(1)).await;
        put_reply(&mut peer.0.output, Ack::flushed(end), false);
        ending(&mut peer.0.output);
        peer.0.close().await;
        settle().await;
        assert_eq!(primary.released(Mode::Flush), end, "{what}");
        assert!(primary.status().streams.is_empty(), "{what}");
    }
}

#[tokio::test(start_paused = true)]
async fn replies_that_arrive_together_release_once() {
    let (primary, mut peer, end) = sent_one(&Host::new(1)).await;
    for lsn in FIRST.get()..end.get() {
        put_reply(&mut peer.0.output, Ack::flushed(lsn), false);
    }
    peer.reply(Ack::flushed(end)).await;
    assert_eq!(soon(primary.wait(end, Durability::On)).await.unwrap(), Durability::On);
    assert_eq!(primary.quorum_counters().releases, 1);
}

#[tokio::test(start_paused = true)]
async fn a_position_that_was_never_sent_is_not_counted_and_ends_the_connection() {
    for mode in Mode::ALL {
        let (primary, mut peer, end) = sent_one(&Host::new(1)).await;
        peer.reply(Ack::from_fn(|m| Lsn::new(end.get() + u64::from(m == mode)))).await;
        assert_eq!(peer.error().await.kind(), ErrorKind::Protocol);
        assert_eq!(primary.status().released, Ack::default());
    }
}

#[tokio::test(start_paused = true)]
async fn replies_are_read_while_writes_are_blocked() {
    let (primary, mut peer, first) = sent_one(&Host::new(1)).await;
    let end = fill(&primary, 60).await;
    settle().await;
    assert!(stream(&primary, "a").unwrap().sent < end, "the writes are not blocked");
    peer.reply(Ack::flushed(first)).await;
    assert_eq!(soon(primary.wait(first, Durability::On)).await.unwrap(), Durability::On);
}

#[tokio::test(start_paused = true)]
async fn a_silent_peer_is_pinged_and_then_dropped() {
    let host = Host::new(1);
    let primary = host.lead(host.primary("a").peer_timeout(Some(Duration::from_secs(60)))).await;
    let mut peer = Scripted::stream(&host, "a", FIRST).await;
    let start = tokio::time::Instant::now();
    for seconds in [30, 60] {
        while !matches!(peer.message().await.unwrap(), Message::Keepalive { wants_reply: true, .. })
        {
        }
        assert_eq!(start.elapsed().as_secs(), seconds);
        if seconds == 30 {
            peer.reply(Ack::default()).await;
        }
    }
    assert!(peer.error().await.to_string().contains("silent"));
    assert_eq!((start.elapsed().as_secs(), primary.status().streams.len()), (90, 0));
}

#[tokio::test(start_paused = true)]
async fn after_a_stream_the_peer_may_send_commands_again() {
    let (_primary, mut peer, _) = sent_one(&Host::new(1)).await;
    wire::put(&mut peer.0.output, wire::COPY_DONE, |_| {});
    peer.until_ready().await.unwrap();
    assert_eq!(peer.query("SHOW synchronous_standby_names").await.unwrap(), ["FIRST 1 (a)"]);
}

#[tokio::test(start_paused = true)]
async fn a_standby_reports_a_write_by_itself_only_once_a_commit_has_waited_for_one() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    let flushed = commit(&primary, "flushed", Durability::On).await.lsn();
    a.flushing.send_replace(false);
    let write = async || {
        let end = commit(&primary, "written", Durability::Local).await.lsn();
        settle().await;
        standby.wal().unwrap().steps().write_step();
        settle().await;
        end
    };

    let end = write().await;
    assert_eq!(primary.released(Mode::Write), flushed);
    soon(primary.wait(end, Durability::RemoteWrite)).await.unwrap();
    assert_eq!(write().await, primary.released(Mode::Write));
    assert_eq!(primary.released(Mode::Flush), flushed);
}

#[tokio::test(start_paused = true)]
async fn logs_that_may_block_the_executor_need_no_thread_to_flush() {
    let (p, a) = (Host::new(1), Host::new(2));
    let options = tiny().block_executor_to_flush(true);
    let primary = p.primary("a").log_options(options.clone()).open().await.unwrap();
    let standby = a.standby(&p, "a").log_options(options).open().await.unwrap();
    for record in ["one", "two"] {
        let end = commit(&primary, record, Durability::Local).await.lsn();
        soon(primary.wait(end, Durability::RemoteApply)).await.unwrap();
    }

    // A standby that is idle still notices that its log has stopped.
    standby.wal().unwrap().close_blocking().unwrap();
    refusal(&standby, ErrorKind::Log).await;
}

#[tokio::test(start_paused = true)]
async fn barriers_share_a_round_and_none_passes_on_one_that_began_before_it() {
    let host = Host::new(1);
    let primary = host.lead(host.primary("a")).await;
    let mut peer = Scripted::stream(&host, "a", super::scripted::as_standby(primary.wal())).await;
    peer.reply(Ack::flushed(FIRST)).await;
    settle().await;
    let begin = || {
        let primary = primary.clone();
        tokio::spawn(async move { primary.read_barrier().await.unwrap() })
    };
    let mut confirm = async |expected| {
        let round = loop {
            if let Message::Round(round) = peer.message().await.unwrap() {
                break round;
            }
        };
        assert_eq!(round, expected);
        wire::frontend::put_confirmed(&mut peer.0.output, round);
        peer.0.flush().await.unwrap();
    };
    let pause = || tokio::time::sleep(Duration::from_millis(10));

    let first = begin();
    pause().await;
    let later = [(); 31].map(|()| begin());
    pause().await;
    confirm(1).await;
    pause().await;
    assert!(first.is_finished() && later.iter().all(|barrier| !barrier.is_finished()));
    confirm(2).await;
    for barrier in later {
        assert_eq!(barrier.await.unwrap().lsn(), FIRST);
    }
}
