//! PostgreSQL's messages as bytes. Nothing here does I/O, or trusts a length.

pub(crate) mod backend;
pub(crate) mod command;
pub(crate) mod frontend;

use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Lsn;
use crate::replication::error::{Error, ErrorKind, Result};

/// The parameter that gives the version of our own commands and messages. Each end sends it at the
/// start of a connection.
pub(crate) const PROTOCOL: (&str, &str) = ("commitwait.protocol", "3");

/// The tags of the messages that both ends send.
pub(crate) const COPY_DATA: u8 = b'd';
pub(crate) const COPY_DONE: u8 = b'c';

/// One message: its tag, and what follows its length.
#[derive(Debug)]
pub(crate) struct Frame {
    pub(crate) tag: u8,
    pub(crate) body: Body,
}

impl Frame {
    /// Takes a message of at most `limit` bytes off the front of `input`, if a whole one is there.
    pub(crate) fn take(input: &mut BytesMut, limit: usize) -> Result<Option<Frame>> {
        let tag = input.first().copied();
        Ok(tag.zip(Body::take(input, 1, limit)?).map(|(tag, body)| Frame { tag, body }))
    }

    pub(crate) fn unexpected(&self) -> Error {
        malformed(format_args!("an unexpected message of type {:?}", char::from(self.tag)))
    }
}

/// The part of a message that has not been read yet.
#[derive(Debug)]
pub(crate) struct Body(Bytes);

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

    pub(crate) fn rest(self) -> Bytes {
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

    fn u64(&mut self) -> Result<u64> {
        self.0.try_get_u64().map_err(short)
    }

    fn lsn(&mut self) -> Result<Lsn> {
        self.u64().map(Lsn::new)
    }

    fn skip_timestamp(&mut self) -> Result<()> {
        self.0.try_get_i64().map(drop).map_err(short)
    }

    /// Reads text that ends with a zero byte.
    pub(crate) fn text(&mut self) -> Result<String> {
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

pub(crate) fn malformed(what: impl std::fmt::Display) -> Error {
    ErrorKind::Protocol
        .error(format_args!("the peer sent {what}"))
        .advising("check that it speaks PostgreSQL's replication protocol")
}

/// The error for a peer that has given this `version` of our protocol, or none.
pub(crate) fn other_protocol(version: Option<&str>) -> Error {
    let theirs = version.map_or("another".to_owned(), |it| format!("version {it:?}"));
    ErrorKind::Invalid.error(format_args!(
        "one end speaks version {} of commitwait's protocol, and the other speaks {theirs}; check \
         the address, and run the same release on every node",
        PROTOCOL.1
    ))
}

pub(crate) fn to_json(value: &impl Serialize) -> String {
    // Every key in our own types is text or a number, so this cannot fail.
    serde_json::to_string(value).unwrap_or_default()
}

pub(crate) fn from_json<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    // The parser's own message may quote what the peer has sent.
    serde_json::from_slice(text).map_err(|error| {
        malformed(format_args!("JSON that makes no sense at column {}", error.column()))
    })
}

/// Appends a message whose body `fill` writes.
pub(crate) fn put(out: &mut BytesMut, tag: u8, fill: impl FnOnce(&mut BytesMut)) {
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

/// Appends `text` and a zero byte. A zero byte inside it is replaced, or the rest would pass for
/// other fields.
fn put_text(out: &mut BytesMut, text: &str) {
    out.put_slice(text.replace('\0', "\u{FFFD}").as_bytes());
    out.put_u8(0);
}

/// The time of sending that stream messages carry, in microseconds since the year 2000. It informs
/// the peer, and decides nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timestamp(u64);

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Timestamp {
        let year_2000 = SystemTime::UNIX_EPOCH + Duration::from_secs(946_684_800);
        Timestamp(time.duration_since(year_2000).unwrap_or_default().as_micros() as u64)
    }
}
