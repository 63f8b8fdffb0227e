//! A network in memory.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{copy_bidirectional, duplex};
use tokio::sync::{mpsc, watch};

use crate::replication::link::Stream;
use crate::replication::{Listen, Url};

/// Small, so that writes block often.
const SOCKET_BYTES: usize = 4096;

pub(crate) type Dial = Arc<dyn Fn() -> io::Result<Box<dyn Stream>> + Send + Sync>;

type Listener = mpsc::UnboundedSender<Box<dyn Stream>>;

#[derive(Clone)]
pub(crate) struct Incoming(Arc<tokio::sync::Mutex<mpsc::UnboundedReceiver<Box<dyn Stream>>>>);

impl Incoming {
    pub(crate) async fn accept(&self) -> Box<dyn Stream> {
        match self.0.lock().await.recv().await {
            Some(stream) => stream,
            None => std::future::pending().await,
        }
    }
}

/// What becomes of the connections that exist.
#[derive(Clone, Copy)]
enum Fate {
    /// Both ends find out.
    Reset,
    /// Nothing more gets through, and neither end is told.
    Silence,
}

#[derive(Clone)]
pub(super) struct Port {
    listener: Arc<Mutex<Option<Listener>>>,
    fate: watch::Sender<Fate>,
}

impl Default for Port {
    fn default() -> Port {
        Port { listener: Arc::default(), fate: watch::Sender::new(Fate::Reset) }
    }
}

impl Port {
    pub(super) fn listen(&self) -> Listen {
        let (sender, receiver) = mpsc::unbounded_channel();
        *self.listener.lock().unwrap() = Some(sender);
        let mut listen = Listen::on("simulated");
        listen.incoming = Some(Incoming(Arc::new(receiver.into())));
        listen
    }

    pub(super) fn url(&self) -> Url {
        let port = self.clone();
        Url {
            dial: Some(Arc::new(move || port.connect())),
            .."postgres://simulated".parse().unwrap()
        }
    }

    pub(super) fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let ((client, mut near), (server, mut far)) = (duplex(SOCKET_BYTES), duplex(SOCKET_BYTES));
        self.offer(Box::new(server))?;
        let mut fate = self.fate.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = fate.changed() => {}
                _ = copy_bidirectional(&mut near, &mut far) => return,
            }
            if matches!(*fate.borrow(), Fate::Silence) {
                std::future::pending().await
            }
        });
        Ok(Box::new(client))
    }

    /// Gives the listener its end of a new connection.
    pub(super) fn offer(&self, socket: Box<dyn Stream>) -> io::Result<()> {
        let listener = self.listener.lock().unwrap().clone();
        listener.and_then(|l| l.send(socket).ok()).ok_or(io::ErrorKind::ConnectionRefused.into())
    }

    pub(super) fn reset(&self) {
        self.fate.send_replace(Fate::Reset);
    }

    pub(super) fn silence(&self) {
        self.fate.send_replace(Fate::Silence);
    }
}
