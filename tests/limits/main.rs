//! The rows of `docs/limits.md` that no test of their own layer covers: the value at each limit is
//! accepted, and the next is refused in words that name the limit.

#![cfg(feature = "cli")]

mod client;
mod command;
mod files;
mod log;
mod node;
#[cfg(unix)]
mod settings;
mod wire;

#[track_caller]
fn assert_says(error: impl ToString, words: &str) {
    let said = error.to_string();
    assert!(said.contains(words), "expected {words:?} in {said:?}");
}
