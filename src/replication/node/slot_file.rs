//! How slots are stored: a line of text for each, as `docs/protocol.md` describes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use crate::Lsn;
use crate::replication::error::{ErrorKind, Result};
use crate::replication::status::StreamKind;
use crate::wal::Wal;
use crate::wal::replica::Dir;

const FILE: &str = "slots";

#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub(super) kind: StreamKind,
    /// The flush position that the slot's client last reported.
    pub(super) restart: Lsn,
    /// Where the slot's client began to store the log, once there has been one.
    pub(super) first: Option<Lsn>,
    /// The latest promotion when the slot was last used. It is `None` for one of our standbys,
    /// which compares its history with the server's on each connection.
    pub(super) promotion: Option<u64>,
    /// For a temporary slot, the id of the connection that it ends with. Such a slot is not stored.
    pub(super) owner: Option<u64>,
}

impl Slot {
    pub(super) fn new(kind: StreamKind, restart: Lsn, promotion: Option<u64>) -> Slot {
        Slot { kind, restart, first: None, promotion, owner: None }
    }

    pub(super) fn is_for_our_standby(&self) -> bool {
        self.promotion.is_none()
    }
}

pub(super) fn store(wal: &Wal, slots: &BTreeMap<String, Slot>) -> Result<()> {
    fn or_dash(value: Option<impl Display>) -> String {
        value.map_or("-".to_owned(), |value| value.to_string())
    }
    let line = |(name, slot): (&String, &Slot)| {
        let (first, promotion) = (or_dash(slot.first), or_dash(slot.promotion));
        format!("{name} {} {} {first} {promotion}\n", slot.kind, slot.restart)
    };
    let text: String = slots.iter().filter(|(_, slot)| slot.owner.is_none()).map(line).collect();
    Ok(wal.store_side(FILE, text.as_bytes())?)
}

pub(super) fn load(dir: &Dir) -> Result<BTreeMap<String, Slot>> {
    let body = dir.load_side(FILE)?.unwrap_or_default();
    let slots = str::from_utf8(&body).ok().and_then(|text| text.lines().map(parse).collect());
    slots.ok_or_else(|| {
        let dir = dir.path();
        ErrorKind::Log
            .error(format_args!("the slots in {} make no sense", dir.display()))
            .advising("remove slots.meta, and create them again")
    })
}

fn parse(line: &str) -> Option<(String, Slot)> {
    fn optional<T: FromStr>(field: &str) -> Option<Option<T>> {
        if field == "-" { Some(None) } else { field.parse().ok().map(Some) }
    }
    let [name, kind, restart, first, promotion] = *line.split(' ').collect::<Vec<_>>() else {
        return None;
    };
    let slot = Slot {
        kind: [StreamKind::Physical, StreamKind::Logical].into_iter().find(|k| k.name() == kind)?,
        restart: restart.parse().ok()?,
        first: optional(first)?,
        promotion: optional(promotion)?,
        owner: None,
    };
    Some((name.to_owned(), slot))
}
