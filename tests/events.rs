//! Operators filter on events' messages and fields, so the manual lists each, exactly.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

const LEVELS: [&str; 5] = ["error", "warn", "info", "debug", "trace"];

#[test]
fn the_manual_lists_every_event_and_no_other() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manual = fs::read_to_string(root.join("docs/operations.md")).unwrap();
    let is_event = |row: &&str| LEVELS.iter().any(|level| row.starts_with(&format!("| {level} |")));
    let listed: BTreeSet<_> = manual.lines().filter(is_event).map(str::to_owned).collect();

    let mut emitted = BTreeSet::new();
    collect(&root.join("src"), &mut emitted);
    assert_eq!(emitted, listed);
}

fn collect(path: &Path, rows: &mut BTreeSet<String>) {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().for_each(|entry| collect(&entry.unwrap().path(), rows));
    }
    let source = fs::read_to_string(path).unwrap();
    for level in LEVELS {
        for call in source.split(&format!("tracing::{level}!(")).skip(1) {
            let mut arguments = arguments(call);
            let message = arguments.pop().unwrap().trim_matches('"');
            let name = |field: &&str| {
                format!(" `{}`", field.split(" =").next().unwrap().trim_start_matches(['%', '?']))
            };
            let fields: Vec<_> = arguments.iter().map(name).collect();
            rows.insert(format!("| {level} | {message} |{} |", fields.join(",")));
        }
    }
}

/// The arguments of a call, given the text after its opening parenthesis.
fn arguments(call: &str) -> Vec<&str> {
    let (mut arguments, mut start, mut depth, mut is_quoted) = (Vec::new(), 0, 0, false);
    for (at, char) in call.char_indices() {
        match char {
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            ',' | ')' if depth == 0 => {
                arguments.push(call[start..at].trim());
                start = at + 1;
                if char == ')' {
                    break;
                }
            }
            '(' => depth += 1,
            ')' => depth -= 1,
            _ => {}
        }
    }
    arguments
}
