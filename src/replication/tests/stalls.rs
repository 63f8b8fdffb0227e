//! One client, one reader and no keepalives: a sender that misses a wake-up sleeps for ever.

use std::time::Duration;

use super::*;
use crate::replication::proto::wire::backend::Message;
use crate::{Ack, Mode};

#[derive(Clone, Copy, Debug)]
enum Reader {
    Physical { early: bool },
    Logical,
    Cascading,
}

const READERS: [Reader; 4] = [
    Reader::Physical { early: false },
    Reader::Physical { early: true },
    Reader::Logical,
    Reader::Cascading,
];

/// Makes `commits` commits one after another, each only when the reader has had the last.
async fn run(reader: Reader, commits: u64, log: &Options) {
    let (p, a, b) = (Host::new(1), Host::new(2), Host::new(3));
    // These logs have threads of their own, and must not be driven as well.
    [&p, &a, &b].iter().for_each(|host| _ = host.flushing.send_replace(false));
    let standby = |host: &Host, upstream: &Host, name: &str| {
        host.standby(upstream, name).log_options(log.clone())
    };
    let early = matches!(reader, Reader::Physical { early: true });
    let policy = if matches!(reader, Reader::Logical) { "" } else { "a" };
    let primary = p.lead(p.primary(policy).log_options(log.clone()).send_early(early)).await;

    let mut standbys = Vec::new();
    let read = match reader {
        Reader::Physical { .. } => {
            standbys.push(a.follow(standby(&a, &p, "a")).await);
            primary.watermark(Mode::Apply)
        }
        Reader::Cascading => {
            standbys.push(a.follow(standby(&a, &p, "a")).await);
            standbys.push(b.follow(standby(&b, &a, "b")).await);
            standbys[1].applied().clone()
        }
        Reader::Logical => {
            let mut client = scripted::Scripted::stream(&p, "l", "LOGICAL 0/0").await;
            let (publisher, read) = crate::watermark(0);
            tokio::spawn(async move {
                while let Ok(message) = client.0.next(Message::take).await {
                    if let Message::Data { start, .. } = message {
                        publisher.advance(start);
                        scripted::put_reply(&mut client.0.output, Ack::flushed(start), false);
                    }
                }
            });
            read
        }
    };
    for number in 0..commits {
        let end = primary.wal().append([]).await.unwrap().end;
        let had = tokio::time::timeout(Duration::from_secs(120), read.wait(end)).await;
        had.unwrap_or_else(|_| panic!("{reader:?} stalled at commit {number}")).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_comes_just_before_a_walsender_sleeps_is_sent() {
    for reader in READERS {
        let (p, a) = (Host::new(1), Host::new(2));
        let early = matches!(reader, Reader::Physical { early: true });
        let primary = p.lead(p.primary("").send_early(early)).await;
        let standby = a.follow(a.standby(&p, "a")).await;
        settle().await;
        let (server, log) = match reader {
            Reader::Cascading => (&a, standby.wal().unwrap()),
            _ => (&p, primary.wal().clone()),
        };
        let arguments = match reader {
            Reader::Logical => "LOGICAL 0/0".to_owned(),
            _ => scripted::as_standby(&log),
        };
        let mut client = scripted::Scripted::stream(server, "c", arguments).await;
        server.flushing.send_replace(false);
        primary.wal().append("x").await.unwrap();
        settle().await;

        // The reply wakes the walsender, which finds nothing. Then the record comes, and no more
        // happens that could wake it.
        let mut log = Some(log);
        server.port.before_sleep(move || match log.take() {
            Some(log) if early => log.steps().write_step(),
            Some(log) => assert!(log.steps().flush_step()),
            None => {}
        });
        client.reply(Ack::default()).await;
        assert!(client.data().await.1.contains(&b'x'), "{reader:?}");
    }
}

/// `COMMITWAIT_STALL_COMMITS=1000000` makes it the long run.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_stalls_on_real_threads() {
    let commits = std::env::var("COMMITWAIT_STALL_COMMITS").map_or(1000, |n| n.parse().unwrap());
    let log = Options::new().segment_bytes(64 << 10).buffer_bytes(64 << 10);
    for reader in READERS {
        run(reader, commits, &log.clone().flush_delay(Duration::from_secs(3600))).await;
    }
}
