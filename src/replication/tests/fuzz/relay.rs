//! Stands before a real server, and tampers with what it sends.
//!
//! So every exchange starts out valid, passwords and checksums included.

use std::cell::Cell;

use bytes::{BufMut, BytesMut};
use tokio::time::sleep;

use super::super::Host;
use super::super::net::{Incoming, Port, url};
use super::{PASSWORD, PEER_TIMEOUT, put_edited};
use crate::Lsn;
use crate::fuzz::Input;
use crate::replication::net::link::Link;
use crate::replication::proto::wire::backend::{self, MESSAGE_BYTES_MAX, Message};
use crate::replication::proto::wire::{self, Frame, Timestamp};
use crate::replication::{Error, Url};
use crate::wal::LogId;
use crate::wal::format::record::{Framing, PAYLOAD_BYTES_MAX};

const READ_BYTES: usize = 4096;

pub(super) struct Relay {
    server: Port,
    pub(super) port: Port,
    incoming: Incoming,
    framing: Framing,
    /// From now on it changes nothing.
    pub(super) is_calm: Cell<bool>,
    /// It has changed a row or made up a record, either of which a standby may have stored. Or it
    /// has sent too great a length, and the standby takes what follows for a message on a slow link.
    pub(super) has_lied: Cell<bool>,
    pub(super) has_forged: Cell<bool>,
}

impl Relay {
    pub(super) fn new(server: &Host, id: LogId) -> Relay {
        let port = Port::default();
        Relay {
            server: server.port.clone(),
            incoming: port.bind(),
            port,
            framing: Framing::new(id, PAYLOAD_BYTES_MAX),
            is_calm: Cell::new(false),
            has_lied: Cell::new(false),
            has_forged: Cell::new(false),
        }
    }

    pub(super) fn url(&self) -> Url {
        url().or_password(PASSWORD)
    }

    /// Relays one connection after another, for ever.
    pub(super) async fn run(&self, input: &mut Input<'_>) {
        loop {
            let mut client = Link::new(self.incoming.next().await, READ_BYTES);
            if let Ok(server) = self.server.connect() {
                self.carry(&mut client, Link::new(server, READ_BYTES), input).await;
            }
            client.close().await;
        }
    }

    async fn carry(&self, client: &mut Link, mut server: Link, input: &mut Input<'_>) {
        loop {
            server.output.unsplit(client.input.split());
            while let Some(frame) = Frame::take(&mut server.input, MESSAGE_BYTES_MAX).unwrap() {
                let mut message = BytesMut::new();
                wire::put(&mut message, frame.tag, |out| out.put(frame.body.rest()));
                // What a client skips is not worth the input.
                if self.is_calm.get() || b"ST".contains(&frame.tag) || !input.one_in(8) {
                    client.output.unsplit(message);
                    continue;
                }
                match input.below(16) {
                    0..14 => self.tamper(message, &mut client.output, input),
                    14 => sleep(PEER_TIMEOUT).await,
                    _ => return,
                }
            }
            let exchanged = tokio::select! {
                biased;
                exchanged = client.exchange() => exchanged,
                exchanged = server.exchange() => exchanged,
            };
            if exchanged.is_err() {
                return;
            }
        }
    }

    fn tamper(&self, message: BytesMut, out: &mut BytesMut, input: &mut Input<'_>) {
        let position = |input: &mut Input<'_>, usual: Lsn| Lsn::new(input.number(&[usual.get()]));
        let time = Timestamp::default();
        let parsed = Message::take(&mut message.clone()).ok().flatten();
        self.has_lied.set(self.has_lied.get() || matches!(parsed, Some(Message::Row(_))));
        match (input.below(12), parsed) {
            (0..6, Some(Message::Row(mut row))) => {
                let column = input.below(row.len());
                let usual = row[column].take().unwrap_or_default();
                let values = [&usual, &usual, "true", "standby", "0/40000018", "3FFFFFFF/FFFFFFF8"];
                row[column] = (!input.one_in(16)).then(|| input.text(&values));
                backend::put_table(out, &[], &[row]);
            }
            (0..3, Some(Message::Data { start, flushed, bytes })) => {
                let (start, flushed) = (position(input, start), position(input, flushed));
                backend::put_data(out, start, flushed, time, |out| out.put(bytes));
            }
            (3..6, Some(Message::Data { start, .. })) => {
                self.has_lied.set(true);
                self.has_forged.set(true);
                let mut end = start.get();
                backend::put_data(out, start, Lsn::MAX, time, |out| {
                    for _ in 0..=input.below(3) {
                        let record = input.record(self.framing, end);
                        end += record.len() as u64;
                        out.put_slice(&record);
                    }
                });
            }
            (0..6, Some(Message::Keepalive { flushed, .. })) => {
                backend::put_keepalive(out, position(input, flushed), input.one_in(2), time);
            }
            (6, _) => out.put_slice(&message.repeat(input.pick(&[0, 2, 3]))),
            (7, _) => {
                let code = input.pick(&["57P03", "08P01", "42601", "28P01", "58P01", "CW001"]);
                backend::put_error(out, &Error::coded(code, input.text(&["no"])), input.one_in(2));
            }
            _ => {
                let mut edited = BytesMut::new();
                put_edited(&mut edited, message.to_vec(), input);
                out.put_slice(&edited);
                self.has_lied.set(self.has_lied.get() || ends_inside_a_message(edited));
            }
        }
    }
}

fn ends_inside_a_message(mut bytes: BytesMut) -> bool {
    loop {
        match Frame::take(&mut bytes, MESSAGE_BYTES_MAX) {
            Ok(Some(_)) => {}
            Ok(None) => return !bytes.is_empty(),
            Err(_) => return false,
        }
    }
}
