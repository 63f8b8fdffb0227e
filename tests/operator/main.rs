//! The real command on the real file system, in the hands of a careless operator.

#![cfg(all(feature = "cli", unix))]

mod commands;
mod escapes;
mod files;
#[cfg(target_os = "linux")]
mod memory;
#[path = "../replication/node.rs"]
#[allow(dead_code, reason = "the tests of replication use the rest")]
mod node;
mod resources;
#[path = "../support/mod.rs"]
mod support;

/// Returns `true` if the test `name` has this process to itself. Otherwise it runs that test in
/// another process, where it must pass.
fn is_alone(name: &str) -> bool {
    if std::env::var_os("COMMITWAIT_ALONE").is_some() {
        return true;
    }
    let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
    let output = node::stdout(alone.args(["--exact", name]).env("COMMITWAIT_ALONE", "1"));
    assert!(output.contains("1 passed"), "{output}");
    false
}
