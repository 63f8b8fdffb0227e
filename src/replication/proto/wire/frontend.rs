//! What a client sends.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes, BytesMut};

use super::{Body, COPY_DATA, Frame, Timestamp, malformed, put, put_sized, put_text};
use crate::Ack;
use crate::replication::error::Result;

/// The longest message before authentication.
pub(crate) const STARTUP_BYTES_MAX: usize = 10_000;
/// The longest message after authentication. It has room for any policy in quotes.
pub(crate) const MESSAGE_BYTES_MAX: usize = 256 << 10;
/// The same from one of our nodes, which sends its whole state in quotes.
pub(crate) const NODE_MESSAGE_BYTES_MAX: usize = 2 << 20;

pub(crate) const QUERY: u8 = b'Q';
pub(crate) const PASSWORD: u8 = b'p';
pub(crate) const TERMINATE: u8 = b'X';

pub(super) const VERSION_3_0: u32 = 3 << 16;

const CANCEL_REQUEST: u32 = 80_877_102;
const TLS_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;

/// A connection's first message, which has no tag.
#[derive(Debug)]
pub(crate) enum StartupPacket {
    Tls,
    Gss,
    Cancel,
    Startup { minor_version: u16, parameters: BTreeMap<String, String> },
}

impl StartupPacket {
    pub(crate) fn take(input: &mut BytesMut) -> Result<Option<StartupPacket>> {
        let Some(mut body) = Body::take(input, 0, STARTUP_BYTES_MAX)? else { return Ok(None) };
        Ok(Some(match body.u32()? {
            TLS_REQUEST => StartupPacket::Tls,
            GSS_REQUEST => StartupPacket::Gss,
            CANCEL_REQUEST => StartupPacket::Cancel,
            version if version >> 16 == 3 => {
                let mut parameters = BTreeMap::new();
                while let name = body.text()?
                    && !name.is_empty()
                {
                    parameters.insert(name, body.text()?);
                }
                StartupPacket::Startup { minor_version: version as u16, parameters }
            }
            version => return Err(malformed(format_args!("protocol {}, not 3", version >> 16))),
        }))
    }
}

pub(crate) fn put_tls_request(out: &mut BytesMut) {
    put_sized(out, |out| out.put_u32(TLS_REQUEST));
}

pub(crate) fn put_startup(out: &mut BytesMut, parameters: &[(&str, &str)]) {
    put_sized(out, |out| {
        out.put_u32(VERSION_3_0);
        for (name, value) in parameters {
            put_text(out, name);
            put_text(out, value);
        }
        out.put_u8(0);
    });
}

pub(crate) fn put_sasl_start(out: &mut BytesMut, mechanism: &str, data: &[u8]) {
    put(out, PASSWORD, |out| {
        put_text(out, mechanism);
        out.put_u32(data.len() as u32);
        out.put_slice(data);
    });
}

/// The mechanism and the data of a client's first SASL message.
pub(crate) fn sasl_start(mut body: Body) -> Result<(String, Bytes)> {
    let (mechanism, length) = (body.text()?, body.u32()?);
    Ok((mechanism, body.bytes(length as usize)?))
}

pub(crate) fn put_query(out: &mut BytesMut, query: &str) {
    put(out, QUERY, |out| put_text(out, query));
}

/// A message from a client that is streaming.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Feedback {
    Reply {
        ack: Ack,
        wants_answer: bool,
    },
    /// The standby has stored the configuration of this generation.
    Stored(u64),
    /// The standby is to hear of each release at once from now on.
    AwaitsReleases,
    /// The standby had promised no later term when it was sent this round of read barriers.
    Confirmed(u64),
    /// The standby asks whether its primary still leads.
    AsksIfLeading,
    /// PostgreSQL's hot standby feedback, which means nothing to a log.
    HotStandby,
    /// The client ends the stream, and may send commands again.
    CopyDone,
    Terminate,
}

impl Feedback {
    pub(crate) fn parse(mut frame: Frame) -> Result<Feedback> {
        let body = &mut frame.body;
        match frame.tag {
            COPY_DATA => match body.u8()? {
                b'r' => {
                    let ack = Ack { write: body.lsn()?, flush: body.lsn()?, apply: body.lsn()? };
                    body.skip_timestamp()?;
                    Ok(Feedback::Reply { ack, wants_answer: body.u8()? != 0 })
                }
                b'b' => Ok(Feedback::Stored(body.u64()?)),
                b'c' => Ok(Feedback::AwaitsReleases),
                b'q' => Ok(Feedback::Confirmed(body.u64()?)),
                b'p' => Ok(Feedback::AsksIfLeading),
                b'h' => Ok(Feedback::HotStandby),
                tag => Err(Frame { tag, ..frame }.unexpected()),
            },
            super::COPY_DONE => Ok(Feedback::CopyDone),
            TERMINATE => Ok(Feedback::Terminate),
            _ => Err(frame.unexpected()),
        }
    }
}

pub(crate) fn put_reply(out: &mut BytesMut, ack: Ack, wants_answer: bool, time: Timestamp) {
    put(out, COPY_DATA, |out| {
        out.put_u8(b'r');
        [ack.write, ack.flush, ack.apply].iter().for_each(|lsn| out.put_u64(lsn.get()));
        out.put_u64(time.0);
        out.put_u8(wants_answer.into());
    });
}

pub(crate) fn put_stored(out: &mut BytesMut, generation: u64) {
    put(out, COPY_DATA, |out| {
        out.put_u8(b'b');
        out.put_u64(generation);
    });
}

pub(crate) fn put_awaits_releases(out: &mut BytesMut) {
    put(out, COPY_DATA, |out| out.put_u8(b'c'));
}

pub(crate) fn put_confirmed(out: &mut BytesMut, round: u64) {
    put(out, COPY_DATA, |out| {
        out.put_u8(b'q');
        out.put_u64(round);
    });
}

pub(crate) fn put_asks_if_leading(out: &mut BytesMut) {
    put(out, COPY_DATA, |out| out.put_u8(b'p'));
}
