//! The forms in which the feature `serde` writes and reads values.

#![cfg(all(feature = "serde", feature = "replication", feature = "postgres"))]

use std::fmt::Debug;

use commitwait::postgres::Token;
use commitwait::replication::{self, AlertKind, Durability, NoVoteKind, Primary, StreamKind};
use commitwait::{Ack, Lsn, Mode, Policy, Quorum, Status};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json, to_value};

#[track_caller]
fn check<T>(value: T, written: &str, also_read: Value, refused: Value)
where
    T: Serialize + DeserializeOwned + PartialEq + Debug,
{
    assert_eq!(to_value(&value).unwrap(), written);
    for form in [json!(written), also_read] {
        assert_eq!(from_value::<T>(form).unwrap(), value);
    }
    from_value::<T>(refused).unwrap_err();
}

#[test]
fn settings_are_written_as_they_print_and_read_as_people_type_them() {
    check(Lsn::new(0x1_0000_00AB), "1/AB", json!(" 1/ab\r\n"), json!("1"));
    check(Lsn::new(16), "0/10", json!(16), json!(-16));
    check(Mode::Apply, "apply", json!("Remote_Apply\n"), json!("off"));
    check(Durability::On, "on", json!(" FLUSH"), json!("maybe"));
    check(Policy::none(), "", json!(""), json!(" "));
    let policy = "ANY 1 (a) AND FIRST 1 (\"b-1\")";
    let typed = json!("any 1(a)\r\nand first 1(\"b-1\")\n");
    check(policy.parse::<Policy>().unwrap(), policy, typed, json!("a AND b"));
    let token = "7301234567890123456:0000000A:16/B374D848";
    check(
        token.parse::<Token>().unwrap(),
        token,
        json!(format!("{token}\n")),
        json!("16/B374D848"),
    );

    let error = from_value::<Policy>(json!("ANY 1 (a) AND")).unwrap_err();
    assert!(error.to_string().contains("at character 14"), "{error}");
}

#[test]
fn a_quorums_status_has_the_names_of_its_fields() {
    let quorum = Quorum::new("a".parse().unwrap());
    let mut a = quorum.connect("a").unwrap();
    a.ack(Ack::flushed(16)).unwrap();
    let ack = json!({ "write": "0/10", "flush": "0/10", "apply": "0/0" });
    let standby =
        json!({ "name": "a", "ack": ack, "priority": 1, "state": "sync", "replaced": false });
    let status = json!({ "policy": "FIRST 1 (a)", "released": ack, "standbys": [standby] });
    assert_eq!(to_value(quorum.status()).unwrap(), status);
    assert_eq!(from_value::<Status>(status).unwrap().standbys, quorum.status().standbys);
    assert_eq!(to_value(quorum.counters()).unwrap()["releases"], 1);
}

#[tokio::test]
async fn a_nodes_status_is_read_back_with_kinds_from_a_later_release() {
    let dir = tempfile::tempdir().unwrap();
    let primary = Primary::builder(&dir).policy("a".parse().unwrap()).open().await.unwrap();
    primary.create_slot("s", StreamKind::Logical).await.unwrap();
    let status = primary.status();
    let written = to_value(&status).unwrap();
    assert_eq!(written["log_id"], status.log_id.to_string());
    let words = [&written["role"], &written["slots"][0]["kind"], &written["alerts"][0]["kind"]];
    assert_eq!(words, ["primary", "logical", "too_few_voters"]);
    let read: replication::Status = from_value(written).unwrap();
    assert_eq!(format!("{read:?}"), format!("{status:?}"));

    assert_eq!(from_value::<AlertKind>(json!("new")).unwrap(), AlertKind::Other);
    assert_eq!(to_value(NoVoteKind::StartsLate).unwrap(), NoVoteKind::StartsLate.to_string());
}
