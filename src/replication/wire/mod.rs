//! PostgreSQL's messages as bytes. Nothing here does I/O, or trusts a length.

pub(super) mod backend;
pub(super) mod command;
pub(super) mod frontend;

use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::error::{Error, ErrorKind, Result};
use crate::Lsn;

/// The tags of the messages that both ends send.
pub(super) const COPY_DATA: u8 = b'd';
pub(super) const COPY_DONE: u8 = b'c';

/// One message: its tag, and what follows its length.
#[derive(Debug)]
pub(super) struct Frame {
    pub(super) tag: u8,
    pub(super) body: Body,
}

impl Frame {
    /// Takes a message of at most `limit` bytes off the front of `input`, if a whole one is there.
    pub(super) fn take(input: &mut BytesMut, limit: usize) -> Result<Option<Frame>> {
        let tag = input.first().copied();
        Ok(tag.zip(Body::take(input, 1, limit)?).map(|(tag, body)| Frame { tag, body }))
    }

    pub(super) fn unexpected(&self) -> Error {
        malformed(format_args!("an unexpected message of type {:?}", char::from(self.tag)))
    }
}

/// The unread part of a message.
#[derive(Debug)]
pub(super) struct Body(Bytes);

impl Body {
    /// Takes what follows the length at `offset`, which counts itself.
    fn take(input: &mut BytesMut, offset: usize, limit: usize) -> Result<Option<Body>> {
        let Some(Ok(length)) = input.get(offset..).map(|mut rest| rest.try_get_u32()) else {
            return Ok(None);
        };
        let length = length as usize;
        if !(4..=limit).contains(&length) {
            return Err(malformed(format_args!(
                "a message of {length} bytes; the limit is {limit}"
            )));
        }
        let whole = input.len() >= offset + length;
        Ok(whole.then(|| Body(input.split_to(offset + length).freeze().slice(offset + 4..))))
    }

    fn bytes(&mut self, count: usize) -> Result<Bytes> {
        if count <= self.0.len() { Ok(self.0.split_to(count)) } else { Err(short(())) }
    }

    pub(super) fn rest(self) -> Bytes {
        self.0
    }

    fn u8(&mut self) -> Result<u8> {
        self.0.try_get_u8().map_err(short)
    }

    fn u16(&mut self) -> Result<u16> {
        self.0.try_get_u16().map_err(short)
    }

    fn u32(&mut self) -> Result<u32> {
        self.0.try_get_u32().map_err(short)
    }

    fn lsn(&mut self) -> Result<Lsn> {
        self.0.try_get_u64().map(Lsn::new).map_err(short)
    }

    fn skip_timestamp(&mut self) -> Result<()> {
        self.0.try_get_i64().map(drop).map_err(short)
    }

    /// Text that ends with a zero byte.
    pub(super) fn text(&mut self) -> Result<String> {
        let length = self.0.iter().position(|&byte| byte == 0).ok_or_else(|| short(()))?;
        utf8(&self.bytes(length + 1)?[..length])
    }
}

fn utf8(bytes: &[u8]) -> Result<String> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|_| malformed("text that is not UTF-8"))
}

fn short<T>(_: T) -> Error {
    malformed("a message that ends too soon")
}

pub(super) fn malformed(what: impl std::fmt::Display) -> Error {
    ErrorKind::Protocol
        .error(format_args!("the peer sent {what}"))
        .advising("check that it speaks PostgreSQL's replication protocol")
}

/// Appends a message whose body `fill` writes.
pub(super) fn put(out: &mut BytesMut, tag: u8, fill: impl FnOnce(&mut BytesMut)) {
    out.put_u8(tag);
    put_sized(out, fill);
}

fn put_sized(out: &mut BytesMut, fill: impl FnOnce(&mut BytesMut)) {
    let start = out.len();
    out.put_u32(0);
    fill(out);
    let length = (out.len() - start) as u32;
    out[start..][..4].copy_from_slice(&length.to_be_bytes());
}

/// A zero byte would end the text early, and let the rest pass for other fields.
fn put_text(out: &mut BytesMut, text: &str) {
    out.put_slice(text.replace('\0', "\u{FFFD}").as_bytes());
    out.put_u8(0);
}

/// The time of sending that stream messages carry. It informs the peer, and decides nothing.
fn put_timestamp(out: &mut BytesMut) {
    let year_2000 = SystemTime::UNIX_EPOCH + Duration::from_secs(946_684_800);
    out.put_u64(year_2000.elapsed().unwrap_or_default().as_micros() as u64);
}
