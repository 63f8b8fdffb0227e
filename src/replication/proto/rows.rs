//! The results of `SHOW` and of our own commands, as rows of text.

use serde::Serialize;
use serde_json::Value;

use super::wire::backend::Row;
use super::wire::to_json;

/// The most that one row holds of a value in JSON, which is well below the limit of a message.
const JSON_ROW_BYTES: usize = 256 << 10;

// Each of these is a field's name in the serde form of its type.
pub(crate) const STATUS: &[&str] = &[
    "role",
    "state",
    "name",
    "log_id",
    "term",
    "promised",
    "leading",
    "counts",
    "epoch",
    "start",
    "flushed",
    "policy",
    "settled",
    "in_force",
    "released",
    "waiting_commits",
    "oldest_commit_seconds",
    "alerts",
    "lags",
];
pub(crate) const STREAMS: &[&str] = &[
    "name",
    "kind",
    "slot",
    "state",
    "sent",
    "write",
    "flush",
    "apply",
    "lag_bytes",
    "lag_seconds",
    "sync_state",
    "priority",
    "no_vote",
    "no_vote_kind",
    "buffer_bytes",
    "file_bytes",
    "lags",
];
pub(crate) const SLOTS: &[&str] =
    &["name", "kind", "restart", "active", "lost", "lost_kind", "held_bytes"];

/// Returns the fields of `value` that `columns` names. One that is a list or a map is in JSON.
pub(crate) fn fields(value: &impl Serialize, columns: &[&str]) -> Row {
    let value = serde_json::to_value(value).unwrap_or_default();
    let text = |column: &&str| match &value[column] {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    };
    columns.iter().map(text).collect()
}

/// Returns `value` in JSON, in as many rows of one column as it takes.
pub(crate) fn json(value: &impl Serialize) -> Vec<Row> {
    let (mut text, mut rows) = (to_json(value), Vec::new());
    while !text.is_empty() {
        let length = (0..=JSON_ROW_BYTES.min(text.len())).rfind(|&at| text.is_char_boundary(at));
        let rest = text.split_off(length.unwrap_or(text.len()));
        rows.push(vec![Some(std::mem::replace(&mut text, rest))]);
    }
    rows
}
