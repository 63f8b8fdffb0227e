//! `status --prometheus`, read by the parser of Prometheus's own client library.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::node::{Node, command, stdout};
use crate::support::wait_until;

/// Prints each sample of the text in the first argument as `[name, type, labels, value]`.
const PARSE: &str = "import json, sys; from prometheus_client.parser import text_string_to_metric_families as parse; \
    print(json.dumps([[s.name, f.type, s.labels, s.value] for f in parse(sys.argv[1]) for s in f.samples]))";

#[test]
fn real_driver_prometheus_reads_every_metric_whatever_a_standby_is_called() {
    let (dir, name) = (tempdir().unwrap(), r#"a"\}{,é"#);
    let primary = Node::start(&dir, "primary --dir p --policy * --listen 127.0.0.1:0");
    let standby = Node::start(
        &dir,
        &format!("standby --dir s --name {name} --slot s --primary {}", primary.url()),
    );
    primary.commit("first");
    wait_until("the slot to move", || primary.status()["slots"][0]["held_bytes"] == 0);
    standby.freeze();
    primary.send("12345678");
    wait_until("a commit to wait", || {
        let status = primary.status();
        status["oldest_commit_seconds"].as_f64() > Some(0.0)
            && status["standbys"][0]["lag_bytes"] != 0
    });

    let text = stdout(&mut command(&dir, &format!("status {} --prometheus", primary.url())));
    let parsed = stdout(Command::new("/usr/bin/python3").args(["-c", PARSE, &text]));
    let samples: Vec<(String, String, Value, f64)> = serde_json::from_str(&parsed).unwrap();
    assert_eq!(samples.len(), text.lines().filter(|line| !line.starts_with('#')).count());
    let value = |metric: &str, kind: &str, labels: Value| {
        let found =
            samples.iter().find(|it| it.0 == format!("commitwait_{metric}") && it.2 == labels);
        found.filter(|it| it.1 == kind).unwrap_or_else(|| panic!("no {metric} in {text}")).3
    };
    let stream = || json!({ "name": name, "kind": "physical" });
    let lag = primary.status()["standbys"][0]["lag_bytes"].as_f64().unwrap();
    assert_eq!(value("standby_lag_bytes", "gauge", stream()), lag);
    assert_eq!(value("slot_held_bytes", "gauge", json!({ "slot": "s" })), lag);
    assert_eq!(value("role", "gauge", json!({ "role": "primary" })), 1.0);
    assert_eq!(
        ["epoch", "waiting_commits"].map(|metric| value(metric, "gauge", json!({}))),
        [1.0; 2]
    );
    assert!(value("standby_lag_seconds", "gauge", stream()) > 0.0);
    assert!(value("oldest_commit_age_seconds", "gauge", json!({})) > 0.0);
    for mode in ["write", "flush", "apply"] {
        let labels = json!({ "name": name, "kind": "physical", "mode": mode });
        assert!(value("standby_ack_lag_bytes", "gauge", labels) >= lag);
    }
    for histogram in ["commit_seconds", "sync_seconds"] {
        let of = |part: &str, labels| value(&format!("{histogram}_{part}"), "histogram", labels);
        assert!(of("count", json!({})) >= 1.0);
        assert_eq!(of("bucket", json!({ "le": "+Inf" })), of("count", json!({})));
    }
    assert!(value("log_flushes_total", "counter", json!({})) >= 2.0);
}
