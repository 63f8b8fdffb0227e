//! Agreement with PostgreSQL, as recorded in `tests/data/`.

use std::collections::BTreeMap;

use commitwait::{Ack, Mode, Policy, Quorum, StandbyHandle};
use serde_json::{Value, json};

fn lines(file: &str) -> Vec<Value> {
    file.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_string_parses_as_in_postgresql() {
    let cases = lines(include_str!("data/standby_names.jsonl"));
    assert_eq!(cases.len(), 177);
    for case in cases {
        let text = case["setting"].as_str().unwrap();
        let parsed = text.parse::<Policy>();
        let Some(complaint) = case["error"].as_str() else {
            assert_eq!(parsed, Ok(recorded_policy(&case)), "{text:?}");
            continue;
        };

        let error = parsed.expect_err(text);
        let rest = &text[error.offset().unwrap()..];
        let same_place = match complaint.strip_prefix("syntax error at or near \"") {
            Some(token) => rest.starts_with(token.strip_suffix('"').unwrap()),
            None if complaint.starts_with("syntax error at end") => rest.is_empty(),
            None if complaint.starts_with("unterminated") => {
                error.to_string().contains("never closed")
            }
            None => error.to_string().contains("number of standbys must be"),
        };
        assert!(same_place, "{text:?}: {error}, against {complaint}");
    }
}

fn recorded_policy(case: &Value) -> Policy {
    let Some(method) = case["method"].as_str() else {
        return Policy::none();
    };
    let count = case["num"].as_u64().unwrap() as usize;
    let names = case["names"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
    if method == "any" { Policy::any(count, names) } else { Policy::first(count, names) }.unwrap()
}

#[test]
fn every_step_releases_as_in_postgresql() {
    let mut steps = 0;
    for scenario in lines(include_str!("data/release_scenarios.jsonl")) {
        let quorum = Quorum::builder(Policy::none()).count_duplicate_names(true).build();
        let mut standbys = BTreeMap::new();
        for step in scenario["steps"].as_array().unwrap() {
            play(step, &quorum, &mut standbys);
            let recorded = json!([step["prio"], step["state"], step["eager"]]);
            assert_eq!(observe(&quorum, &standbys), recorded, "{}: {step}", scenario["name"]);
            steps += 1;
        }
    }
    assert_eq!(steps, 3634);
}

fn play(step: &Value, quorum: &Quorum, standbys: &mut BTreeMap<u64, StandbyHandle>) {
    let text = |key: &str| step[key].as_str();
    let conn = || step["conn"].as_u64().unwrap();
    match text("op").unwrap() {
        "set" => quorum.set_policy(text("setting").unwrap().parse().unwrap()),
        "connect" => {
            let name = text("known_as").or(text("name")).unwrap();
            standbys.insert(conn(), quorum.connect(name).unwrap());
        }
        "reply" => {
            let [write, flush, apply] = [0, 1, 2].map(|i| step["pos"][i].as_u64().unwrap().into());
            standbys.get_mut(&conn()).unwrap().ack(Ack { write, flush, apply }).unwrap();
        }
        "disconnect" => drop(standbys.remove(&conn()).unwrap()),
        op => panic!("unknown step {op}"),
    }
}

fn observe(quorum: &Quorum, standbys: &BTreeMap<u64, StandbyHandle>) -> Value {
    let seats = standbys.keys().next_back().map_or(0, |last| last + 1);
    let seats = || (0..seats).map(|conn| standbys.get(&conn));
    let initial = |standby: &StandbyHandle| standby.state().to_string().remove(0);
    let released = [Mode::Write, Mode::Flush, Mode::Apply].map(|mode| quorum.released(mode).get());
    json!([
        seats().map(|seat| seat.map_or(0, StandbyHandle::priority)).collect::<Vec<_>>(),
        seats().map(|seat| seat.map_or('-', initial)).collect::<String>(),
        released,
    ])
}
