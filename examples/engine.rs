//! An engine with a log and a transport of its own, which leaves only the waiting to `Quorum`.
//!
//! The "network" is a channel each way, and one of the three standbys never answers.

use std::error::Error;
use std::sync::Mutex;

use commitwait::{Ack, AckError, Lsn, Mode, Quorum, Receipt, StandbyHandle, WaitError};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

struct Engine {
    quorum: Quorum,
    log: Mutex<Vec<String>>,
    links: Vec<UnboundedSender<String>>,
}

impl Engine {
    async fn commit(&self, record: String) -> Result<Receipt, WaitError> {
        let end = {
            let mut log = self.log.lock().unwrap();
            // A standby that has gone is the quorum's concern, not the sender's.
            self.links.iter().for_each(|link| _ = link.send(record.clone()));
            log.push(record);
            // A position is an exclusive end: entry 0 ends at 1.
            log.len() as u64
        };
        self.quorum.wait(end, Mode::Flush).await
    }
}

/// The other machine: it stores each record, and replies with how many it has.
async fn standby(mut records: UnboundedReceiver<String>, replies: UnboundedSender<Lsn>) {
    let mut log = Vec::new();
    while let Some(record) = records.recv().await {
        log.push(record);
        if replies.send(Lsn::new(log.len() as u64)).is_err() {
            return;
        }
    }
}

/// Reads one standby's replies, and releases once for all that have arrived.
async fn read_replies(
    mut standby: StandbyHandle,
    mut replies: UnboundedReceiver<Lsn>,
) -> Result<(), AckError> {
    while let Some(first) = replies.recv().await {
        let mut batch = standby.batch();
        batch.ack(Ack::flushed(first))?;
        while let Ok(next) = replies.try_recv() {
            batch.ack(Ack::flushed(next))?;
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let quorum = Quorum::new("ANY 2 (a, b, c)".parse()?);
    let _silent = quorum.connect("b")?;
    let mut links = Vec::new();
    for name in ["a", "c"] {
        let ((link, records), (reply, replies)) = (unbounded_channel(), unbounded_channel());
        tokio::spawn(standby(records, reply));
        tokio::spawn(read_replies(quorum.connect(name)?, replies));
        links.push(link);
    }
    let engine = Engine { quorum, log: Mutex::default(), links };

    let commits = (0..1000).map(|i| engine.commit(format!("record {i}")));
    let receipts = futures::future::try_join_all(commits).await?;
    assert!(receipts.iter().all(Receipt::is_replicated));
    assert_eq!(engine.quorum.released(Mode::Flush), Lsn::new(1000));
    println!("{:#?}", engine.quorum.counters());
    Ok(())
}

#[test]
fn commits_with_one_standby_silent() -> Result<(), Box<dyn Error>> {
    main()
}
