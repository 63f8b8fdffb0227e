//! A connection as two buffers, over TCP, TLS or any other stream of bytes.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::transport::Stream;
use crate::conninfo::tls::ALPN;
use crate::replication::error::{CHECK_PEER, Error, ErrorKind, Result, broken};
use crate::replication::proto::wire::malformed;

/// How long a connection that is closing may take to send its last output.
const LINGER: Duration = Duration::from_secs(1);

/// Checks that the peer of a `direct` TLS handshake has chosen PostgreSQL's protocol. Nothing else
/// shows that it does not speak another, such as HTTP.
pub(crate) fn check_alpn(direct: bool, protocol: Option<&[u8]>) -> io::Result<()> {
    if direct && protocol != Some(ALPN) {
        let missing = "a direct handshake needs the ALPN protocol postgresql";
        return Err(io::Error::new(io::ErrorKind::InvalidData, missing));
    }
    Ok(())
}

fn closed() -> Error {
    ErrorKind::ClosedByPeer.error("the peer closed the connection").advising(CHECK_PEER)
}

pub(crate) struct Link {
    stream: Box<dyn Stream>,
    pub(crate) input: BytesMut,
    pub(crate) output: BytesMut,
    /// The most that one read takes, which bounds the work between two writes.
    read_bytes: usize,
    needs_flush: bool,
    /// Whether the last write found the socket full.
    is_blocked: bool,
    /// Whether the peer has sent or taken any bytes since [`Link::take_activity`].
    is_active: bool,
}

impl Link {
    pub(crate) fn new(stream: Box<dyn Stream>, read_bytes: usize) -> Link {
        let (input, output) = (BytesMut::new(), BytesMut::new());
        Link {
            stream,
            input,
            output,
            read_bytes,
            needs_flush: false,
            is_blocked: false,
            is_active: false,
        }
    }

    /// Puts the input back, so that it is read from the stream again.
    pub(crate) fn unread(&mut self) {
        let stream = std::mem::replace(&mut self.stream, Box::new(tokio::io::empty()));
        let (reader, writer) = tokio::io::split(stream);
        let reader = AsyncReadExt::chain(io::Cursor::new(self.input.split()), reader);
        self.stream = Box::new(tokio::io::join(reader, writer));
    }

    /// Puts TLS on the connection.
    pub(crate) async fn wrap<S, F>(
        &mut self,
        secure: impl FnOnce(Box<dyn Stream>) -> F,
    ) -> Result<()>
    where
        S: Stream + 'static,
        F: Future<Output = io::Result<S>>,
    {
        // Input that has already been read came in the clear, and would pass for encrypted input.
        if !self.input.is_empty() {
            return Err(malformed("data before the TLS handshake"));
        }
        let plain = std::mem::replace(&mut self.stream, Box::new(tokio::io::empty()));
        self.stream = Box::new(secure(plain).await.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => ErrorKind::Denied.error("TLS failed").caused_by(error).advising("check that the client trusts the server's certificate, and that it names the host"),
            _ => broken(error),
        })?);
        Ok(())
    }

    /// Writes and reads at once, until there is new input or the last of the output has gone.
    /// Dropping this loses nothing.
    pub(crate) async fn exchange(&mut self) -> Result<()> {
        // This is read once, because TLS may take the output in one poll and flush it in a later one.
        let had_output = !self.output.is_empty();
        poll_fn(|cx| {
            let written = self.poll_write(cx);
            self.input.reserve(self.read_bytes / 4);
            let mut room = bytes::BufMut::limit(&mut self.input, self.read_bytes);
            // Input is returned before a write error is, because the next write will fail again.
            match (pin!(self.stream.read_buf(&mut room)).poll(cx), written) {
                (Poll::Ready(Ok(1..)), _) => {
                    self.is_active = true;
                    Poll::Ready(Ok(()))
                }
                (Poll::Ready(Ok(0)), _) => Poll::Ready(Err(closed())),
                // Messages have lengths, so a TLS connection needs no closing message of its own.
                (Poll::Ready(Err(error)), _) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    Poll::Ready(Err(closed()))
                }
                (Poll::Ready(Err(error)), _) | (_, Poll::Ready(Err(error))) => {
                    Poll::Ready(Err(broken(error)))
                }
                (Poll::Pending, Poll::Ready(Ok(()))) if had_output => Poll::Ready(Ok(())),
                (Poll::Pending, _) => Poll::Pending,
            }
        })
        .await
    }

    /// Returns `true` if the peer has shown a sign of life since the last call: it has sent bytes,
    /// or has made room in a socket that was full. A write that finds room at once shows nothing.
    pub(crate) fn take_activity(&mut self) -> bool {
        std::mem::take(&mut self.is_active)
    }

    /// Waits for the connection to end, and keeps up to about `limit` bytes that come meanwhile.
    pub(crate) async fn closed(&mut self, limit: usize) -> Error {
        while self.input.len() <= limit {
            if let Err(error) = self.exchange().await {
                return error;
            }
        }
        malformed(format_args!("over {limit} bytes without waiting for an answer"))
    }

    /// Sends the output, and then reads until `take` finds something in the input.
    pub(crate) async fn next<T>(
        &mut self,
        take: impl Fn(&mut BytesMut) -> Result<Option<T>>,
    ) -> Result<T> {
        self.flush().await?;
        loop {
            match take(&mut self.input)? {
                Some(message) => return Ok(message),
                None => self.exchange().await?,
            }
        }
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        poll_fn(|cx| self.poll_write(cx)).await.map_err(broken)
    }

    /// Sends the output if the peer will take it soon. It reads to the end too, because closing a
    /// socket with unread input resets it, and the peer may then never see that output.
    pub(crate) async fn close(mut self) {
        let linger = async {
            self.flush().await?;
            self.stream.shutdown().await.map_err(broken)?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await.map_err(broken)
        };
        let _ = tokio::time::timeout(LINGER, linger).await;
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            let written = Pin::new(&mut self.stream).poll_write(cx, &self.output);
            let was_blocked = std::mem::replace(&mut self.is_blocked, written.is_pending());
            self.is_active |= was_blocked && written.is_ready();
            match ready!(written)? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.output.advance(count),
            }
            self.needs_flush = true;
        }
        if self.needs_flush {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::poll_once;
    use tokio::io::{BufWriter, duplex};

    use super::*;

    #[tokio::test]
    async fn an_exchange_ends_when_a_buffering_stream_has_flushed_the_output() {
        let (ours, mut theirs) = duplex(4);
        let mut link = Link::new(Box::new(BufWriter::new(ours)), 64);
        link.output.extend_from_slice(b"six ch");
        let mut exchange = pin!(link.exchange());
        assert!(poll_once(&mut exchange).await.is_none());
        theirs.read_exact(&mut [0; 4]).await.unwrap();
        assert!(matches!(poll_once(exchange).await, Some(Ok(()))));
    }
}
