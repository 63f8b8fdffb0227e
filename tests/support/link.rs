//! A stretch of network on loopback, which can be slow or stall.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// Forwards connections to a port. Dropping it lets what is stalled flow again.
pub(crate) struct Link {
    port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// In each direction.
    delay: Duration,
    /// How many more bytes the server may send, if there is a limit.
    allowance: Option<usize>,
    connections: usize,
    /// The connections numbered below this pass nothing.
    abandoned: usize,
    closed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    ToServer,
    FromServer,
}

impl Link {
    pub(crate) fn to(target: u16) -> Link {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Link { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = Arc::clone(&link.shared);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = shared.state.lock().unwrap();
                if state.closed {
                    return;
                }
                if let Ok(far) = TcpStream::connect(("127.0.0.1", target)) {
                    forward(&near, &far, Way::ToServer, state.connections, &shared);
                    forward(&far, &near, Way::FromServer, state.connections, &shared);
                    state.connections += 1;
                }
            }
        });
        link
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn set_round_trip(&self, time: Duration) {
        self.change(|state| state.delay = time / 2);
    }

    /// Lets about this many more bytes pass from the server, and holds the rest back. What is sent
    /// to the server still arrives.
    pub(crate) fn stall_after(&self, bytes: usize) {
        self.change(|state| state.allowance = Some(bytes));
    }

    pub(crate) fn resume(&self) {
        self.change(|state| state.allowance = None);
    }

    /// Silences the present connections without closing them. New ones work.
    pub(crate) fn abandon_connections(&self) {
        self.change(|state| state.abandoned = state.connections);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.state.lock().unwrap());
        self.shared.changed.notify_all();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.change(|state| *state = State { closed: true, ..State::default() });
        // Wakes the listener's thread.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// One thread notes when each chunk is due and another delivers it, so that delays overlap.
fn forward(from: &TcpStream, to: &TcpStream, way: Way, connection: usize, shared: &Arc<Shared>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    let _ = to.set_nodelay(true);
    let (sender, chunks) = mpsc::channel();
    let shared = Arc::clone(shared);
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let metered = way == Way::FromServer;
            let stalled =
                |s: &mut State| metered && s.allowance == Some(0) || connection < s.abandoned;
            let mut state =
                shared.changed.wait_while(shared.state.lock().unwrap(), stalled).unwrap();
            if metered {
                state.allowance = state.allowance.map(|bytes| bytes.saturating_sub(length));
            }
            if sender.send((Instant::now() + state.delay, buffer[..length].to_vec())).is_err() {
                return;
            }
        }
    });
    thread::spawn(move || {
        let _ = chunks.iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        let _ = to.shutdown(Shutdown::Both);
    });
}
