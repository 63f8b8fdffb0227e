//! Just enough of PostgreSQL's protocol to send what our own two ends never would.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// What a message's length counts besides its body.
pub(crate) const LENGTH_BYTES: usize = 4;

/// A message. Only a connection's first has no tag.
pub(crate) fn message(tag: &str, body: &[u8]) -> Vec<u8> {
    [tag.as_bytes(), &((LENGTH_BYTES + body.len()) as u32).to_be_bytes(), body].concat()
}

/// The tag and the length of a message, which are enough to refuse it by.
pub(crate) fn header(tag: &str, length: usize) -> Vec<u8> {
    [tag.as_bytes(), &(length as u32).to_be_bytes()].concat()
}

pub(crate) fn startup(parameter: &str, value: &str) -> Vec<u8> {
    message("", format!("\0\x03\0\0{parameter}\0{value}\0\0").as_bytes())
}

pub(crate) fn query(text: &str) -> Vec<u8> {
    message("Q", format!("{text}\0").as_bytes())
}

/// A connection to a node.
#[derive(Debug)]
pub(crate) struct Peer(TcpStream);

impl Peer {
    pub(crate) async fn connect(address: SocketAddr, startup: &[u8]) -> Result<Peer, String> {
        let mut peer = Peer(TcpStream::connect(address).await.unwrap());
        peer.send(startup).await.map(|()| peer)
    }

    /// Sends `bytes`, and reads until the server is ready again or has closed the connection.
    pub(crate) async fn send(&mut self, bytes: &[u8]) -> Result<(), String> {
        self.0.write_all(bytes).await.unwrap();
        let mut error = None;
        while let Ok(tag) = self.0.read_u8().await {
            let mut body = vec![0; self.0.read_u32().await.unwrap() as usize - LENGTH_BYTES];
            self.0.read_exact(&mut body).await.unwrap();
            match tag {
                b'Z' => return error.map_or(Ok(()), Err),
                b'E' => error = Some(String::from_utf8(body).unwrap()),
                _ => {}
            }
        }
        Err(error.expect("the server gave no reason for closing"))
    }
}
