//! The positions that hold back trimming, and outlive connections and restarts: slots, and how far
//! each member has got. A primary sends its own to its standbys, so they are there after a take-over.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::configuration::{Configuration, NodeId};
use crate::Lsn;
use crate::replication::error::{DUPLICATE_OBJECT, Error, ErrorKind, Result};
use crate::replication::status::{SlotLossKind, StreamKind};
use crate::wal::replica::{Summary, round_down};
use crate::wal::{Epoch, EpochKind};

const SLOTS_MAX: usize = 1024;
const NAME_BYTES_MAX: usize = 63;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Holds {
    pub(crate) slots: BTreeMap<String, Slot>,
    /// How far each member that votes has flushed the log.
    pub(crate) members: BTreeMap<NodeId, Lsn>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Slot {
    pub(crate) kind: StreamKind,
    /// The flush position that the slot's client last reported.
    pub(crate) restart: Lsn,
    /// The position from which the client has been sent the log without a gap, if that is known.
    pub(crate) first: Option<Lsn>,
    pub(crate) client: SlotClient,
    /// Whether the slot was made on this node as a standby. The others are its primary's.
    pub(crate) is_local: bool,
    /// For a temporary slot, the id of the connection that it ends with. Such a slot is not stored.
    #[serde(skip)]
    pub(crate) owner: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SlotClient {
    /// One of our standbys, which compares histories itself.
    Standby(Option<NodeId>),
    /// A client that checks no history. It was last served in the epoch with this id.
    Other { epoch: u64 },
    /// The client may have records that are not part of this log.
    Lost(SlotLossKind),
}

pub(crate) fn check_slot_name(name: &str) -> Result<()> {
    let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    if (1..=NAME_BYTES_MAX).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err(ErrorKind::Invalid.error(format_args!(
        "a slot's name is 1 to {NAME_BYTES_MAX} lower-case letters, digits and underscores"
    )))
}

impl Slot {
    pub(crate) fn why_lost(&self, log: &Summary) -> Option<SlotLossKind> {
        let kept_from = match self.kind {
            StreamKind::Physical => round_down(log.start.get(), log.segment_bytes),
            StreamKind::Logical => log.start.get(),
        };
        match self.client {
            SlotClient::Lost(kind) => Some(kind),
            _ => (self.restart.get() < kept_from).then_some(SlotLossKind::Trimmed),
        }
    }

    /// Returns `true` if a physical client that has the log up to `lsn` may have bytes which a
    /// take-over has since replaced. A logical client is sent only what is released.
    pub(crate) fn has_diverged(&self, lsn: Lsn, epochs: &[Epoch]) -> bool {
        let SlotClient::Other { epoch } = self.client else { return false };
        let later = epochs.iter().rev().take_while(|it| it.id != epoch);
        let fork = later.filter(|it| it.kind == EpochKind::Promotion).last();
        self.kind == StreamKind::Physical && fork.is_some_and(|fork| lsn > fork.start)
    }
}

impl Holds {
    pub(crate) fn create_slot(&mut self, name: &str, slot: Slot) -> Result<()> {
        check_slot_name(name)?;
        if self.slots.contains_key(name) {
            let error = format!("slot {name} exists already; use it, or drop it first");
            return Err(Error::coded(DUPLICATE_OBJECT, error));
        }
        if self.slots.len() >= SLOTS_MAX {
            let full = format!("there are {SLOTS_MAX} slots, which is the limit; drop one first");
            return Err(ErrorKind::Invalid.error(full));
        }
        self.slots.insert(name.to_owned(), slot);
        Ok(())
    }

    /// Returns the lowest position that is held on the node `own`, and the slot that holds it, if a
    /// slot does.
    pub(crate) fn lowest(&self, own: NodeId, log: &Summary) -> Option<(Lsn, Option<&str>)> {
        let slots = self.slots.iter().filter(|(_, slot)| {
            slot.why_lost(log).is_none() && slot.client != SlotClient::Standby(Some(own))
        });
        // A member that is behind the log's start will start its own log again.
        let members = self.members.iter().filter(|&(&id, &lsn)| id != own && lsn >= log.start);
        let slots = slots.map(|(name, slot)| (slot.restart, Some(name.as_str())));
        slots.chain(members.map(|(_, &lsn)| (lsn, None))).min_by_key(|(lsn, _)| *lsn)
    }

    /// Holds the log for the voters of `configuration`, and for no other node. One whose position
    /// is not known is taken to be at `start`.
    pub(crate) fn keep_members(&mut self, configuration: &Configuration, start: Lsn) {
        let voters = configuration.sets().flat_map(|set| set.voters()).map(|(_, id)| id);
        let position = |id| (id, self.members.get(&id).copied().unwrap_or(start));
        self.members = voters.map(position).collect();
    }

    /// Returns how far the member `id` has acknowledged the log of the primary whose term began at
    /// `term_start`, if that is known.
    ///
    /// A position from an earlier term proves nothing. That term's primary may only have taken the
    /// member to be at its own log's start.
    pub(crate) fn acknowledged(&self, id: NodeId, term_start: Lsn) -> Option<Lsn> {
        self.members.get(&id).copied().filter(|&position| position > term_start)
    }

    /// Lowers each position to `lsn`, above which other records may come.
    pub(crate) fn limit_to(&mut self, lsn: Lsn) {
        self.members.values_mut().for_each(|position| *position = lsn.min(*position));
        for slot in self.slots.values_mut() {
            slot.restart = slot.restart.min(lsn);
            slot.first = slot.first.map(|first| first.min(lsn));
        }
    }

    /// Marks the slots whose clients check no history, because released records may have been lost.
    pub(crate) fn lose_slots(&mut self) {
        for slot in self.slots.values_mut() {
            if matches!(slot.client, SlotClient::Other { .. }) {
                slot.client = SlotClient::Lost(SlotLossKind::Promotion);
            }
        }
    }

    /// Adds the `slots` that this node lacks, as far as there is room. If the take-over that brings
    /// them `is_forced`, released records may have been lost.
    pub(crate) fn take_over(&mut self, slots: BTreeMap<String, Slot>, is_forced: bool) {
        for (name, slot) in slots {
            let _ = self.create_slot(&name, slot);
        }
        if is_forced {
            self.lose_slots();
        }
    }

    /// Makes these the holds of the primary `own`, whose log ends at `end`.
    pub(crate) fn lead(&mut self, own: NodeId, end: Lsn) {
        self.slots.retain(|_, slot| slot.client != SlotClient::Standby(Some(own)));
        for slot in self.slots.values_mut() {
            slot.is_local = false;
            if slot.restart > end && matches!(slot.client, SlotClient::Other { .. }) {
                slot.client = SlotClient::Lost(SlotLossKind::BeyondEnd);
            }
        }
        self.limit_to(end);
    }

    /// Returns what the primary `own` sends to its standbys. A take-over may replace what is not
    /// `released`, so no position is above that.
    pub(crate) fn passed_on(mut self, own: NodeId, released: Lsn) -> Holds {
        // No reply moves a primary's own position, and its standbys would hold their logs for it.
        self.members.entry(own).and_modify(|position| *position = released);
        self.limit_to(released);
        self
    }

    /// Takes on the holds of a primary. This standby's own slots stay. Its log begins at `start`.
    ///
    /// A new primary may know older positions than its predecessor sent here. One that is below
    /// `start` would hold nothing, so the position that this node has trimmed by stays in its place.
    pub(crate) fn inherit(&mut self, mut primary: Holds, start: Lsn) {
        let keep_if_trimmed = |position: &mut Lsn, known: Option<Lsn>| {
            if let Some(known) = known.filter(|&known| *position < start && start <= known) {
                *position = known;
            }
        };
        for (id, position) in &mut primary.members {
            keep_if_trimmed(position, self.members.get(id).copied());
        }
        for (name, slot) in &mut primary.slots {
            keep_if_trimmed(&mut slot.restart, self.slots.get(name).map(|known| known.restart));
        }
        self.members = primary.members;
        self.slots.retain(|_, slot| slot.is_local);
        for (name, slot) in primary.slots {
            // A slot of this node's keeps its name, and the limit on their number holds here too.
            let _ = self.create_slot(&name, Slot { is_local: false, ..slot });
        }
    }
}
