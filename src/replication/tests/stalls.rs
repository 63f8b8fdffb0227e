//! One client, one reader and no keepalives: a sender that misses a wake-up sleeps for ever.

use std::time::Duration;

use super::*;
use crate::replication::wire::backend::Message;
use crate::replication::wire::frontend;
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
async fn run(reader: Reader, commits: u64, pause: Option<Duration>, log: Option<Options>) {
    let (p, a, b) = (Host::new(1), Host::new(2), Host::new(3));
    let options = log.clone().unwrap_or_else(tiny);
    // A log with threads of its own must not be driven as well.
    [&p, &a, &b].iter().for_each(|host| _ = host.flushing.send_replace(log.is_none()));
    let standby = |host: &Host, upstream: &Host, name: &str| {
        let mut builder = host.standby(upstream, name).log_options(options.clone());
        builder.settings.limits.idle_pause = pause;
        builder
    };
    let mut builder = p.primary("a").log_options(options.clone());
    builder.settings.limits.idle_pause = pause;
    let primary =
        p.lead(builder.send_early(matches!(reader, Reader::Physical { early: true }))).await;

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
                        frontend::put_reply(&mut client.0.output, Ack::flushed(start), false);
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
        if pause.is_some() {
            // Lands at each point of the pause in turn.
            tokio::time::sleep(Duration::from_millis(number % 45)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_between_nothing_to_send_and_sleeping_stalls_nothing() {
    for reader in READERS {
        run(reader, 200, Some(Duration::from_millis(20)), None).await;
    }
}

/// `COMMITWAIT_STALL_COMMITS=1000000` makes it the long run.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_stalls_on_real_threads() {
    let commits = std::env::var("COMMITWAIT_STALL_COMMITS").map_or(1000, |n| n.parse().unwrap());
    let log = Options::new().segment_bytes(64 << 10).buffer_bytes(64 << 10);
    for reader in READERS {
        run(reader, commits, None, Some(log.clone().flush_delay(Duration::from_secs(3600)))).await;
    }
}
