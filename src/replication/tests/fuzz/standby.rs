//! A standby or a client, which hears a real primary through a [`Relay`].

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::super::scripted::Scripted;
use super::super::{FIRST, Host, soon, tiny};
use super::relay::Relay;
use super::{PEER_TIMEOUT, STEPS_MAX, listen, password, simulate};
use crate::fuzz::{Input, reach};
use crate::replication::{Applier, Durability, Error, ErrorKind, Primary};
use crate::wal::format::record::framed_bytes;
use crate::wal::replica::Follower;
use crate::{Lsn, Mode, wal};

/// A record, and where it ends.
type Entry = (Lsn, Vec<u8>);

pub(crate) fn standby(input: &mut Input<'_>) {
    simulate(async || {
        let plot = &mut Input::new(input.bytes(STEPS_MAX));
        let (p, s, password) = (Host::new(1), Host::new(2), password(plot));
        let sends_early = plot.one_in(2);
        let lead = async || {
            let builder = p.primary("a").peer_timeout(Some(PEER_TIMEOUT));
            p.lead(builder.listen(listen(password)).send_early(sends_early)).await
        };
        let mut primary = lead().await;
        let relay = Relay::new(&p, primary.wal().id());
        let builder = s.standby_at(&relay.port, relay.url(), "a").apply_unreleased(!plot.one_in(4));
        let (standby, applier) = s.apply(builder.peer_timeout(Some(PEER_TIMEOUT)), Lsn::ZERO).await;

        let (mut written, applied) = (BTreeSet::new(), RefCell::new(Vec::new()));
        // A primary gives way to a standby that has records which it lacks, as forged ones are.
        let is_misled = |primary: &Primary| {
            let has_given_way = !primary.status().is_leading();
            assert!(!has_given_way || relay.has_lied.get(), "deposed by the truth: {primary:?}");
            has_given_way
        };
        let story = async {
            while !plot.is_empty() && !is_misled(&primary) {
                match plot.below(16) {
                    0..10 => append(&primary, plot, &mut written).await,
                    10..14 => sleep(Duration::from_millis(plot.pick(&[1, 50, 6000]))).await,
                    14 => _ = p.flushing.send_replace(false),
                    _ => {
                        p.crash(primary);
                        primary = lead().await;
                    }
                }
            }
            // Once the tampering stops, a standby that was told no lasting lie catches up or stops.
            relay.is_calm.set(true);
            p.flushing.send_replace(true);
            let end = match soon(primary.commit("last", Durability::Local)).await {
                Ok(commit) => commit.lsn(),
                Err(error) => return assert!(is_misled(&primary), "{error}"),
            };
            written.insert((end, b"last".to_vec()));
            match timeout(4 * PEER_TIMEOUT, standby.applied().wait(end)).await {
                Ok(Ok(_)) => reach("a standby that catches up"),
                Ok(Err(_)) => reach("a standby that stops"),
                Err(_) => assert!(relay.has_lied.get(), "stuck: {standby:?}, {primary:?}"),
            }
        };
        let applying = async {
            // A false start of the primary's log makes the standby start its own again.
            if let Err(error) = apply(applier, &applied).await {
                assert!(error.kind() == ErrorKind::Trimmed && relay.has_lied.get(), "{error}");
            }
        };
        let beside = async { tokio::join!(biased; relay.run(input), applying) };
        tokio::select! { biased; () = story => {}, _ = beside => {} }

        let applied = applied.into_inner();
        assert!(applied.is_sorted_by(|a, b| a.0 < b.0), "records came twice, or out of order");
        if !relay.has_forged.get() {
            assert!(applied.iter().all(|record| written.contains(record)), "a record is made up");
        } else if applied.iter().any(|record| !written.contains(record)) {
            reach("a forged record that is applied");
        }
        s.crash(standby);
        check_log(&s, &applied);
    });
}

/// Appends a unit. It may find no room, if the primary's disk is held up, or a primary that has
/// given way.
async fn append(primary: &Primary, plot: &mut Input<'_>, written: &mut BTreeSet<Entry>) {
    let data = vec![written.len() as u8; plot.pick(&[0, 5, 100, 1900])];
    let unit = vec![&data; plot.pick(&[1, 2])];
    if let Ok(Ok(range)) = timeout(PEER_TIMEOUT, primary.wal().append_unit(&unit)).await {
        let (start, size) = (range.start.get(), framed_bytes(data.len() as u64));
        written.extend((1..=unit.len() as u64).map(|n| (Lsn::new(start + n * size), data.clone())));
    }
}

async fn apply(mut applier: Applier, applied: &RefCell<Vec<Entry>>) -> Result<(), Error> {
    while let Some(record) = applier.next().await? {
        let end = record.end();
        applied.borrow_mut().push((end, record.data().into()));
        applier.mark_applied(end);
    }
    Ok(())
}

/// Whatever a standby was told, its log is sound after a power cut, and has all that it applied.
fn check_log(host: &Host, applied: &[Entry]) {
    let follower = match Follower::open(&host.disk.dir(), &tiny()) {
        Err(wal::Error::NotFound { .. }) => return assert!(applied.is_empty()),
        opened => opened.unwrap(),
    };
    assert_eq!(wal::inspect_in(&host.disk.dir()).unwrap().damage, []);
    let end = follower.wal().end();
    assert!(applied.last().is_none_or(|record| record.0 <= end), "the log ends at {end}");
}

pub(crate) fn client(input: &mut Input<'_>) {
    simulate(async || {
        let (p, password) = (Host::new(1), password(input));
        let primary = p.lead(p.primary("ANY 2 (a, b)").listen(listen(password))).await;
        let mut streams = Vec::new();
        if password.is_none() {
            let mut physical = Scripted::connect(&p, "a").await;
            physical.query("CREATE_REPLICATION_SLOT s PHYSICAL").await.unwrap();
            physical.query(&format!("START_REPLICATION SLOT s {FIRST}")).await.unwrap();
            streams.extend([physical, Scripted::stream(&p, "b", "LOGICAL 0/0").await]);
        }
        let relay = Relay::new(&p, primary.wal().id());
        let story = async {
            let Ok(mut client) = soon(relay.port.client(relay.url())).await else { return };
            for _ in 0..2 {
                match soon(client.status()).await {
                    Ok(status) => {
                        reach(if relay.has_lied.get() { "a false status" } else { "a status" });
                        let explanation = status.explain_wait(Lsn::MAX, Mode::Flush);
                        assert!(explanation.contains(&status.policy.to_string()));
                    }
                    Err(_) => reach("an error"),
                }
                _ = soon(client.set_policy(&primary.policy())).await;
            }
        };
        tokio::select! { biased; () = story => {}, () = relay.run(input) => {} }
    });
}

#[test]
fn no_server_harms_a_standby() {
    let milestones =
        ["a standby that catches up", "a standby that stops", "a forged record that is applied"];
    crate::fuzz::run_seeded(standby, 300, &milestones);
}

#[test]
fn no_server_harms_a_client() {
    crate::fuzz::run_seeded(client, 200, &["a status", "a false status", "an error"]);
}
