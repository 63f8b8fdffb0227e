//! Each state in which commits cannot pass, or data is at risk, has one event and shows in status.

use super::scripted::Scripted;
use super::*;
use crate::Mode;
use crate::replication::{AlertKind, ApplyFrom, StandbyState, Status, StreamKind};
use crate::wal::storage::memory::Fault;
use Durability::{Local, Off, On};

#[track_caller]
fn alert(status: &Status, kind: AlertKind) -> &str {
    let found = status.alerts.iter().find(|alert| alert.kind == kind);
    &found.unwrap_or_else(|| panic!("no {kind} in {:?}", status.alerts)).message
}

async fn remote_status(host: &Host) -> Status {
    host.client().await.unwrap().status().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_node_that_has_damage_reports_it_until_the_file_is_repaired() {
    events::record();
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("")).await;
    let end = fill(&primary, 30).await;
    let name = format!("{:016X}.wal", FIRST.get() + 3 * SEGMENT_BYTES);
    let flip = || p.disk.corrupt(&name, |bytes| bytes[1500] ^= 1);
    flip();

    let standby = a.follow(a.standby(&p, "a")).await;
    settle().await;
    let place = format!("{name} is damaged at offset 920");
    assert!(events::only("the log is damaged").contains(&place));
    assert!(alert(&remote_status(&p).await, AlertKind::LogDamaged).contains(&place));
    assert!(alert(&remote_status(&a).await, AlertKind::NotStreaming).contains(&place));

    flip();
    soon(standby.applied().wait(end)).await.unwrap();
    assert_eq!([primary.status().alerts, standby.status().unwrap().alerts], [[], []]);
}

#[tokio::test(start_paused = true)]
async fn only_commits_count_as_blocked() {
    events::record();
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    let _standby = a.follow(a.standby(&p, "a")).await;
    let end = commit(&primary, "x", On).await.lsn();
    tokio::spawn(primary.watermark(Mode::Flush).wait_owned(end.get() + 1000));
    settle().await;
    assert_eq!((events::matching("commit"), primary.status().alerts), (vec![], vec![]));

    for (stuck, reason) in [(&a, "\"a\" is behind"), (&p, "the local disk")] {
        events::record();
        stuck.flushing.send_replace(false);
        let end = commit(&primary, "y", Off).await.lsn();
        let look = async {
            settle().await;
            assert!(events::only("mode=flush").contains("commits are blocked waiting=1 "));
            assert!(alert(&primary.status(), AlertKind::CommitsBlocked).contains(reason));
            stuck.flushing.send_replace(true);
        };
        tokio::join!(primary.wait(end, On), look).0.unwrap();
        settle().await;
        assert_eq!(primary.status().alerts, []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_cannot_be_met_is_forced_with_a_warning() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("")).await;
    let _standby = a.follow(a.standby(&p, "a")).await;
    for (policy, reason) in [
        ("ANY 3 (a, b)", "needs 3 standbys but names only 2"),
        ("ANY 2 (a, A)", "needs 2 standbys but names only 1"),
        ("ANY 2 (a, typo)", "typo"),
        ("ANY 2 (*)", "1 of the 2 needed are voting"),
    ] {
        settle().await;
        events::record();
        primary.force_policy(policy.parse().unwrap()).await.unwrap();
        settle().await;
        assert!(events::only("no commit can pass").contains(reason), "{policy}");
        assert!(alert(&remote_status(&p).await, AlertKind::TooFewVoters).contains(reason));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_slot_and_a_stopped_standby_give_one_event_each() {
    events::record();
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("").max_held_bytes(0)).await;
    let standby = a.follow(a.standby(&p, "a").slot("s")).await;
    settle().await;
    standby.shutdown().await.unwrap();
    for _ in 0..2 {
        primary.trim(fill(&primary, 3).await).await.unwrap();
    }
    assert!(events::only("a slot is lost").contains("too far behind"));
    assert!(alert(&primary.status(), AlertKind::SlotLost).contains("slot s"));

    let other = Host::new(3);
    let _other = other.lead(other.primary("")).await;
    let message = refusal(&a.follow(a.standby(&other, "a")).await, ErrorKind::Diverged).await;
    assert!(events::only("the standby has stopped").contains(&message));
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_log_has_stopped_still_says_why() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("")).await;
    p.disk.inject(0, Fault::Error);
    soon(primary.commit("x", Local)).await.unwrap_err();
    assert!(alert(&remote_status(&p).await, AlertKind::LogStopped).contains("injected fault"));
}

#[tokio::test(start_paused = true)]
async fn a_standby_saves_what_a_rolled_back_primary_lacks_and_says_that_it_may_be_acknowledged() {
    events::record();
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a").send_early(true)).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    settle().await;
    let snapshot = p.disk.snapshot();
    commit(&primary, "acknowledged", On).await;
    p.crash(primary);
    a.crash(standby);
    // The power cut has also taken the standby's last confirmation, and its word of the release.
    a.disk.corrupt("confirmed", Vec::clear);
    a.disk.delete("progress.meta");
    p.disk.roll_back(&snapshot);

    let primary = p.lead(p.primary("a")).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    commit(&primary, "another", On).await;
    let (name, tail) =
        a.disk.files().into_iter().find(|(name, _)| name.ends_with(".tail")).unwrap();
    assert!(tail.windows(12).any(|bytes| bytes == b"acknowledged"));
    let event = events::only("discarding");
    assert!(event.contains(&name) && event.contains("may have been"), "{event}");
    assert!(alert(&standby.status().unwrap(), AlertKind::TailSaved).contains(&name));

    a.disk.delete(&name);
    assert_eq!(remote_status(&a).await.alerts, []);
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_comes_back_emptied_and_a_restart_with_an_old_policy_are_reported() {
    events::record();
    let (p, a, emptied) = (Host::new(1), Host::new(2), Host::new(3));
    let primary = p.lead(p.primary("a")).await;
    for host in [&a, &a, &emptied] {
        assert_eq!(events::matching("a standby lacks"), [""; 0]);
        let standby = host.follow(host.standby(&p, "a")).await;
        commit(&primary, "x", On).await;
        standby.shutdown().await.unwrap();
        settle().await;
    }
    assert!(events::only("a standby lacks what it had acknowledged").contains("emptied"));

    primary.force_policy("b".parse().unwrap()).await.unwrap();
    p.crash(primary);
    let _primary = p.lead(p.primary("a")).await;
    assert!(events::only("replaces the stored one").contains("FIRST 1 (b)"));
}

#[tokio::test(start_paused = true)]
async fn applying_a_trimmed_log_from_its_start_fails_unless_the_oldest_record_is_asked_for() {
    events::record();
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("")).await;
    primary.trim(commit(&primary, "trimmed", Local).await.lsn()).await.unwrap();
    commit(&primary, "kept", Local).await;
    let open = async |from| {
        let (standby, applier) = a.standby(&p, "a").open_applying_from(from).await?;
        Ok::<_, crate::replication::Error>((a.attend(standby), applier))
    };

    let (standby, mut applier) = open(ApplyFrom::Beginning).await.unwrap();
    assert_eq!(soon(applier.next()).await.unwrap_err().kind(), ErrorKind::Trimmed);
    standby.shutdown().await.unwrap();
    for from in [ApplyFrom::Beginning, ApplyFrom::After(Lsn::ZERO)] {
        assert_eq!(open(from).await.unwrap_err().kind(), ErrorKind::Trimmed);
    }

    let (standby, mut applier) = a.apply(a.standby(&p, "a"), Lsn::ZERO).await;
    assert_eq!(soon(applier.next()).await.unwrap_err().kind(), ErrorKind::Trimmed);
    standby.shutdown().await.unwrap();

    let (_standby, mut applier) = open(ApplyFrom::Oldest).await.unwrap();
    assert_eq!(soon(applier.next()).await.unwrap().unwrap().data(), b"kept");
    events::only("applying from the oldest record of a trimmed log");
}

#[tokio::test(start_paused = true)]
async fn a_record_that_was_trimmed_under_the_empty_policy_is_never_reported_as_replicated() {
    for restarts in [false, true] {
        let (p, a) = (Host::new(1), Host::new(2));
        let mut primary = p.lead(p.primary("")).await;
        let trimmed = commit(&primary, "trimmed", On).await.lsn();
        let kept = commit(&primary, "kept", On).await.lsn();
        primary.trim(trimmed).await.unwrap();
        if !restarts {
            primary.set_policy("a".parse().unwrap()).await.unwrap();
        }
        let _standby = a.follow(a.standby(&p, "a")).await;
        for round in 0..2 {
            if restarts || round == 1 {
                p.crash(primary);
                primary = p.lead(p.primary("a")).await;
            }
            assert_eq!(soon(primary.wait(kept, On)).await.unwrap(), On);
            for outcome in
                [soon(primary.wait(trimmed, On)).await, primary.wait_blocking(trimmed, On)]
            {
                assert_eq!(outcome.unwrap_err().kind(), crate::WaitErrorKind::Unverified);
            }
            primary.trim(kept).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn slots_are_created_and_dropped_by_a_client_and_by_the_node() {
    let p = Host::new(1);
    let primary = p.lead(p.primary("")).await;
    let mut client = p.client().await.unwrap();
    assert_eq!(client.create_slot("s", StreamKind::Physical).await.unwrap(), FIRST);
    let end = commit(&primary, "x", Local).await.lsn();
    assert_eq!(primary.create_slot("l", StreamKind::Logical).await.unwrap(), end);
    for name in ["s", "Upper", "s\" PHYSICAL --"] {
        let error = client.create_slot(name, StreamKind::Physical).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }

    let user = Scripted::stream(&p, "user", format!("SLOT s {FIRST}")).await;
    assert_eq!(client.drop_slot("s").await.unwrap_err().kind(), ErrorKind::Unavailable);
    drop(user);
    settle().await;
    client.drop_slot("l").await.unwrap();
    primary.drop_slot("s").await.unwrap();
    assert_eq!(client.status().await.unwrap().slots, []);
}

#[tokio::test(start_paused = true)]
async fn a_standbys_status_shows_the_state_of_its_connection() {
    let (p, a) = (Host::new(1), Host::new(2));
    let primary = p.lead(p.primary("a")).await;
    let standby = a.follow(a.standby(&p, "a")).await;
    commit(&primary, "x", On).await;
    assert_eq!(remote_status(&p).await.state, None);
    assert_eq!(remote_status(&a).await.state, Some(StandbyState::Streaming));

    p.crash(primary);
    settle().await;
    assert_eq!(standby.status().unwrap().state, Some(StandbyState::Retrying));
    let _accepts_nothing = p.port.bind();
    settle().await;
    assert_eq!(standby.status().unwrap().state, Some(StandbyState::Connecting));
    standby.shutdown().await.unwrap();
    assert_eq!(standby.status().unwrap().state, Some(StandbyState::Stopped));
}
