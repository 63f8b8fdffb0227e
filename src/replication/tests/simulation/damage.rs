//! A disk that lies: a file is shortened or deleted, or its tail rots. Or a node is started with old
//! settings.
//!
//! The nodes may then refuse to go on. But no node may destroy a commit that was still on its disk,
//! and whichever could notice a loss must say so.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tokio::time::sleep;

use super::cluster::Cluster;
use super::line::{Line, PrimaryLine, Setup};
use super::machine::{Machine, new_disk};
use super::network::Name;
use super::threads::{Watching, drive};
use super::world::{count, dawdle, note, number, one_in, pick};
use crate::replication::tests::{SEGMENT_BYTES, tiny};
use crate::replication::{AlertKind, Error, Node, Status};
use crate::sync::lock;
use crate::wal::format::names::Positioned::Segment;
use crate::wal::format::record::HEADER_BYTES;
use crate::{Lsn, wal};

type Files = BTreeMap<String, Vec<u8>>;
type Commit = (Range<Lsn>, Vec<u8>);

/// An address at which nothing runs.
const NOWHERE: Name = "nowhere";

impl Cluster {
    /// Harms one node, and returns `true` if the cluster still has every commit and can go on.
    pub(super) async fn survives_damage(&mut self) -> bool {
        for _ in 0..number(1..=6) {
            self.commit(number(1..=3));
            dawdle(20).await;
        }
        self.calm().await;
        let (leader, Status { name, .. }) = self.leader().unwrap();
        let victim = if one_in(2) { leader } else { self.any_member() };
        self.machines.iter_mut().for_each(Machine::crash);

        let commits = lock(&self.site.ledger).commits();
        let machine = &self.machines[victim];
        let had = in_log(&machine.disk.files(), &commits);
        machine.suffer().await;
        let left =
            Vec::from_iter(self.machines.iter().map(|it| in_log(&it.disk.files(), &commits)));

        // The victim is opened alone first, to see what it notices by itself.
        let line = if victim == leader {
            Line::Primary(PrimaryLine::default())
        } else {
            Line::standby_of(NOWHERE)
        };
        let opened = machine.open_unwatched(&line).await;
        let files = machine.disk.files();
        let lost = had.iter().find(|commit| !is_in_log(&files, commit));
        let is_whole = opened.is_ok()
            && wal::inspect_in(&machine.disk.dir()).is_ok_and(|report| report.damage.is_empty());
        match &opened {
            Err(error) => {
                note(machine.name, "refused to open", error);
                assert!(matches!(error.log_error(), Some(wal::Error::Damaged(_))), "{error}");
            }
            Ok(node) => {
                let is_noticed =
                    !is_whole || node.status().is_some_and(|it| warns_of_loss(machine, &it));
                assert!(lost.is_none() || is_noticed, "{} lost {lost:?}", machine.name);
            }
        }
        assert_nothing_destroyed(machine, &left[victim]);

        if is_whole && victim == leader {
            // It may have lost records that were shown, and a disk that lies excuses that.
            self.check_standbys_notice(leader, opened.as_ref().unwrap(), &left).await;
            return false;
        }
        if victim == leader && name.is_none() {
            return false;
        }
        let machine = &mut self.machines[victim];
        machine.replace_disk(
            if is_whole { machine.disk.clone() } else { new_disk() },
            Line::standby(),
        );
        self.mistakes.victim = Some(victim);
        count("came through damage");
        true
    }

    /// Points each standby at a primary that may have lost commits. One that has any of them must
    /// depose the primary, or else save them and say so.
    async fn check_standbys_notice(&self, leader: usize, primary: &Node, left: &[Vec<Commit>]) {
        let end = primary.status().unwrap().flushed;
        for index in (0..self.policies.members.len()).filter(|&index| index != leader) {
            let (machine, line) =
                (&self.machines[index], Line::standby_of(self.machines[leader].address));
            let standby = machine.open_unwatched(&line).await.unwrap();
            sleep(Duration::from_secs(10)).await;
            assert_nothing_destroyed(machine, &left[index]);
            if left[index].iter().all(|(range, _)| range.end <= end) {
                continue;
            }
            let Status { leading, alerts, .. } = primary.status().unwrap();
            if leading && alerts.iter().all(|alert| alert.kind != AlertKind::Copied) {
                assert!(warns_of_loss(machine, &standby.status().unwrap()), "{standby:?}");
            } else {
                count("a standby deposed a primary that lost commits");
            }
        }
    }
}

impl Machine {
    /// Returns the setup of a node that trims nothing, and that the ledger does not watch.
    fn unwatched(&self) -> Setup {
        let mut setup = Setup { applied: None, ..self.setup() };
        setup.settings.limits.retain_bytes = Some(u64::MAX);
        let drive = |wal: &wal::Wal| _ = tokio::spawn(drive(wal.clone(), 0));
        setup.transport = std::sync::Arc::new(Watching(setup.transport, drive));
        setup
    }

    async fn open_unwatched(&self, line: &Line) -> Result<Node, Error> {
        Ok(line.open(self.unwatched()).await?.0)
    }

    async fn suffer(&self) {
        let report = wal::inspect_in(&self.disk.dir()).unwrap();
        let (start, end) = (report.start.get(), report.end.get());
        let lsn = number(end.saturating_sub(pick(&[100, 2 * SEGMENT_BYTES])).max(start)..=end);
        let (file, offset) =
            (Segment.name(lsn - lsn % SEGMENT_BYTES), (lsn % SEGMENT_BYTES) as usize);
        let exists = self.disk.files().get(&file).is_some_and(|bytes| !bytes.is_empty());
        let what = match number(0..=4) {
            0 => {
                // The node runs once with settings that it has never had, and then with its own.
                let mut setup = self.unwatched();
                setup.settings.log =
                    tiny().segment_bytes(1 << 20).max_record_bytes(8).max_unsynced_bytes(1 << 20);
                drop(Line::standby_of(NOWHERE).open(setup).await.unwrap());
                "old settings"
            }
            _ if !exists => "spared",
            1 => {
                self.disk.corrupt(&file, |bytes| bytes.truncate(pick(&[0, offset, offset])));
                "file shortened"
            }
            2 => {
                self.disk.delete(&file);
                "file deleted"
            }
            _ => {
                self.disk.corrupt(&file, |bytes| bytes[offset] ^= 1 << number(0..=7));
                "rot in the tail"
            }
        };
        note(self.name, what, format_args!("{file} at {offset}"));
    }
}

fn warns_of_loss(machine: &Machine, status: &Status) -> bool {
    let has = |kind| status.alerts.iter().any(|alert| alert.kind == kind);
    // What an earlier take-over left behind says nothing of this damage.
    let is_loss = |name: &String| name.ends_with(".tail") && !name.starts_with("abandoned-");
    has(AlertKind::LogDamaged)
        || (has(AlertKind::TailSaved) && machine.disk.files().keys().any(is_loss))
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
