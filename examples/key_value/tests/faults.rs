//! What the test does to a cluster under load. Each fault begins and ends with three running nodes.
//! Nobody tells a node to take over.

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
    KillThePrimary,
    KillThePrimaryAndItsSuccessor,
    KillThePrimaryWithATail,
    RestartThePrimary,
    FreezeThePrimary,
    FreezeAStandby,
    TrimPastAStandby,
    EmptyAStandby,
    KillAll,
}

use Fault::*;

pub(super) const FAULTS: [Fault; 9] = [
    KillThePrimary,
    KillThePrimaryAndItsSuccessor,
    KillThePrimaryWithATail,
    RestartThePrimary,
    FreezeThePrimary,
    FreezeAStandby,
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
            KillThePrimary => {
                self.cluster.kill(primary)?;
                self.load.progress().await?;
                self.cluster.start_node(primary)?;
            }
            KillThePrimaryAndItsSuccessor => {
                let term = self.cluster.wait_for(&[primary], |_| true).await?[0].term;
                self.cluster.kill(primary)?;
                // The candidate may have opened by the time that it is killed.
                let seen = self.cluster.wait_for(&[one], |it| it[0].promised > term).await?;
                let name = seen[0].in_force.last().and_then(|it| it.primary.as_ref());
                let is_one = name == Some(&self.cluster.members()[one].name);
                let candidate = if is_one { one } else { other };
                self.cluster.kill(candidate)?;
                self.cluster.start_node(primary)?;
                self.load.progress().await?;
                self.cluster.start_node(candidate)?;
            }
            KillThePrimaryWithATail => self.kill_with_a_tail(primary, standbys).await?,
            RestartThePrimary => {
                self.cluster.kill(primary)?;
                self.cluster.start_node(primary)?;
            }
            FreezeThePrimary => self.freeze_and_replace(primary, standbys).await?,
            FreezeAStandby => {
                self.freeze(one)?;
                self.load.progress().await?;
                self.thaw(one)?;
            }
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

    /// Leaves the primary with records that no standby has, and replaces it.
    async fn kill_with_a_tail(&mut self, primary: usize, standbys: [usize; 2]) -> Result {
        let rewinds = |cluster: &Cluster| cluster.output(primary).matches("setting aside").count();
        let before = rewinds(self.cluster);
        standbys.iter().try_for_each(|&node| self.cluster.kill(node))?;
        let flushed = self.cluster.wait_for(&[primary], |_| true).await?[0].flushed.get();
        let mut client = self.load.client(self.cluster);
        client.client.prefer(primary);
        // This record is larger than all that the other clients can have in flight.
        let large = Change::Append("x".repeat(4 << 10));
        let write = tokio::spawn(async move { client.write("tail", large).await });
        self.cluster.wait_for(&[primary], |it| it[0].flushed.get() >= flushed + (4 << 10)).await?;
        self.cluster.kill(primary)?;

        standbys.iter().try_for_each(|&node| self.cluster.start_node(node))?;
        write.await??;
        self.cluster.start_node(primary)?;
        self.cluster.wait_until_healthy().await?;
        assert!(rewinds(self.cluster) > before, "the old primary has kept its tail");
        Ok(())
    }

    /// Freezes the primary until it is replaced, and has it wake up to a read that its own state is too old for.
    async fn freeze_and_replace(&mut self, primary: usize, standbys: [usize; 2]) -> Result {
        self.freeze(primary)?;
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
        while http.status(member).await?.start.get() <= end {
            fill().await?;
        }
        Ok(())
    }

    /// Starts a node that needs a snapshot.
    async fn rejoin_from_a_snapshot(&mut self, node: usize) -> Result {
        let fetches = |cluster: &Cluster| cluster.output(node).matches("from a snapshot").count();
        let before = fetches(self.cluster);
        self.cluster.start_node(node)?;
        self.cluster.wait_until_healthy().await?;
        assert!(fetches(self.cluster) > before, "the node has fetched no snapshot");
        Ok(())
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
