//! A primary, and clients that say whatever the input tells them to.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use tokio::time::{sleep, timeout};

use super::super::scripted::{Scripted, put_reply};
use super::super::{FIRST, Host, commit, fill, soon, tiny};
use super::{PASSWORD, PEER_TIMEOUT, STEPS_MAX, listen, password, put_edited, simulate, text};
use crate::fuzz::{Input, reach};
use crate::replication::proto::scram::{self, Proof};
use crate::replication::proto::wire::backend::{AUTHENTICATED, Message, SASL, SASL_CONTINUE};
use crate::replication::proto::wire::{self, COPY_DATA, COPY_DONE, frontend};
use crate::replication::{Durability, Primary};
use crate::wal::tests::fuzz::small_files::{put, wrap};
use crate::{Ack, Lsn, Mode};

/// After this long with nothing from the server, it has no more to say.
const QUIET: Duration = Duration::from_millis(100);

pub(crate) fn server(input: &mut Input<'_>) {
    serve(password(input), input);
}

fn serve(password: Option<&'static str>, input: &mut Input<'_>) {
    simulate(async || {
        let host = Host::new(1);
        if input.one_in(4) {
            store_slots(&host, input);
        }
        let builder = host.primary("a").peer_timeout(Some(PEER_TIMEOUT));
        let builder = builder.listen(listen(password)).send_early(input.one_in(2));
        let Ok(primary) = builder.open().await else { return };
        tokio::spawn(host.clone().drive(primary.wal().clone()));

        let mut run = Run { host, primary, password, log: Log::default(), said: Vec::new() };
        // More than the buffers hold, so that a stream from the start reads files.
        fill(&run.primary, input.pick(&[0, 3])).await;
        run.log.copy(&run.primary);
        let mut peers = [None, None];
        for _ in 0..STEPS_MAX {
            if input.is_empty() {
                break;
            }
            run.step(&mut peers[input.pick(&[0, 0, 1])], input).await;
            run.check_releases();
        }
        run.check_health().await;
    });
}

/// A file of slots in format 2, with any text.
fn store_slots(host: &Host, input: &mut Input<'_>) {
    let slots = input.text(&["l logical 0/40000000 - 0\np physical 0/40000400 0/40000000 -\n"]);
    drop(tiny().open_in(&host.disk.dir()).unwrap());
    put(&host.disk, "slots.meta", &wrap(2, slots.as_bytes(), input));
}

struct Run {
    host: Host,
    primary: Primary,
    password: Option<&'static str>,
    log: Log,
    /// Every byte that a client has sent.
    said: Vec<u8>,
}

struct Peer {
    client: Scripted,
    /// Until the first message, single bytes answer requests for encryption.
    has_heard: bool,
    knows_password: bool,
    scram: Option<&'static str>,
    is_streaming: bool,
    received: u64,
}

impl Run {
    async fn step(&mut self, place: &mut Option<Peer>, input: &mut Input<'_>) {
        let is_new = place.is_none();
        let peer = place.get_or_insert_with(|| self.greet(input));
        match input.below(16) {
            _ if is_new => {}
            0..11 => {
                let message = self.message(peer, input);
                self.send(peer, message, input);
            }
            11..13 => {
                let record = vec![1; input.pick(&[0, 5, 2000])];
                commit(&self.primary, record, Durability::Local).await;
                self.log.copy(&self.primary);
            }
            13 => _ = self.primary.trim(Lsn::MAX).await.unwrap(),
            14 => sleep(PEER_TIMEOUT / 2).await,
            _ => return *place = None,
        }
        // Otherwise messages gather, and the server's writes block.
        if !input.one_in(4) && !self.converse(peer, input).await {
            *place = None;
        }
    }

    fn greet(&mut self, input: &mut Input<'_>) -> Peer {
        let mut greeting = BytesMut::new();
        if input.one_in(8) {
            frontend::put_tls_request(&mut greeting);
        }
        let name = input.text(&["a", "a", "b", "pg_recvlogical"]);
        let extra = input.pick(&[
            ("replication", "database"),
            ("user", "admin"),
            ("_pq_.x", ""),
            wire::PROTOCOL,
        ]);
        frontend::put_startup(&mut greeting, &[("application_name", &name), extra]);
        let mut greeting = greeting.to_vec();
        if input.one_in(8) {
            input.edit(&mut greeting);
        }
        let mut client = Scripted::dial(&self.host);
        client.0.output.put_slice(&greeting);
        self.said.extend(greeting);
        let knows_password = !input.one_in(4);
        Peer {
            client,
            has_heard: false,
            knows_password,
            scram: None,
            is_streaming: false,
            received: 0,
        }
    }

    /// Mostly one that suits the state of the connection.
    fn message(&self, peer: &Peer, input: &mut Input<'_>) -> BytesMut {
        let (wal, mut out) = (self.primary.wal(), BytesMut::new());
        let positions = [peer.received, wal.start().get(), wal.end().get(), FIRST.get()];
        if peer.is_streaming == input.one_in(16) {
            let epoch = wal.steps().control(|control| control.epochs.last().unwrap().id);
            let commands = text::commands(Lsn::new(input.number(&positions)), epoch);
            frontend::put_query(&mut out, &input.text(&commands));
            return out;
        }
        match input.below(8) {
            0..5 => {
                let [write, flush, apply] = [(); 3].map(|()| input.number(&positions).into());
                put_reply(&mut out, Ack { write, flush, apply }, input.one_in(2));
            }
            5 => wire::put(&mut out, COPY_DATA, |out| out.put_u8(b'h')),
            6 => wire::put(&mut out, COPY_DONE, |_| {}),
            _ => wire::put(&mut out, frontend::TERMINATE, |_| {}),
        }
        out
    }

    fn send(&mut self, peer: &mut Peer, message: BytesMut, input: &mut Input<'_>) {
        let out = &mut peer.client.0.output;
        let start = out.len();
        if input.one_in(8) {
            put_edited(out, message.to_vec(), input);
        } else {
            out.put_slice(&message);
        }
        self.said.extend(&out[start..]);
    }

    /// Sends what is waiting, and checks the answers. Says whether the connection is still open.
    async fn converse(&mut self, peer: &mut Peer, input: &mut Input<'_>) -> bool {
        loop {
            match timeout(QUIET, peer.client.0.exchange()).await {
                Ok(Ok(())) => while self.hear(peer, input) {},
                Ok(Err(_)) => return false,
                Err(_) => return true,
            }
        }
    }

    /// Takes one message, if there is one.
    fn hear(&mut self, peer: &mut Peer, input: &mut Input<'_>) -> bool {
        let heard = &mut peer.client.0.input;
        while !peer.has_heard && heard.starts_with(b"N") {
            heard.advance(1);
        }
        peer.has_heard |= !heard.is_empty();
        match Message::take(heard) {
            Ok(None) => return false,
            Ok(Some(Message::Authentication { step, data })) => {
                self.authenticate(peer, step, &data, input);
            }
            Ok(Some(Message::Data { start, bytes, .. })) => {
                peer.received = self.log.end_of(start, &bytes);
            }
            Ok(Some(Message::StreamStarts)) => peer.is_streaming = true,
            Ok(Some(Message::Ready)) => peer.is_streaming = false,
            Ok(Some(Message::Row(_))) => reach("a row"),
            Ok(Some(_)) => {}
            Err(error) => {
                assert!(error.to_string().starts_with("the server says"), "{error}");
                reach("an error");
            }
        }
        true
    }

    fn authenticate(&mut self, peer: &mut Peer, step: u32, data: &[u8], input: &mut Input<'_>) {
        let mut out = BytesMut::new();
        match (step, &mut peer.scram) {
            (SASL, scram) => {
                let password = if peer.knows_password { PASSWORD } else { "guess" };
                *scram = Some(password);
                let first = scram::first_message("nonce");
                frontend::put_sasl_start(&mut out, scram::MECHANISM, first.as_bytes());
            }
            (SASL_CONTINUE, Some(password)) => {
                // An edit may have changed the nonce.
                let proof = Proof::new(password, "nonce", data);
                let proof = proof.as_ref().map_or(data, |proof| proof.message.as_bytes());
                wire::put(&mut out, frontend::PASSWORD, |out| out.put_slice(proof));
            }
            (AUTHENTICATED, scram) if self.password.is_some() => {
                assert!(peer.knows_password && scram.is_some(), "a client got in without it");
                return reach("a login with a password");
            }
            _ => return,
        }
        self.send(peer, out, input);
    }

    /// Nothing is released but a position in the log that some client has named.
    fn check_releases(&self) {
        for mode in Mode::ALL {
            let released = self.primary.released(mode);
            if released > Lsn::ZERO {
                reach("a release");
                assert!(released <= self.primary.wal().end(), "{released} is beyond the log");
                let named = released.get().to_be_bytes();
                assert!(self.said.windows(8).any(|bytes| bytes == named), "nobody has {released}");
            }
        }
    }

    /// Whatever they did, silent clients are dropped, and an honest standby is served.
    async fn check_health(self) {
        sleep(2 * PEER_TIMEOUT).await;
        let status = self.primary.status();
        assert!(status.streams.is_empty(), "{status:?}");
        assert!(status.slots.iter().all(|slot| !slot.active), "{status:?}");

        self.primary.force_policy("honest".parse().unwrap()).await.unwrap();
        if self.password.is_none() {
            let mut client =
                Scripted::stream(&self.host, "honest", self.primary.wal().start()).await;
            let end = commit(&self.primary, "last", Durability::Local).await.lsn();
            client.read_to(end).await;
            client.reply(Ack::flushed(end)).await;
            assert_eq!(soon(self.primary.wait(end, Durability::On)).await.unwrap(), Durability::On);
        }
        soon(self.primary.shutdown()).await.unwrap();
    }
}

/// A copy of the primary's log, which no trim touches.
#[derive(Default)]
struct Log {
    bytes: Vec<u8>,
    /// By their ends.
    records: BTreeMap<Lsn, Vec<u8>>,
}

impl Log {
    fn copy(&mut self, primary: &Primary) {
        let (wal, from) = (primary.wal(), FIRST.get() + self.bytes.len() as u64);
        let (mut reader, mut buf) = (wal.read_bytes(from).unwrap(), [0; 4096]);
        while let Some(chunk) = reader.read_blocking(&mut buf).unwrap() {
            self.bytes.extend(&buf[..chunk.len()]);
        }
        let mut reader = wal.read_records(from).unwrap();
        while let Some(record) = reader.read_blocking().unwrap() {
            self.records.insert(record.end(), record.data().into());
        }
    }

    /// Where the `data` of a message ends. It must be the log's bytes, or else one of its records.
    fn end_of(&self, lsn: Lsn, data: &[u8]) -> u64 {
        let record = self.records.get(&lsn).map(Vec::as_slice);
        // For `pg_recvlogical`, a newline stands for an empty record before this one.
        if record == Some(data.strip_prefix(b"\n").unwrap_or(data)) {
            reach("a logical stream");
            return lsn.get();
        }
        let held = &self.bytes[(lsn.get() - FIRST.get()) as usize..];
        assert!(held.starts_with(data), "the log has other bytes at {lsn}");
        reach("a physical stream");
        lsn.get() + data.len() as u64
    }
}

#[test]
fn no_client_harms_a_primary() {
    let milestones = ["a row", "an error", "a physical stream", "a logical stream", "a release"];
    crate::fuzz::run_seeded(server, 200, &milestones);
    crate::fuzz::run_seeded(|input| serve(Some(PASSWORD), input), 2, &["a login with a password"]);
}
