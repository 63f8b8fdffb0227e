//! What a server sends.

use bytes::{BufMut, Bytes, BytesMut};

use super::frontend::VERSION_3_0;
use super::{Body, COPY_DATA, COPY_DONE, Frame, PROTOCOL, Timestamp};
use super::{from_json, malformed, put, put_text, to_json, utf8};
use crate::replication::error::{Error, Result};
use crate::replication::proto::configuration::Configuration;
use crate::replication::proto::holds::Holds;
use crate::{Lsn, Mode};

/// The longest message that our clients take.
pub(crate) const MESSAGE_BYTES_MAX: usize = 1 << 20;

const REPORT: &str = "commitwait.report";

/// The client's settings that a server's error can be about. It names one as the error's column.
const SETTINGS: [&str; 2] = ["force", "password"];

/// The steps of authentication.
pub(crate) const AUTHENTICATED: u32 = 0;
pub(crate) const SASL: u32 = 10;
pub(crate) const SASL_CONTINUE: u32 = 11;
pub(crate) const SASL_FINAL: u32 = 12;

const NULL: u32 = u32::MAX;
const TEXT_TYPE: u32 = 25;

pub(crate) type Row = Vec<Option<String>>;

/// A message from a server, as far as our clients care.
#[derive(Debug)]
pub(crate) enum Message {
    Authentication {
        step: u32,
        data: Bytes,
    },
    Ready,
    Row(Row),
    Complete,
    StreamStarts,
    Data {
        start: Lsn,
        flushed: Lsn,
        bytes: Bytes,
    },
    Keepalive {
        flushed: Lsn,
        wants_reply: bool,
    },
    /// The version of our protocol that the server speaks.
    Protocol(String),
    /// The standby is to report each move in this mode at once, since a commit waits for one.
    Report(Mode),
    /// How far the primary has released commits, as far as they were sent on this stream.
    Released(Lsn),
    Configuration(Box<Configuration>),
    Holds(Holds),
    /// The standby is to confirm, for this round of read barriers, that it still follows.
    Round(u64),
    /// The answer to a standby that has asked whether its primary still leads.
    Leading,
    /// Another parameter, a notice, the names of columns, and the like.
    Other,
}

impl Message {
    /// Takes a message off the front of `input`. An error that the server sent is returned as one.
    pub(crate) fn take(input: &mut BytesMut) -> Result<Option<Message>> {
        Frame::take(input, MESSAGE_BYTES_MAX)?.map(Message::parse).transpose()
    }

    fn parse(mut frame: Frame) -> Result<Message> {
        let body = &mut frame.body;
        Ok(match frame.tag {
            b'R' => Message::Authentication { step: body.u32()?, data: frame.body.rest() },
            b'Z' => Message::Ready,
            b'D' => Message::Row((0..body.u16()?).map(|_| column(body)).collect::<Result<_>>()?),
            b'C' | COPY_DONE => Message::Complete,
            b'W' => Message::StreamStarts,
            b'E' => return Err(error(body)?),
            b'S' => match body.text().unwrap_or_default().as_str() {
                name if name == PROTOCOL.0 => Message::Protocol(body.text()?),
                REPORT => body.text()?.parse().map_or(Message::Other, Message::Report),
                _ => Message::Other,
            },
            b'K' | b'N' | b'T' | b'I' | b'v' => Message::Other,
            COPY_DATA => match body.u8()? {
                b'w' => {
                    let (start, flushed) = (body.lsn()?, body.lsn()?);
                    body.skip_timestamp()?;
                    Message::Data { start, flushed, bytes: frame.body.rest() }
                }
                b'k' => {
                    let flushed = body.lsn()?;
                    body.skip_timestamp()?;
                    Message::Keepalive { flushed, wants_reply: body.u8()? != 0 }
                }
                b'c' => Message::Released(body.lsn()?),
                b'b' => {
                    let configuration =
                        Some(from_json(&frame.body.rest())?).filter(Configuration::is_possible);
                    let senseless = || malformed("a configuration that makes no sense");
                    Message::Configuration(Box::new(configuration.ok_or_else(senseless)?))
                }
                b'q' => Message::Round(body.u64()?),
                b'p' => Message::Leading,
                b's' => Message::Holds(from_json(&frame.body.rest())?),
                tag => return Err(Frame { tag, ..frame }.unexpected()),
            },
            _ => return Err(frame.unexpected()),
        })
    }
}

fn column(body: &mut Body) -> Result<Option<String>> {
    match body.u32()? {
        NULL => Ok(None),
        length => utf8(&body.bytes(length as usize)?).map(Some),
    }
}

fn error(body: &mut Body) -> Result<Error> {
    let (mut code, mut message, mut setting) = (String::new(), String::new(), String::new());
    while let field @ 1.. = body.u8()? {
        match (field, body.text()?) {
            (b'C', text) => code = text,
            (b'M', text) => message = text,
            (b'c', text) => setting = text,
            _ => {}
        }
    }
    // The message will be logged, so it must not start a line or steer a terminal.
    let message = message.replace(char::is_control, " ");
    let error = Error::coded(&code, format_args!("the server says: {message}"));
    Ok(SETTINGS.into_iter().find(|&it| it == setting).into_iter().fold(error, Error::about))
}

pub(crate) fn put_authentication(out: &mut BytesMut, step: u32, data: &[u8]) {
    put(out, b'R', |out| {
        out.put_u32(step);
        out.put_slice(data);
    });
}

/// Says that we speak version 3.0, without the `unknown` options.
pub(crate) fn put_negotiation(out: &mut BytesMut, unknown: &[&String]) {
    put(out, b'v', |out| {
        out.put_u32(VERSION_3_0);
        out.put_u32(unknown.len() as u32);
        unknown.iter().for_each(|option| put_text(out, option));
    });
}

pub(crate) fn put_parameter(out: &mut BytesMut, name: &str, value: &str) {
    put(out, b'S', |out| [name, value].iter().for_each(|text| put_text(out, text)));
}

pub(crate) fn put_report(out: &mut BytesMut, mode: Mode) {
    put_parameter(out, REPORT, &mode.to_string());
}

pub(crate) fn put_ready(out: &mut BytesMut) {
    put(out, b'Z', |out| out.put_u8(b'I'));
}

/// Appends an error. A `fatal` one tells the client that the connection is about to close.
pub(crate) fn put_error(out: &mut BytesMut, error: &Error, fatal: bool) {
    let severity = if fatal { "FATAL" } else { "ERROR" };
    let message = error.to_string();
    put(out, b'E', |out| {
        for (field, text) in
            [(b'S', severity), (b'V', severity), (b'C', error.code()), (b'M', &message)]
        {
            out.put_u8(field);
            put_text(out, text);
        }
        if let Some(setting) = error.setting() {
            out.put_u8(b'c');
            put_text(out, setting);
        }
        out.put_u8(0);
    });
}

/// Appends a result whose columns are all text.
pub(crate) fn put_table(out: &mut BytesMut, columns: &[String], rows: &[Row]) {
    put(out, b'T', |out| {
        out.put_u16(columns.len() as u16);
        for name in columns {
            put_text(out, name);
            out.put_bytes(0, 6); // from no table
            out.put_u32(TEXT_TYPE);
            out.put_bytes(0xFF, 6); // of no fixed size, with no modifier
            out.put_u16(0); // as text
        }
    });
    for row in rows {
        put(out, b'D', |out| {
            out.put_u16(row.len() as u16);
            for value in row {
                out.put_u32(value.as_ref().map_or(NULL, |text| text.len() as u32));
                out.put_slice(value.as_deref().unwrap_or_default().as_bytes());
            }
        });
    }
}

pub(crate) fn put_complete(out: &mut BytesMut, command: &str) {
    put(out, b'C', |out| put_text(out, command));
}

pub(crate) fn put_empty_query(out: &mut BytesMut) {
    put(out, b'I', |_| {});
}

pub(crate) fn put_stream_start(out: &mut BytesMut) {
    put(out, b'W', |out| out.put_bytes(0, 3));
}

/// Appends the answer to a client that has ended its stream with `CopyDone`.
pub(crate) fn put_stream_end(out: &mut BytesMut) {
    put(out, COPY_DONE, |_| {});
    put_complete(out, "START_STREAMING");
    put_complete(out, "START_REPLICATION");
}

/// Appends an `XLogData` message, whose data `fill` writes.
pub(crate) fn put_data(
    out: &mut BytesMut,
    start: Lsn,
    flushed: Lsn,
    time: Timestamp,
    fill: impl FnOnce(&mut BytesMut),
) {
    put(out, COPY_DATA, |out| {
        out.put_u8(b'w');
        out.put_u64(start.get());
        out.put_u64(flushed.get());
        out.put_u64(time.0);
        fill(out);
    });
}

pub(crate) fn put_keepalive(out: &mut BytesMut, position: Lsn, wants_reply: bool, time: Timestamp) {
    put(out, COPY_DATA, |out| {
        out.put_u8(b'k');
        out.put_u64(position.get());
        out.put_u64(time.0);
        out.put_u8(wants_reply.into());
    });
}

pub(crate) fn put_released(out: &mut BytesMut, released: Lsn) {
    put(out, COPY_DATA, |out| {
        out.put_u8(b'c');
        out.put_u64(released.get());
    });
}

pub(crate) fn put_round(out: &mut BytesMut, round: u64) {
    put(out, COPY_DATA, |out| {
        out.put_u8(b'q');
        out.put_u64(round);
    });
}

pub(crate) fn put_leading(out: &mut BytesMut) {
    put(out, COPY_DATA, |out| out.put_u8(b'p'));
}

pub(crate) fn put_configuration(out: &mut BytesMut, configuration: &Configuration) {
    put_json(out, b'b', configuration);
}

pub(crate) fn put_holds(out: &mut BytesMut, holds: &Holds) {
    put_json(out, b's', holds);
}

fn put_json(out: &mut BytesMut, tag: u8, value: &impl serde::Serialize) {
    put(out, COPY_DATA, |out| {
        out.put_u8(tag);
        out.put_slice(to_json(value).as_bytes());
    });
}
