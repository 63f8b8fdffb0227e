//! Stands in for `owner.rs` on systems that cannot name the owner of a peer's socket.

use std::io;
use std::net::SocketAddr;

use tokio::net::TcpStream;

pub(super) fn check_available(_: SocketAddr) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux can name a socket's owner"))
}

pub(super) fn is_own_user(_: &TcpStream) -> io::Result<bool> {
    Ok(false)
}
