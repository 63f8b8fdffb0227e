//! The slots and member positions of an open log, and the connections that use them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::{Log, Peer};
use crate::Lsn;
use crate::replication::error::{
    Error, ErrorKind, OBJECT_IN_USE, ROLLED_BACK, Result, UNDEFINED_OBJECT,
};
use crate::replication::proto::configuration::NodeId;
use crate::replication::proto::holds::{Holds, Slot, SlotClient, check_slot_name};
use crate::replication::proto::wire::command::Start;
use crate::replication::status::{SlotLossKind, SlotStatus, StreamKind};
use crate::sync::lock;
use crate::wal;

pub(super) struct Slots {
    table: Mutex<Table>,
    /// Wakes the one task that stores the holds in the background.
    stale: Notify,
}

#[derive(Default)]
struct Table {
    holds: Holds,
    /// For each slot in use, the id and the name of the connection.
    users: BTreeMap<String, (u64, String)>,
    /// The slots that have been reported as lost.
    lost: Vec<String>,
    is_stale: bool,
}

impl Slots {
    pub(super) fn new(holds: Holds) -> Slots {
        Slots { table: Mutex::new(Table { holds, ..Table::default() }), stale: Notify::new() }
    }

    pub(super) fn is_stale(&self) -> bool {
        lock(&self.table).is_stale
    }

    pub(super) async fn wait_until_stale(&self) {
        while !self.is_stale() {
            self.stale.notified().await;
        }
    }

    /// Returns the holds to store.
    pub(super) fn take_changes(&self) -> Holds {
        lock(&self.table).is_stale = false;
        self.lasting()
    }

    /// Returns the holds without the temporary slots.
    pub(super) fn lasting(&self) -> Holds {
        let mut holds = lock(&self.table).holds.clone();
        holds.slots.retain(|_, slot| slot.owner.is_none());
        holds
    }

    fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = lock(&self.table);
        if !std::mem::replace(&mut table.is_stale, true) {
            self.stale.notify_one();
        }
        change(&mut table)
    }
}

impl Log {
    /// Changes the holds. They are stored soon.
    pub(crate) fn change_holds(&self, change: impl FnOnce(&mut Holds)) {
        self.slots.change(|table| change(&mut table.holds));
    }

    /// Changes the holds, and stores them now.
    pub(crate) async fn update_holds(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Holds),
    ) -> Result<()> {
        self.change_holds(change);
        self.with_files(|log, _| log.store_progress()).await
    }

    /// Creates a slot, and returns the position from which it keeps the log. With an `owner`, the
    /// slot ends with that connection.
    pub(crate) async fn create_slot(
        self: &Arc<Self>,
        name: String,
        kind: StreamKind,
        owner: Option<u64>,
    ) -> Result<Lsn> {
        self.with_files(move |log, _| {
            let (restart, first) = match kind {
                StreamKind::Physical => (log.voting_start(), None),
                StreamKind::Logical => (log.wal.durable().get(), Some(log.wal.durable().get())),
            };
            let (client, is_local) = (log.other_client(), log.leader.is_none());
            let slot = Slot { kind, restart, first, client, is_local, owner };
            log.slots.change(|table| {
                // A standby's own slot takes the place of its primary's.
                table.holds.slots.retain(|other, it| !(is_local && !it.is_local && *other == name));
                table.holds.create_slot(&name, slot)?;
                table.lost.retain(|lost| *lost != name);
                Ok::<_, Error>(())
            })?;
            let stored = log.store_progress().map(|()| restart);
            stored.inspect_err(|_| log.change_holds(|holds| _ = holds.slots.remove(&name)))
        })
        .await
    }

    fn other_client(&self) -> SlotClient {
        SlotClient::Other { epoch: self.wal.latest_epoch().unwrap_or_default() }
    }

    /// Drops a slot on behalf of the connection `by`, or of this process.
    pub(crate) async fn drop_slot(self: &Arc<Self>, name: String, by: Option<u64>) -> Result<()> {
        self.with_files(move |log, _| {
            log.slots.change(|table| {
                table.require_unused(&name, by)?;
                table.holds.slots.remove(&name).ok_or_else(|| unknown(&name))
            })?;
            log.refresh_progress()
        })
        .await
    }

    /// Like [`Log::drop_slot`], but waits for as long as the slot is in use.
    pub(crate) async fn drop_slot_when_free(self: &Arc<Self>, name: String, by: u64) -> Result<()> {
        loop {
            self.context
                .wait_for(|| lock(&self.slots.table).require_unused(&name, Some(by)).ok())
                .await;
            match self.drop_slot(name.clone(), Some(by)).await {
                Err(error) if error.code() == OBJECT_IN_USE => {}
                result => return result,
            }
        }
    }

    /// Drops the temporary slots of the connection `owner`.
    pub(crate) fn drop_temporary_slots(&self, owner: u64) {
        let mut table = lock(&self.slots.table);
        let count = table.holds.slots.len();
        table.holds.slots.retain(|_, slot| slot.owner != Some(owner));
        if table.holds.slots.len() < count {
            drop(table);
            self.context.announce_change();
        }
    }

    /// Fails if the member `id` asks for records that it has acknowledged. Its disk was then rolled
    /// back, and it may have forgotten its promises too.
    pub(crate) fn check_not_rolled_back(&self, id: NodeId, lsn: Lsn) -> Result<()> {
        let term_start = self.term_start();
        let known = lock(&self.slots.table).holds.acknowledged(id, term_start);
        match known.filter(|&known| self.leader.is_some() && known > lsn) {
            Some(known) => Err(Error::coded(
                ROLLED_BACK,
                format_args!(
                    "this standby had acknowledged {known}, and now ends at {lsn}; it must take \
                     a new identity"
                ),
            )),
            None => Ok(()),
        }
    }

    /// Gives `peer` the slot that `start` names, if any. The caller holds `files`. This blocks.
    pub(crate) fn hold(self: &Arc<Self>, peer: &Peer, start: &Start) -> Result<Hold> {
        let member =
            start.standby.filter(|it| !it.fetches && self.leader.is_some()).map(|it| it.id);
        let (position, first) = match &start.slot {
            Some(name) => self.slots.change(|table| self.acquire(table, name, peer, start))?,
            None => (start.lsn, start.lsn),
        };
        let (log, slot, flushed) = (Arc::clone(self), start.slot.clone(), Lsn::ZERO);
        let hold = Hold { log, peer: peer.id, slot, member, flushed, position, first };
        if hold.slot.is_some() {
            self.refresh_progress()?;
        }
        Ok(hold)
    }

    /// Returns where the stream starts, and from where its client has had the log without a gap.
    ///
    /// One of our standbys makes its slot if need be, and takes it over from its own name: its last
    /// connection may be dead without our knowing.
    fn acquire(
        &self,
        table: &mut Table,
        name: &str,
        peer: &Peer,
        start: &Start,
    ) -> Result<(Lsn, Lsn)> {
        let (&Start { kind, lsn, .. }, is_ours, is_local) =
            (start, start.standby.is_some(), self.leader.is_none());
        let client = start
            .standby
            .map_or_else(|| self.other_client(), |it| SlotClient::Standby(Some(it.id)));
        if is_ours && !table.holds.slots.contains_key(name) {
            let slot = Slot { kind, restart: lsn, first: None, client, is_local, owner: None };
            table.holds.create_slot(name, slot)?;
        }
        table.require_owner(name, Some(peer.id))?;
        if !(is_ours && table.users.get(name).is_some_and(|(_, user)| *user == peer.name)) {
            table.require_unused(name, Some(peer.id))?;
        }
        let slot = table.holds.slots.get_mut(name).ok_or_else(|| unknown(name))?;
        if slot.kind != kind {
            return Err(ErrorKind::Invalid
                .error(format_args!("slot {name} is {}; use one that is {kind}", slot.kind)));
        }
        if !is_ours {
            if self.wal.with_epochs(|epochs| slot.has_diverged(lsn, epochs)) {
                slot.client = SlotClient::Lost(SlotLossKind::Promotion);
            }
            if let Some(reason) = slot.why_lost(&self.wal.summary()).map(SlotLossKind::reason) {
                let advice = "drop it, discard what its client has stored, and create it again";
                return Err(ErrorKind::Trimmed
                    .error(format_args!("slot {name} is lost: {reason}; {advice}")));
            }
        }
        let position = match kind {
            // The slot is younger than the client's position, so it says nothing of what that has read.
            StreamKind::Logical if lsn != Lsn::ZERO && Some(lsn) < slot.first => {
                if lsn < self.wal.start() {
                    return Err(wal::Error::Trimmed { lsn, start: self.wal.start() }.into());
                }
                (slot.restart, slot.first) = (lsn, Some(lsn));
                lsn
            }
            StreamKind::Logical => lsn.max(slot.restart),
            StreamKind::Physical => {
                // The client has all from `first` on only if it resumes with no gap.
                let earlier = slot.first.filter(|_| lsn <= slot.restart);
                slot.first = Some(earlier.map_or(lsn, |first| first.min(lsn)));
                if earlier.is_none() || is_ours {
                    slot.restart = lsn;
                }
                lsn
            }
        };
        (slot.client, slot.is_local) = (client, is_local);
        table.users.insert(name.to_owned(), (peer.id, peer.name.clone()));
        Ok((position, slot.first.unwrap_or(position)))
    }

    /// Gives one event for each slot that has been lost since the last call.
    pub(super) fn report_lost_slots(&self) {
        let lost = self.slot_status().into_iter().filter_map(|slot| Some((slot.name, slot.lost?)));
        let lost: BTreeMap<_, _> = lost.collect();
        let known =
            std::mem::replace(&mut lock(&self.slots.table).lost, lost.keys().cloned().collect());
        for (slot, reason) in lost.iter().filter(|(name, _)| !known.contains(name)) {
            tracing::warn!(slot, reason, "a slot is lost");
        }
    }

    pub(super) fn lowest_hold(&self) -> Lsn {
        let (own, log) = (self.state().id, self.wal.summary());
        lock(&self.slots.table).holds.lowest(own, &log).map_or(Lsn::MAX, |(lsn, _)| lsn)
    }

    /// Returns how far the member `id` is known to have flushed the log.
    pub(super) fn member_position(&self, id: NodeId) -> Option<Lsn> {
        lock(&self.slots.table).holds.members.get(&id).copied()
    }

    pub(crate) fn slot_status(&self) -> Vec<SlotStatus> {
        let (log, durable) = (self.wal.summary(), self.wal.durable().get());
        let table = lock(&self.slots.table);
        let describe = |(name, slot): (&String, &Slot)| {
            let lost_kind = slot.why_lost(&log);
            SlotStatus {
                name: name.clone(),
                kind: slot.kind,
                restart: slot.restart,
                held_bytes: lost_kind
                    .map_or(durable.get().saturating_sub(slot.restart.get()), |_| 0),
                active: table.users.contains_key(name) || slot.owner.is_some(),
                lost: lost_kind.map(|kind| kind.reason().to_owned()),
                lost_kind,
            }
        };
        table.holds.slots.iter().map(describe).collect()
    }
}

impl Table {
    /// Fails if the slot is a temporary one of another connection than `by`.
    fn require_owner(&self, name: &str, by: Option<u64>) -> Result<()> {
        match self.holds.slots.get(name).and_then(|slot| slot.owner) {
            Some(owner) if Some(owner) != by => Err(Error::coded(
                OBJECT_IN_USE,
                format_args!("slot {name} is temporary, and ends with the connection that made it"),
            )),
            _ => Ok(()),
        }
    }

    fn require_unused(&self, name: &str, by: Option<u64>) -> Result<()> {
        self.require_owner(name, by)?;
        self.users.get(name).map_or(Ok(()), |(_, user)| {
            Err(Error::coded(
                OBJECT_IN_USE,
                format_args!("slot {name} is in use by {user:?}; stop that client first"),
            ))
        })
    }

    fn is_used_by(&self, name: &str, peer: u64) -> bool {
        self.users.get(name).is_some_and(|&(user, _)| user == peer)
    }
}

fn unknown(name: &str) -> Error {
    let missing = || {
        Error::coded(
            UNDEFINED_OBJECT,
            format_args!("there is no slot {name}; check the name, or create it"),
        )
    };
    check_slot_name(name).err().unwrap_or_else(missing)
}

/// What one stream holds: its slot, and its position as a member. Dropping this frees the slot.
pub(crate) struct Hold {
    log: Arc<Log>,
    peer: u64,
    slot: Option<String>,
    member: Option<NodeId>,
    flushed: Lsn,
    /// Where the stream starts.
    pub(crate) position: Lsn,
    /// The position from which the client has stored everything, as far as its slot shows.
    pub(crate) first: Lsn,
}

impl Hold {
    /// Moves the positions up to `flushed`. Returns `false` if another connection has taken the slot.
    pub(crate) fn advance(&mut self, flushed: Lsn) -> bool {
        if (self.slot.is_none() && self.member.is_none())
            || std::mem::replace(&mut self.flushed, flushed) == flushed
        {
            return true;
        }
        let mut table = lock(&self.log.slots.table);
        let has_slot = self.slot.iter().all(|name| table.is_used_by(name, self.peer));
        let Holds { slots, members } = &mut table.holds;
        let slot = self.slot.as_ref().filter(|_| has_slot).and_then(|name| slots.get_mut(name));
        let positions = slot
            .map(|slot| &mut slot.restart)
            .into_iter()
            .chain(self.member.and_then(|id| members.get_mut(&id)));
        let moved = positions
            .filter(|position| **position < flushed)
            .map(|position| *position = flushed)
            .count();
        if moved > 0 && !std::mem::replace(&mut table.is_stale, true) {
            self.log.slots.stale.notify_one();
        }
        has_slot
    }

    /// Makes the next [`Hold::advance`] count even if nothing has moved, since the members may have.
    pub(crate) fn refresh(&mut self) {
        self.flushed = Lsn::ZERO;
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        lock(&self.log.slots.table).users.retain(|_, &mut (user, _)| user != self.peer);
        self.log.context.announce_change();
    }
}
