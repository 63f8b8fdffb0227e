//! Replication slots: positions that outlive connections and restarts, and hold back trimming.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use atomic_waker::AtomicWaker;
use event_listener::{Event, EventListener};

use super::Peer;
use super::slot_file::{self, Slot};
use crate::Lsn;
use crate::replication::error::{
    DUPLICATE_OBJECT, Error, ErrorKind, OBJECT_IN_USE, Result, UNDEFINED_OBJECT,
};
use crate::replication::proto::wire::command::Start;
use crate::replication::status::{SlotLossKind, SlotStatus, StreamKind};
use crate::sync::lock;
use crate::wal::Wal;
use crate::wal::replica::{Dir, Summary, round_down};

const SLOTS_MAX: usize = 1024;
const NAME_BYTES_MAX: usize = 63;

/// The position that is stored for a slot once it has been found beyond the log's end.
const BEYOND_THE_LOG: Lsn = Lsn::ZERO;

/// A node's slots. A method that takes a `Wal` and changes a slot must run with no trim under way.
pub(crate) struct Slots(Arc<Shared>);

struct Shared {
    table: Mutex<Table>,
    /// The one task that stores the slots in the background.
    storer: AtomicWaker,
    /// Signals that a connection has let go of a slot.
    freed: Event,
}

#[derive(Default)]
struct Table {
    slots: BTreeMap<String, Slot>,
    /// For each slot in use, the number of its acquisition and the name of the connection.
    users: BTreeMap<String, (u64, String)>,
    /// The slots that have been reported as lost.
    lost: Vec<String>,
    acquisitions: u64,
    is_stale: bool,
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    if (1..=NAME_BYTES_MAX).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err(ErrorKind::Invalid.error(format_args!(
        "a slot's name is 1 to {NAME_BYTES_MAX} lower-case letters, digits and underscores"
    )))
}

impl Slots {
    pub(super) fn load(wal: &Wal) -> Result<Slots> {
        let mut table = Table { slots: slot_file::load(wal.dir())?, ..Table::default() };
        for slot in table.slots.values_mut().filter(|slot| slot.restart > wal.end()) {
            // One of our standbys may have been sent more than was flushed. It resumes from the end.
            slot.restart = if slot.is_for_our_standby() { wal.end() } else { BEYOND_THE_LOG };
            table.is_stale = true;
        }
        let table = Mutex::new(table);
        Ok(Slots(Arc::new(Shared { table, storer: AtomicWaker::new(), freed: Event::new() })))
    }

    /// Stores the slots, if they have changed.
    pub(crate) fn store(&self, wal: &Wal) -> Result<()> {
        let mut table = lock(&self.0.table);
        let changed = std::mem::take(&mut table.is_stale).then(|| table.slots.clone());
        drop(table);
        changed.map_or(Ok(()), |slots| slot_file::store(wal, &slots))
    }

    /// Waits until a slot has moved since the slots were last stored. Only one task may call this.
    pub(super) async fn wait_until_stale(&self) {
        poll_fn(|cx| {
            self.0.storer.register(cx.waker());
            if lock(&self.0.table).is_stale { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Creates a slot that keeps the log from `from`. With an `owner` it is temporary.
    pub(crate) fn create(
        &self,
        wal: &Wal,
        name: &str,
        kind: StreamKind,
        from: Lsn,
        owner: Option<u64>,
    ) -> Result<()> {
        let slot = Slot { owner, ..Slot::new(kind, from, Some(wal.summary().promotion)) };
        lock(&self.0.table).create(name, slot)?;
        self.store(wal)
    }

    /// Returns a guard that drops the temporary slots of `peer` when its connection ends.
    pub(crate) fn temporary_slots(&self, peer: &Peer) -> TemporarySlots {
        TemporarySlots { shared: Arc::clone(&self.0), owner: peer.id }
    }

    /// Completes when a connection lets go of a slot after this call.
    pub(crate) fn freed(&self) -> EventListener {
        self.0.freed.listen()
    }

    /// Drops a slot on behalf of the connection `by`, or of this process.
    pub(crate) fn remove(&self, wal: &Wal, name: &str, by: Option<u64>) -> Result<()> {
        let mut table = lock(&self.0.table);
        table.require_unused(name, by)?;
        table.slots.remove(name).ok_or_else(|| unknown(name))?;
        table.is_stale = true;
        drop(table);
        self.store(wal)
    }

    /// Gives the slot `name` to the connection `user` for the stream `start`.
    ///
    /// One of our standbys makes its slot if need be, and takes it over from its own name: its last
    /// connection may be dead without our knowing.
    pub(crate) fn acquire(
        &self,
        wal: &Wal,
        name: &str,
        peer: &Peer,
        start: &Start,
    ) -> Result<AcquiredSlot> {
        let user = &peer.name;
        let mut table = lock(&self.0.table);
        let is_ours = start.standby.is_some();
        if is_ours && !table.slots.contains_key(name) {
            table.create(name, Slot::new(start.kind, start.lsn, None))?;
        }
        table.require_owner(name, Some(peer.id))?;
        if !(is_ours && table.users.get(name).is_some_and(|(_, holder)| holder == user)) {
            table.require_unused(name, Some(peer.id))?;
        }
        let slot = table.slots.get_mut(name).ok_or_else(|| unknown(name))?;
        if slot.kind != start.kind {
            return Err(ErrorKind::Invalid.error(format_args!(
                "slot {name} is {}; use one that is {}",
                slot.kind, start.kind
            )));
        }
        if let Some((_, reason)) = why_lost(slot, wal.summary()).filter(|_| !is_ours) {
            let advice = "drop it, discard what its client has stored, and create it again";
            return Err(
                ErrorKind::Trimmed.error(format_args!("slot {name} is lost: {reason}; {advice}"))
            );
        }
        let position = match start.kind {
            StreamKind::Logical => start.lsn.max(slot.restart),
            StreamKind::Physical => {
                // The client has all from `first` on only if it resumes with no gap.
                let earlier = slot.first.filter(|_| start.lsn <= slot.restart);
                slot.first = Some(earlier.map_or(start.lsn, |first| first.min(start.lsn)));
                slot.promotion = (!is_ours).then(|| wal.summary().promotion);
                if earlier.is_none() || is_ours {
                    slot.restart = start.lsn;
                }
                start.lsn
            }
        };
        let first = slot.first.unwrap_or(position);
        (table.acquisitions, table.is_stale) = (table.acquisitions + 1, true);
        let number = table.acquisitions;
        table.users.insert(name.to_owned(), (number, user.to_owned()));
        drop(table);
        let acquired = AcquiredSlot {
            shared: Arc::clone(&self.0),
            name: name.to_owned(),
            number,
            position,
            first,
        };
        self.store(wal).map(|()| acquired)
    }

    /// Gives one event for each slot that has been lost since the last call.
    pub(super) fn report_lost(&self, wal: &Wal) {
        let lost = self.status(wal).into_iter().filter_map(|slot| Some((slot.name, slot.lost?)));
        let lost: BTreeMap<_, _> = lost.collect();
        let known =
            std::mem::replace(&mut lock(&self.0.table).lost, lost.keys().cloned().collect());
        for (slot, reason) in lost.iter().filter(|(name, _)| !known.contains(name)) {
            tracing::warn!(slot, reason, "a slot is lost");
        }
    }

    pub(super) fn lowest(&self, wal: &Wal) -> Lsn {
        let usable = self.status(wal).into_iter().filter(|slot| slot.lost.is_none());
        usable.map(|slot| slot.restart).min().unwrap_or(Lsn::MAX)
    }

    pub(crate) fn status(&self, wal: &Wal) -> Vec<SlotStatus> {
        let (log, table) = (wal.summary(), lock(&self.0.table));
        let describe = |(name, slot): (&String, &Slot)| SlotStatus {
            name: name.clone(),
            kind: slot.kind,
            restart: slot.restart,
            held_bytes: match why_lost(slot, log) {
                Some(_) => 0,
                None => wal.durable().get().get().saturating_sub(slot.restart.get()),
            },
            active: table.users.contains_key(name) || slot.owner.is_some(),
            lost: why_lost(slot, log).map(|(_, reason)| reason.to_owned()),
            lost_kind: why_lost(slot, log).map(|(kind, _)| kind),
        };
        table.slots.iter().map(describe).collect()
    }
}

impl Table {
    fn create(&mut self, name: &str, slot: Slot) -> Result<()> {
        check_name(name)?;
        if self.slots.contains_key(name) {
            return Err(Error::coded(
                DUPLICATE_OBJECT,
                format_args!("slot {name} exists already; use it, or drop it first"),
            ));
        }
        if self.slots.len() >= SLOTS_MAX {
            let full = format!("there are {SLOTS_MAX} slots, which is the limit; drop one first");
            return Err(ErrorKind::Invalid.error(full));
        }
        self.lost.retain(|lost| lost != name);
        self.slots.insert(name.to_owned(), slot);
        self.is_stale = true;
        Ok(())
    }

    /// Fails if the slot is a temporary one of another connection than `by`.
    fn require_owner(&self, name: &str, by: Option<u64>) -> Result<()> {
        match self.slots.get(name).and_then(|slot| slot.owner) {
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
}

fn unknown(name: &str) -> Error {
    let missing = || {
        Error::coded(
            UNDEFINED_OBJECT,
            format_args!("there is no slot {name}; check the name, or create it"),
        )
    };
    check_name(name).err().unwrap_or_else(missing)
}

/// The name and position of the stored slot that keeps the most, for a log that is not open.
pub(crate) fn lowest_stored_slot(dir: &Dir, log: Summary) -> Result<Option<(String, Lsn)>> {
    let usable = slot_file::load(dir)?.into_iter().filter(|(_, s)| why_lost(s, log).is_none());
    Ok(usable.map(|(name, slot)| (name, slot.restart)).min_by_key(|&(_, restart)| restart))
}

fn why_lost(slot: &Slot, log: Summary) -> Option<(SlotLossKind, &'static str)> {
    let kept_from = match slot.kind {
        StreamKind::Physical => round_down(log.start.get(), log.segment_bytes),
        StreamKind::Logical => log.start.get(),
    };
    // The promotion is 0 if the log's bounded history holds none, so none came after the slot's.
    let now = log.promotion;
    if slot.promotion.is_some_and(|then| now != 0 && now != then) {
        Some((SlotLossKind::Promotion, "there has been a promotion"))
    } else if slot.restart == BEYOND_THE_LOG {
        Some((SlotLossKind::BeyondEnd, "the log was replaced, or lost its end"))
    } else {
        (slot.restart.get() < kept_from)
            .then_some((SlotLossKind::Trimmed, "it fell too far behind, and the log was trimmed"))
    }
}

/// A slot that one connection is using. Dropping this releases it.
pub(crate) struct AcquiredSlot {
    shared: Arc<Shared>,
    name: String,
    number: u64,
    /// Where the stream starts.
    pub(crate) position: Lsn,
    /// The position from which the slot's client has stored everything.
    pub(crate) first: Lsn,
}

impl AcquiredSlot {
    /// Moves the slot up to `flushed`. Returns `false` if another connection has taken it over.
    pub(crate) fn advance(&self, flushed: Lsn) -> bool {
        let mut table = lock(&self.shared.table);
        let holds = self.is_held(&table);
        if let Some(slot) = table.slots.get_mut(&self.name).filter(|s| holds && s.restart < flushed)
        {
            slot.restart = flushed;
            if !std::mem::replace(&mut table.is_stale, true) {
                self.shared.storer.wake();
            }
        }
        holds
    }

    fn is_held(&self, table: &Table) -> bool {
        table.users.get(&self.name).is_some_and(|&(number, _)| number == self.number)
    }
}

impl Drop for AcquiredSlot {
    fn drop(&mut self) {
        let mut table = lock(&self.shared.table);
        if self.is_held(&table) {
            table.users.remove(&self.name);
        }
        drop(table);
        self.shared.freed.notify(usize::MAX);
    }
}

/// Drops the temporary slots of one connection when it is dropped.
pub(crate) struct TemporarySlots {
    shared: Arc<Shared>,
    owner: u64,
}

impl Drop for TemporarySlots {
    fn drop(&mut self) {
        lock(&self.shared.table).slots.retain(|_, slot| slot.owner != Some(self.owner));
        self.shared.freed.notify(usize::MAX);
    }
}
