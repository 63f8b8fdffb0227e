//! What the test does to a cluster under load. Each fault begins and ends with three running nodes.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::history::{Event, Operation, Outcome};
use super::load::Load;
use crate::Result;
use crate::cluster::Cluster;
use crate::machine::Change;
use crate::node::SEGMENT_BYTES;

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Switch,
    SwitchWithAFrozenStandby,
    TwoTakeOversAtOnce,
    KillTheCandidate,
    KillThePrimary,
    KillThePrimaryWithATail,
    RestartThePrimary,
    FreezeThePrimary,
    TrimPastAStandby,
    EmptyAStandby,
    KillAll,
}

use Fault::*;

pub(super) const FAULTS: [Fault; 11] = [
    Switch,
    SwitchWithAFrozenStandby,
    TwoTakeOversAtOnce,
    KillTheCandidate,
    KillThePrimary,
    KillThePrimaryWithATail,
    RestartThePrimary,
    FreezeThePrimary,
    TrimPastAStandby,
    EmptyAStandby,
    KillAll,
];

pub(super) struct Operator<'a> {
    pub(super) cluster: &'a mut Cluster,
    pub(super) load: &'a mut Load,
}

impl Operator<'_> {
    pub(super) async fn inflict(&mut self, fault: Fault) -> Result {
        let primary = self.cluster.wait_until_healthy().await?;
        let mut standbys = [(primary + 1) % 3, (primary + 2) % 3];
        fastrand::shuffle(&mut standbys);
        let [one, other] = standbys;
        println!("{fault:?}, with primary {primary} and standbys {standbys:?}");
        match fault {
            Switch => self.take_over(&[one]).await?,
            SwitchWithAFrozenStandby => {
                self.freeze(other)?;
                self.take_over(&[one]).await?;
                self.load.progress().await?;
                self.thaw(other)?;
            }
            TwoTakeOversAtOnce => {
                let (http, members) = (self.cluster.http(), self.cluster.members());
                let outcomes =
                    tokio::join!(http.take_over(&members[one]), http.take_over(&members[other]));
                outcomes.0.or(outcomes.1)?;
            }
            KillTheCandidate => {
                let (http, member) = (self.cluster.http().clone(), &self.cluster.members()[one]);
                let (term, member) = (http.status(member).await?.term, member.clone());
                let request = tokio::spawn(async move { http.take_over(&member).await });
                self.cluster.wait_for(&[primary], |it| it[0].promised > term).await?;
                self.cluster.kill(one)?;
                // The candidate may have opened before it was killed.
                _ = request.await?;
                self.take_over(&[other, primary]).await?;
                self.load.progress().await?;
                self.cluster.start_node(one)?;
            }
            KillThePrimary => {
                self.cluster.kill(primary)?;
                self.take_over(&standbys).await?;
                self.load.progress().await?;
                self.cluster.start_node(primary)?;
            }
            KillThePrimaryWithATail => self.kill_with_a_tail(primary, standbys).await?,
            RestartThePrimary => {
                self.cluster.kill(primary)?;
                self.cluster.start_node(primary)?;
            }
            FreezeThePrimary => self.freeze_and_replace(primary, standbys).await?,
            TrimPastAStandby => {
                self.cluster.kill(one)?;
                self.trim_past_a_stopped_standby(primary).await?;
                self.rejoin_from_a_snapshot(one).await?;
            }
            EmptyAStandby => {
                self.cluster.kill(one)?;
                fs::remove_dir_all(self.cluster.dir(one))?;
                self.trim_past_a_stopped_standby(primary).await?;
                self.rejoin_from_a_snapshot(one).await?;
            }
            KillAll => self.restart_all()?,
        }
        self.load.progress().await
    }

    pub(super) fn restart_all(&mut self) -> Result {
        (0..3).try_for_each(|node| self.cluster.kill(node))?;
        (0..3).try_for_each(|node| self.cluster.start_node(node))
    }

    /// Has the first of `candidates` take over. The next is tried only if the first is so far behind
    /// that the other has trimmed what it lacks.
    async fn take_over(&mut self, candidates: &[usize]) -> Result {
        let mut outcome = Ok(());
        for &node in candidates {
            outcome = self.cluster.http().take_over(&self.cluster.members()[node]).await;
            if !outcome.as_ref().is_err_and(|error| error.to_string().contains("trimmed")) {
                break;
            }
        }
        outcome
    }

    /// Leaves the primary with records that no standby has, and replaces it.
    async fn kill_with_a_tail(&mut self, primary: usize, standbys: [usize; 2]) -> Result {
        let rewinds = |cluster: &Cluster| cluster.output(primary).matches("setting aside").count();
        let before = rewinds(self.cluster);
        standbys.iter().try_for_each(|&node| self.cluster.kill(node))?;
        let flushed = self.cluster.wait_for(&[primary], |_| true).await?[0].flushed;
        let mut client = self.load.client(self.cluster);
        client.client.prefer(primary);
        // This record is larger than all that the other clients can have in flight.
        let large = Change::Append("x".repeat(4 << 10));
        let write = tokio::spawn(async move { client.write("tail", large).await });
        self.cluster.wait_for(&[primary], |it| it[0].flushed >= flushed + (4 << 10)).await?;
        self.cluster.kill(primary)?;

        standbys.iter().try_for_each(|&node| self.cluster.start_node(node))?;
        self.take_over(&standbys).await?;
        write.await??;
        self.cluster.start_node(primary)?;
        self.cluster.wait_until_healthy().await?;
        assert!(rewinds(self.cluster) > before, "the old primary has kept its tail");
        Ok(())
    }

    /// Replaces a frozen primary, and has it wake up to a read that its own state is too old for.
    async fn freeze_and_replace(&mut self, primary: usize, standbys: [usize; 2]) -> Result {
        self.freeze(primary)?;
        self.take_over(&standbys).await?;
        let mut client = self.load.client(self.cluster);
        client.client.prefer(standbys[0]);
        client.write("frozen", Change::Append("x".into())).await?;

        // The kernel keeps this request until the node runs again.
        let mut socket = TcpStream::connect(self.cluster.members()[primary].http)?;
        client.record("frozen", Event::Invoke(Operation::Read));
        socket.write_all(b"GET /keys/frozen HTTP/1.0\r\n\r\n")?;
        self.thaw(primary)?;
        let mut answer = String::new();
        socket.read_to_string(&mut answer)?;
        let value = match (answer.split(' ').nth(1), answer.split_once("\r\n\r\n")) {
            (Some("200"), Some((_, body))) => Some(body.to_owned()),
            (Some("404"), _) => None,
            _ => client.client.read("frozen", None).await?,
        };
        client.record("frozen", Event::Return(Outcome::Value(value)));
        Ok(())
    }

    /// Writes until the primary has freed every segment that a stopped standby has a part of.
    async fn trim_past_a_stopped_standby(&mut self, primary: usize) -> Result {
        let (http, member) = (self.cluster.http(), &self.cluster.members()[primary]);
        let mut client = self.load.client(self.cluster).client;
        let mut fill = async || {
            let write = client.prepare("filler", Change::Set("x".repeat(4 << 10)));
            client.write(&write).await
        };
        let end = fill().await?.position.lsn().get().next_multiple_of(SEGMENT_BYTES);
        while http.status(member).await?.start <= end {
            fill().await?;
        }
        Ok(())
    }

    /// Starts a node that needs a snapshot, and has it serve the clients from that.
    async fn rejoin_from_a_snapshot(&mut self, node: usize) -> Result {
        let fetches = |cluster: &Cluster| cluster.output(node).matches("from a snapshot").count();
        let before = fetches(self.cluster);
        self.cluster.start_node(node)?;
        self.cluster.wait_until_healthy().await?;
        assert!(fetches(self.cluster) > before, "the node has fetched no snapshot");
        self.take_over(&[node]).await
    }

    fn freeze(&mut self, node: usize) -> Result {
        let pid = Pid::from_child(self.cluster.process(node)?);
        kill_process(pid, Signal::STOP)?;
        Ok(waitpid(Some(pid), WaitOptions::UNTRACED).map(drop)?)
    }

    fn thaw(&mut self, node: usize) -> Result {
        Ok(kill_process(Pid::from_child(self.cluster.process(node)?), Signal::CONT)?)
    }
}
