//! `commitwait load` and `commitwait::load`, run as a user runs them.
//!
//! No test asks for speed. Where one looks at a time, it is a least time that a fault must cause.

mod chart;
mod faults;
mod figures;
#[cfg(unix)]
mod interrupts;
mod library;
mod take_over;
mod usage;

use std::process::Command;

use serde_json::Value;

/// The quorum alone, the whole pipeline, and the log alone.
const SYSTEMS: [&str; 3] = ["--in-memory", "--standbys 3", "--standbys 0"];

/// Splits `flags` at spaces, except within single quotes.
fn command(flags: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_commitwait"));
    command.arg("load").env_remove("RUST_LOG");
    for (part, is_quoted) in flags.split('\'').zip([false, true].into_iter().cycle()) {
        if is_quoted {
            command.arg(part)
        } else {
            command.args(part.split_whitespace())
        };
    }
    command
}

/// The exit code, stdout and stderr.
fn load(flags: &str) -> (i32, String, String) {
    let output = command(flags).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

fn text(flags: &str) -> String {
    let (code, stdout, stderr) = load(flags);
    assert_eq!(code, 0, "{flags}: {stderr}");
    stdout
}

fn json(flags: &str) -> Value {
    serde_json::from_str(&text(&format!("{flags} --json"))).unwrap()
}

#[track_caller]
fn number(report: &Value, pointer: &str) -> f64 {
    let Some(number) = report.pointer(pointer).and_then(Value::as_f64) else {
        panic!("no {pointer} in {report}");
    };
    number
}
