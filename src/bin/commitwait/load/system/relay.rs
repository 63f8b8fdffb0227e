//! A slow network between the primary and one standby.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep_until};

use super::Background;
use crate::load::faults::Delay;

/// The most bytes in flight at once. Beyond this, the primary finds the socket full.
const WINDOW_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 256 << 10;

/// Returns an address that leads to `primary`, and at which its bytes arrive late.
pub async fn start(
    primary: SocketAddr,
    delay: Delay,
    background: &Background,
) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    background.spawn(async move {
        loop {
            // A connection that breaks is for its two ends to report.
            tokio::spawn(relay(listener.accept().await?.0, primary, delay));
        }
    });
    Ok(address)
}

async fn relay(mut standby: TcpStream, primary: SocketAddr, delay: Delay) -> io::Result<()> {
    let mut primary = TcpStream::connect(primary).await?;
    standby.set_nodelay(true)?;
    primary.set_nodelay(true)?;
    let ((mut replies, to_standby), (log, mut to_primary)) = (standby.split(), primary.split());
    tokio::select! {
        copied = tokio::io::copy(&mut replies, &mut to_primary) => copied.map(drop),
        copied = copy_late(log, to_standby, delay) => copied,
    }
}

/// Copies bytes after a delay. It reads on while earlier bytes wait, so that delays overlap as on a
/// long wire.
async fn copy_late(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    delay: Delay,
) -> io::Result<()> {
    let window = &Semaphore::new(WINDOW_BYTES);
    let (wire, mut arrivals) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; READ_BYTES];
        loop {
            let length = from.read(&mut buffer).await?;
            let (arrival, bytes) = (Instant::now() + delay.draw(), &buffer[..length]);
            let room = window.acquire_many(length as u32).await;
            if length == 0 || wire.send((arrival, Bytes::copy_from_slice(bytes), room)).is_err() {
                return Ok(());
            }
        }
    };
    let write = async {
        while let Some((arrival, bytes, _room)) = arrivals.recv().await {
            sleep_until(arrival).await;
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
