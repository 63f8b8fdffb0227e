//! A primary's policy: expressions, and what is stored.

use super::*;
use crate::replication::AlertKind;
use crate::{Mode, Policy, SyncState, WaitErrorKind};
use Durability::{Local, On};

#[tokio::test(start_paused = true)]
async fn an_expression_is_set_live_shown_and_stored() {
    events::record();
    let [p, a, c] = [1, 2, 3].map(Host::new);
    let primary = p.lead(p.primary("")).await;
    let policy: Policy = "ANY 1 (a, b) AND FIRST 1 (d, c)".parse().unwrap();
    p.client().await.unwrap().set_policy(&policy).await.unwrap();
    let _a = a.follow(a.standby(&p, "a")).await;
    let end = commit(&primary, "x", Local).await.lsn();
    let error = primary.wait_timeout(end, On, Duration::from_secs(5)).await.unwrap_err();
    assert_eq!(error.kind(), WaitErrorKind::TimedOut);

    let reason = format!(
        "the policy is {policy}; the operand FIRST 1 (d, c) is short; \"d\" is not connected; \
         \"c\" is not connected; 0 of the 1 needed are voting"
    );
    assert!(events::only("commits are blocked").contains(&reason));
    let status = p.client().await.unwrap().status().await.unwrap();
    assert_eq!((&status.policy, status.alerts[0].kind), (&policy, AlertKind::TooFewVoters));
    assert_eq!(status.alerts[0].message, reason);

    p.crash(primary);
    let primary = p.lead(p.bare_primary().listen(listen())).await;
    let _c = c.follow(c.standby(&p, "c")).await;
    assert_eq!(primary.wait_timeout(end, On, Duration::from_secs(60)).await.unwrap(), On);
    let parts = ["a", "c"].map(|name| stream(&primary, name).map(|s| (s.state, s.priority)));
    assert_eq!(parts, [Some((SyncState::Quorum, 1)), Some((SyncState::Sync, 2))]);

    a.flushing.send_replace(false);
    let end = commit(&primary, "y", Local).await.lsn();
    settle().await;
    let reason = primary.status().explain_wait(end, Mode::Flush);
    assert!(reason.contains("operand ANY 1 (a, b) is short") && reason.contains("\"a\" is behind"));
    assert_eq!(reason.matches("is short").count(), 1, "{reason}");
}

#[tokio::test(start_paused = true)]
async fn an_operand_that_names_too_few_is_reported_only_if_it_is_needed() {
    let [p, a] = [1, 2].map(Host::new);
    let primary = p.lead(p.primary("ANY 1 (a) OR ANY 2 (b, B)")).await;
    let _a = a.follow(a.standby(&p, "a")).await;
    settle().await;
    assert_eq!(primary.status().alerts, []);
    primary.force_policy("ANY 1 (a) AND ANY 2 (b, B)".parse().unwrap()).await.unwrap();
    let message = &primary.status().alerts[0].message;
    assert!(message.starts_with("the operand ANY 2 (b, B) needs 2 standbys but names only 1"));
}

#[tokio::test(start_paused = true)]
async fn an_initial_policy_applies_only_to_a_log_that_has_none_in_force() {
    let [p, a] = [1, 2].map(Host::new);
    let initial = |host: &Host, text: &str| {
        host.bare_primary().initial_policy(text.parse().unwrap()).listen(listen())
    };
    p.crash(p.lead(initial(&p, "a")).await);
    let primary = p.lead(initial(&p, "b")).await;
    assert_eq!(primary.policy().to_string(), "FIRST 1 (a)");
    primary.set_policy(Policy::none()).await.unwrap();
    p.crash(primary);
    let primary = p.lead(initial(&p, "a")).await;
    assert!(primary.policy().is_none());
    p.crash(primary);
    let primary = p.lead(initial(&p, "b").policy("a".parse().unwrap())).await;

    let standby = a.follow(a.standby(&p, "a")).await;
    commit(&primary, "x", On).await;
    standby.shutdown().await.unwrap();
    let promoted = a.lead(initial(&a, "p").promote(true)).await;
    assert_eq!(promoted.policy().to_string(), "FIRST 1 (p)");
}
