//! An operator who harms a node: restores it from an older copy, empties it, shortens or deletes a
//! file, lets its tail rot, or starts it with old settings.
//!
//! The nodes may then refuse to go on. But no node may destroy a commit that was still on its disk,
//! and whichever could notice a loss must say so.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::sleep;

use super::machine::Machine;
use super::operator::Cluster;
use super::world::{count, dawdle, note, number, one_in, pick};
use crate::replication::tests::{Host, SEGMENT_BYTES, tiny};
use crate::replication::{AlertKind, Error, ErrorKind, Primary, Status};
use crate::sync::lock;
use crate::wal::format::names::Positioned::Segment;
use crate::wal::format::record::HEADER_BYTES;
use crate::{Lsn, wal};

type Files = BTreeMap<String, Vec<u8>>;
type Commit = (Range<Lsn>, Vec<u8>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mishap {
    Restore,
    Empty,
    Shorten,
    Delete,
    Rot,
    OldSettings,
}

impl Cluster {
    /// Harms one node, and returns `true` if the cluster still has every commit and can go on.
    pub(super) async fn survives_mishap(&mut self) -> bool {
        use Mishap::*;

        let mishap = pick(&[Restore, Restore, Empty, Shorten, Delete, Rot, Rot, OldSettings]);
        let victim = if one_in(2) { self.leader } else { pick(&self.standbys_of(self.leader)) };
        let copy = self.machines[victim].disk.files();
        for _ in 0..number(1..=6) {
            self.commit(number(1..=3));
            dawdle(20).await;
        }
        self.calm().await;
        self.machines.iter_mut().for_each(Machine::crash);

        let commits = lock(&self.ledger).promised();
        let machine = &self.machines[victim];
        let had = in_log(&machine.disk.files(), &commits);
        machine.suffer(mishap, copy).await;
        let left: Vec<_> =
            self.machines.iter().map(|m| in_log(&m.disk.files(), &commits)).collect();

        // The victim is opened alone first, to see what it notices by itself.
        let opened = match victim == self.leader {
            true => self.reopen_primary(mishap).await.map(|primary| Some(primary.status())),
            false => machine.unwatched_standby("-").open().await.map(|standby| standby.status()),
        };
        let files = machine.disk.files();
        let lost: Vec<_> = had.into_iter().filter(|c| !is_in_log(&files, c)).collect();
        match (&opened, mishap) {
            (Err(error), _) => {
                note(machine.name, "refused to open", error);
                assert!(matches!(error.log_error(), Some(wal::Error::Damaged(_))), "{error}");
            }
            // A whole copy, or a whole absence, looks like a node that has been away.
            (Ok(_), Restore | Empty) => {}
            (Ok(status), _) => {
                let is_told = status.as_ref().is_some_and(warns_of_loss);
                let inspected = wal::inspect_in(&machine.disk.dir()).unwrap();
                let is_noticed = is_told || !inspected.damage.is_empty();
                assert!(lost.is_empty() || is_noticed, "{} lost {:?}", machine.name, lost[0].0);
            }
        }
        assert_nothing_destroyed(machine, &left[victim]);

        let is_whole = opened.is_ok()
            && wal::inspect_in(&machine.disk.dir()).is_ok_and(|r| r.damage.is_empty());
        if victim == self.leader && (!is_whole || !lost.is_empty() || mishap == Empty) {
            if opened.is_ok() && is_whole {
                self.check_standbys_notice(&left).await;
            }
            return false;
        }
        self.go_on_after(mishap, victim, is_whole)
    }

    /// Mends the victim as the manual says, if it needs that.
    fn go_on_after(&mut self, mishap: Mishap, victim: usize, is_whole: bool) -> bool {
        let machine = &mut self.machines[victim];
        machine.end(true);
        if victim != self.leader {
            if is_whole {
                machine.start_afresh()
            } else {
                machine.wipe()
            }
            machine.is_restored = true;
            // Until it has caught up, it lacks what it had acknowledged.
            lock(&self.ledger).forget_secured();
        } else if mishap != Mishap::OldSettings {
            // It may have lost records that were shown but never acknowledged.
            return false;
        }
        count("came through a mishap");
        true
    }

    async fn reopen_primary(&self, mishap: Mishap) -> Result<Primary, Error> {
        let builder = self.machines[self.leader].unwatched_primary();
        let policy = (mishap == Mishap::Empty).then(|| lock(&self.ledger).policy());
        policy.into_iter().fold(builder, |builder, policy| builder.policy(policy)).open().await
    }

    /// Points each standby at a primary that has lost commits. One that has any of them must refuse
    /// the primary, or else save them and say so.
    async fn check_standbys_notice(&self, left: &[Vec<Commit>]) {
        let leader = &self.machines[self.leader];
        let driver = Host::new(0);
        let primary = driver.lead(leader.unwatched_primary()).await;
        for index in self.standbys_of(self.leader) {
            let machine = &self.machines[index];
            let standby = driver.follow(machine.unwatched_standby(leader.name)).await;
            sleep(Duration::from_secs(10)).await;
            assert_nothing_destroyed(machine, &left[index]);

            let has_other_log = standby.wal().is_some_and(|log| log.id() != primary.wal().id());
            let is_lost = |(range, _): &Commit| has_other_log || range.end > primary.wal().end();
            if !left[index].iter().any(is_lost) {
                continue;
            }
            match tokio::task::unconstrained(standby.stopped()).now_or_never() {
                Some(stopped) => {
                    assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Diverged);
                    count("a standby refused a primary that lost commits");
                }
                None => assert!(warns_of_loss(&standby.status().unwrap()), "{standby:?}"),
            }
        }
    }
}

impl Machine {
    async fn suffer(&self, mishap: Mishap, copy: Files) {
        let report = wal::inspect_in(&self.disk.dir()).unwrap();
        let (start, end) = (report.start.get(), report.end.get());
        let lsn = number(end.saturating_sub(pick(&[100, 2 * SEGMENT_BYTES])).max(start)..=end);
        let (file, offset) =
            (Segment.name(lsn - lsn % SEGMENT_BYTES), (lsn % SEGMENT_BYTES) as usize);
        let exists = self.disk.files().get(&file).is_some_and(|bytes| !bytes.is_empty());
        let what = match mishap {
            Mishap::Restore => {
                self.disk.restore(copy);
                "restored from a copy"
            }
            Mishap::Empty => {
                self.disk.restore(Files::new());
                "emptied"
            }
            Mishap::OldSettings => {
                // The node runs once with settings that it has never had, and then with its own.
                let mut builder = self.unwatched_standby("-");
                builder.settings.log =
                    tiny().segment_bytes(1 << 20).max_record_bytes(8).max_unsynced_bytes(1 << 20);
                drop(builder.open().await.unwrap());
                "old settings"
            }
            _ if !exists => "spared",
            Mishap::Shorten => {
                self.disk.corrupt(&file, |bytes| bytes.truncate(pick(&[0, offset, offset])));
                "file shortened"
            }
            Mishap::Delete => {
                self.disk.delete(&file);
                "file deleted"
            }
            Mishap::Rot => {
                self.disk.corrupt(&file, |bytes| bytes[offset] ^= 1 << number(0..=7));
                "rot in the tail"
            }
        };
        note(self.name, what, format_args!("{file} at {offset}"));
    }
}

fn warns_of_loss(status: &Status) -> bool {
    let kinds = [AlertKind::TailSaved, AlertKind::LogDamaged];
    status.alerts.iter().any(|alert| kinds.contains(&alert.kind))
}

/// Checks that each of `commits` is still in the machine's log, or else in a tail file.
fn assert_nothing_destroyed(machine: &Machine, commits: &[Commit]) {
    let files = machine.disk.files();
    for (range, payload) in commits.iter().filter(|commit| !is_in_log(&files, commit)) {
        let mut tails = files.iter().filter(|(name, _)| name.ends_with(".tail"));
        let is_saved = tails.any(|(_, tail)| tail.windows(payload.len()).any(|b| b == payload));
        let start = machine.disk.dir().require_control().unwrap().start;
        assert!(is_saved || range.start.get() < start, "{} destroyed {range:?}", machine.name);
        count(if is_saved {
            "a lost commit is in a tail file"
        } else {
            "an old trim was finished"
        });
    }
}

fn in_log(files: &Files, commits: &[Commit]) -> Vec<Commit> {
    commits.iter().filter(|commit| is_in_log(files, commit)).cloned().collect()
}

/// Returns `true` if the commit's payload is at its place in the segments.
fn is_in_log(files: &Files, (range, payload): &Commit) -> bool {
    let (mut lsn, mut rest) = (range.start.get() + HEADER_BYTES as u64, &payload[..]);
    while !rest.is_empty() {
        let offset = lsn % SEGMENT_BYTES;
        let part;
        (part, rest) = rest.split_at(rest.len().min((SEGMENT_BYTES - offset) as usize));
        let held = files.get(&Segment.name(lsn - offset)).and_then(|f| f.get(offset as usize..));
        if !held.is_some_and(|held| held.starts_with(part)) {
            return false;
        }
        lsn += part.len() as u64;
    }
    true
}
