//! The fuzz harnesses of replication. Those of the wire run whole nodes, in memory.

mod relay;
pub(crate) mod server;
pub(crate) mod side_files;
pub(crate) mod standby;
pub(crate) mod text;

use std::time::Duration;

use bytes::{BufMut, BytesMut};

use super::world;
use crate::fuzz::Input;
use crate::replication::Listen;
use crate::replication::proto::wire;

/// With keepalives on, a peer that stops in mid-message is given up on.
const PEER_TIMEOUT: Duration = Duration::from_secs(10);
/// So that a run fits in the time that a simulation is allowed.
const STEPS_MAX: usize = 64;
const PASSWORD: &str = "secret";

/// Runs `story` in simulated time, and fails if any task panics.
fn simulate(story: impl AsyncFnOnce()) {
    if let Some(failure) = world::run(0, story).failure {
        panic!("{failure}");
    }
}

/// Checking a password takes longer than all the rest of a run, so few runs have one.
fn password(input: &mut Input<'_>) -> Option<&'static str> {
    (input.below(64) == 37).then_some(PASSWORD)
}

fn listen(password: Option<&str>) -> Listen {
    password.into_iter().fold(super::listen(), Listen::password)
}

/// Appends a message with an edit. Mostly its length is made to fit, so that the body is read.
fn put_edited(out: &mut BytesMut, mut message: Vec<u8>, input: &mut Input<'_>) {
    if input.one_in(4) {
        input.edit(&mut message);
        out.put_slice(&message);
    } else {
        let mut body = message.split_off(5);
        input.edit(&mut body);
        let tag = if input.one_in(8) { input.pick(b"cdpCDEQRWXZ") } else { message[0] };
        wire::put(out, tag, |out| out.put_slice(&body));
    }
}
