//! Trimming, what holds it back, and readers, as `log/retention.rs` and `log/slots.rs` have them.

use super::directory::{count, lsn};
use super::scenario::Rule;
use super::step::Host;
use super::world::{World, require};
use crate::Lsn;
use crate::replication::StreamKind;
use crate::replication::proto::holds::{Slot, SlotClient};
use crate::replication::proto::progress::Needs;

/// The name of the one slot, whose client is logical.
pub(super) const SLOT: &str = "reader";

impl World<'_> {
    pub(super) fn create_slot(&mut self, host: Host) -> Option<()> {
        require(self.scenario.has_slot)?;
        let dir = self.machines[host].dir_mut()?;
        let slot = Slot {
            kind: StreamKind::Logical,
            restart: lsn(0),
            first: None,
            client: SlotClient::Other { epoch: dir.history.latest() },
            is_local: false,
            owner: None,
        };
        dir.holds.create_slot(SLOT, slot).ok()
    }

    pub(super) fn keep_members(&mut self, host: Host) -> Option<()> {
        require(self.scenario.tracks_positions)?;
        let dir = self.machines[host].dir_mut()?;
        dir.holds.keep_members(dir.state.configuration.as_ref()?, dir.history.start);
        Some(())
    }

    pub(super) fn inherit_holds(&mut self, host: Host, server: Host) -> Option<()> {
        require(
            self.scenario.tracks_positions && self.scenario.keeps(Rule::HoldsBelongToTheCluster),
        )?;
        let primary = self.machines[server].dir()?;
        let holds = primary.holds.clone().passed_on(primary.state.id, primary.released);
        let dir = self.machines[host].dir_mut()?;
        dir.holds.inherit(holds, dir.history.start);
        Some(())
    }

    pub(super) fn trim(&mut self, host: Host) -> Option<()> {
        let (machine, dir) = (&self.machines[host], self.machines[host].dir()?);
        let streams = machine.leader().into_iter().flat_map(|it| it.streams.values());
        let held = dir.holds.lowest(dir.state.id, &dir.summary()).map(|(lsn, _)| lsn);
        let is_bounded = self.scenario.keeps(Rule::TrimStopsAtReleased);
        let needs = Needs {
            released: if is_bounded { dir.released } else { Lsn::MAX },
            own: Lsn::MAX,
            others: streams.map(|it| it.heard.flush).chain(held).min().unwrap_or(Lsn::MAX),
            max_held_bytes: self.scenario.max_held_bytes,
        };
        let start = needs.limit(dir.history.end);
        require(start > dir.history.start)?;
        self.machines[host].dir_mut()?.history.start = start;

        // A stream fails if it needs what has been trimmed.
        for standby in 0..self.machines.len() {
            if self.upstream(standby) == Some(host)
                && self.machines[standby].dir()?.history.end < start
            {
                self.hang_up(standby);
            }
        }
        Some(())
    }

    pub(super) fn read(&mut self, host: Host) -> Option<()> {
        let dir = self.machines[host].dir()?;
        let is_bounded = self.scenario.keeps(Rule::OnlyReleasedIsShown);
        let shown = if is_bounded { dir.released } else { dir.history.confirmed };
        require(shown > dir.history.start)?;
        self.ledger.note_shown(dir, count(dir.history.start)..count(shown));
        Some(())
    }

    pub(super) fn consume(&mut self, host: Host) -> Option<()> {
        let dir = self.machines[host].dir()?;
        let released = dir.released;
        require(dir.holds.slots.contains_key(SLOT) && count(released) > self.ledger.consumed)?;
        self.machines[host].dir_mut()?.holds.slots.get_mut(SLOT)?.restart = released;
        self.ledger.consumed = count(released);
        Some(())
    }
}
