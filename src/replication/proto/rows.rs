//! The answers to our own commands, as rows of text. Later releases may add columns at the end.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use super::lineage::{Identity, Lineage};
use super::standing::text::Text;
use super::wire::backend::Row;
use crate::replication::status::{
    Alert, AlertKind, NoVoteKind, SlotLossKind, SlotStatus, StandbyState, Status, StreamKind,
    StreamStatus,
};
use crate::wal::{Epoch, EpochKind, LogId, ReadCounters, Role};
use crate::{Ack, Lsn, SyncState};

/// An alert may quote a long policy, and all of them must fit in one message.
const ALERT_CHARS_MAX: usize = 4096;

/// A value that travels as one row of a result.
pub(crate) trait Table: Sized {
    const COLUMNS: &[&str];

    fn to_row(&self) -> Row;
    fn from_row(row: &Row) -> Option<Self>;
}

/// Makes a row of values that print. Put `?` before an `Option`, whose `None` is NULL.
macro_rules! row {
    (@ [$($done:expr),*]) => { vec![$($done),*] };
    (@ [$($done:expr),*] ? $value:expr $(, $($rest:tt)*)?) => {
        row!(@ [$($done,)* $value.as_ref().map(ToString::to_string)] $($($rest)*)?)
    };
    (@ [$($done:expr),*] $value:expr $(, $($rest:tt)*)?) => {
        row!(@ [$($done,)* Some($value.to_string())] $($($rest)*)?)
    };
    ($($values:tt)*) => { row!(@ [] $($values)*) };
}
pub(crate) use row;

/// Reads a row from left to right.
struct Columns<'a>(std::slice::Iter<'a, Option<String>>);

impl Columns<'_> {
    fn optional(&mut self) -> Option<Option<String>> {
        self.0.next().cloned()
    }

    fn parse<T: FromStr>(&mut self) -> Option<T> {
        self.optional()??.parse().ok()
    }

    fn one_of<T: Display, const N: usize>(&mut self, values: [T; N]) -> Option<T> {
        named(&self.optional()??, values)
    }

    fn ack(&mut self) -> Option<Ack> {
        Some(Ack { write: self.parse()?, flush: self.parse()?, apply: self.parse()? })
    }

    fn role(&mut self) -> Option<Role> {
        self.one_of([Role::Primary, Role::Standby])
    }

    fn kind(&mut self) -> Option<StreamKind> {
        self.one_of([StreamKind::Physical, StreamKind::Logical])
    }

    /// Reads the kind of a `reason`. The first release lacks the column, and a later one may have
    /// more kinds.
    fn kind_of<T: Copy>(
        &mut self,
        reason: &Option<String>,
        names: &[(T, &str)],
        other: T,
    ) -> Option<T> {
        let kind = self.optional().flatten().and_then(|name| by_name(names, &name));
        reason.as_ref().map(|_| kind.unwrap_or(other))
    }

    /// Reads a column that the first release lacks.
    fn later<T>(&mut self, parse: impl FnOnce(&str) -> Option<T>) -> Option<Option<T>> {
        self.optional().flatten().map_or(Some(None), |text| parse(&text).map(Some))
    }

    fn log_id(&mut self) -> Option<LogId> {
        u128::from_str_radix(&self.optional()??, 16).ok().map(LogId)
    }
}

fn named<T: Display, const N: usize>(name: &str, values: [T; N]) -> Option<T> {
    values.into_iter().find(|value| value.to_string() == name)
}

fn by_name<T: Copy>(names: &[(T, &str)], name: &str) -> Option<T> {
    names.iter().find(|(_, known)| *known == name).map(|(value, _)| *value)
}

/// The answer to a command that returns no rows.
impl Table for () {
    const COLUMNS: &[&str] = &[];

    fn to_row(&self) -> Row {
        Row::new()
    }

    fn from_row(_: &Row) -> Option<()> {
        None
    }
}

impl Table for Lineage {
    const COLUMNS: &[&str] =
        &["role", "log_id", "start", "sends_early", "epochs", "terms", "policies"];

    fn to_row(&self) -> Row {
        let epoch = |e: &Epoch| format!("{}:{}:{}:{}", e.counter, e.id, e.start, e.kind);
        let epochs: Vec<_> = self.epochs.iter().map(epoch).collect();
        let terms: Vec<_> = self.epochs.iter().map(|epoch| epoch.term.to_string()).collect();
        let policies = self.policies.as_ref().map(Text::to_text);
        row![
            self.role,
            self.id,
            self.start,
            self.sends_early,
            epochs.join(","),
            terms.join(","),
            ?policies
        ]
    }

    fn from_row(row: &Row) -> Option<Lineage> {
        Columns(row.iter()).lineage()
    }
}

impl Columns<'_> {
    fn lineage(&mut self) -> Option<Lineage> {
        let epoch = |text: &str| {
            let mut parts = text.split(':');
            Some(Epoch {
                counter: parts.next()?.parse().ok()?,
                id: parts.next()?.parse().ok()?,
                start: parts.next()?.parse().ok()?,
                kind: named(parts.next()?, [EpochKind::Restart, EpochKind::Promotion])?,
                term: 0,
            })
        };
        let mut lineage = Lineage {
            role: self.role()?,
            id: self.log_id()?,
            start: self.parse()?,
            sends_early: self.parse()?,
            epochs: self.optional()??.split(',').map(epoch).collect::<Option<_>>()?,
            policies: None,
        };
        if let Some(terms) = self.optional().flatten() {
            let mut terms = terms.split(',');
            for epoch in &mut lineage.epochs {
                epoch.term = terms.next()?.parse().ok().filter(|&term| term > 0)?;
            }
        }
        lineage.policies = self.later(Text::from_text)?;
        lineage.is_possible().then_some(lineage)
    }
}

impl Table for Identity {
    const COLUMNS: &[&str] = &[
        "instance",
        "leads",
        "origin",
        "end",
        "standing",
        "role",
        "log_id",
        "start",
        "sends_early",
        "epochs",
        "terms",
        "policies",
    ];

    fn to_row(&self) -> Row {
        let Identity { instance, leads, origin, end, standing, lineage } = self;
        [row![instance, leads, origin, end, standing.to_text()], lineage.to_row()].concat()
    }

    fn from_row(row: &Row) -> Option<Identity> {
        let mut row = Columns(row.iter());
        Some(Identity {
            instance: row.parse()?,
            leads: row.parse()?,
            origin: row.parse()?,
            end: row.parse()?,
            standing: Text::from_text(&row.optional()??)?,
            lineage: row.lineage()?,
        })
    }
}

impl Table for Status {
    const COLUMNS: &[&str] = &[
        "role",
        "log_id",
        "epoch",
        "start",
        "flushed",
        "policy",
        "released_write",
        "released_flush",
        "released_apply",
        "alerts",
        "state",
        "term",
        "promised",
        "name",
        "counts",
        "in_force",
        "waiting_commits",
        "oldest_commit_ms",
    ];

    fn to_row(&self) -> Row {
        let Status { role, log_id, epoch, start, flushed, policy, released, .. } = self;
        let Ack { write, flush, apply } = released;
        row![
            role,
            log_id,
            epoch,
            start,
            flushed,
            policy,
            write,
            flush,
            apply,
            alerts_to_text(&self.alerts), ?self.state,
            self.term, self.promised, ?self.name, self.counts, self.in_force.to_text(),
            self.waiting_commits, ?self.oldest_commit_age.map(|age| age.as_millis())
        ]
    }

    fn from_row(row: &Row) -> Option<Status> {
        let mut row = Columns(row.iter());
        Some(Status {
            role: row.role()?,
            log_id: row.log_id()?,
            epoch: row.parse()?,
            start: row.parse()?,
            flushed: row.parse()?,
            policy: row.parse()?,
            released: row.ack()?,
            // The first release lacks the columns from here on.
            alerts: alerts_from_text(&row.optional().flatten().unwrap_or_default()),
            state: row.optional().flatten().and_then(|name| by_name(&StandbyState::NAMES, &name)),
            term: row.later(|text| text.parse().ok())?.unwrap_or(0),
            promised: row.later(|text| text.parse().ok())?.unwrap_or(0),
            name: row.optional().flatten(),
            counts: row.later(|text| text.parse().ok())?.unwrap_or(false),
            in_force: row.later(Text::from_text)?.unwrap_or_default(),
            waiting_commits: row.later(|text| text.parse().ok())?.unwrap_or(0),
            oldest_commit_age: row.later(millis)?,
            streams: Vec::new(),
            slots: Vec::new(),
            counters: BTreeMap::new(),
        })
    }
}

impl Table for StreamStatus {
    const COLUMNS: &[&str] = &[
        "name",
        "kind",
        "slot",
        "catching_up",
        "sent",
        "write",
        "flush",
        "apply",
        "lag_bytes",
        "sync_state",
        "priority",
        "no_vote",
        "buffer_bytes",
        "file_bytes",
        "no_vote_kind",
        "lag_ms",
    ];

    fn to_row(&self) -> Row {
        let StreamStatus { name, kind, slot, catching_up, sent, ack, state, reads, .. } = self;
        row![
            name, kind, ?slot, catching_up, sent, ack.write, ack.flush, ack.apply, self.lag_bytes,
            state, self.priority, ?self.no_vote, reads.buffer_bytes, reads.file_bytes,
            ?self.no_vote_kind, self.lag.as_millis()
        ]
    }

    fn from_row(row: &Row) -> Option<StreamStatus> {
        use SyncState::{Async, Potential, Quorum, Sync};
        let mut row = Columns(row.iter());
        let stream = StreamStatus {
            name: row.parse()?,
            kind: row.kind()?,
            slot: row.optional()?,
            catching_up: row.parse()?,
            sent: row.parse()?,
            ack: row.ack()?,
            lag_bytes: row.parse()?,
            state: row.one_of([Async, Potential, Sync, Quorum])?,
            priority: row.parse()?,
            no_vote: row.optional()?,
            no_vote_kind: None,
            lag: Duration::ZERO,
            reads: ReadCounters { buffer_bytes: row.parse()?, file_bytes: row.parse()? },
        };
        let no_vote_kind = row.kind_of(&stream.no_vote, &NoVoteKind::NAMES, NoVoteKind::Other);
        Some(StreamStatus { no_vote_kind, lag: row.later(millis)?.unwrap_or_default(), ..stream })
    }
}

/// One of [`Status::counters`].
impl Table for (String, u64) {
    const COLUMNS: &[&str] = &["name", "value"];

    fn to_row(&self) -> Row {
        row![self.0, self.1]
    }

    fn from_row(row: &Row) -> Option<(String, u64)> {
        let mut row = Columns(row.iter());
        Some((row.parse()?, row.parse()?))
    }
}

impl Table for SlotStatus {
    const COLUMNS: &[&str] =
        &["name", "kind", "restart", "active", "lost", "lost_kind", "held_bytes"];

    fn to_row(&self) -> Row {
        row![self.name, self.kind, self.restart, self.active, ?self.lost, ?self.lost_kind, self.held_bytes]
    }

    fn from_row(row: &Row) -> Option<SlotStatus> {
        let mut row = Columns(row.iter());
        let slot = SlotStatus {
            name: row.parse()?,
            kind: row.kind()?,
            restart: row.parse()?,
            active: row.parse()?,
            lost: row.optional()?,
            lost_kind: None,
            held_bytes: 0,
        };
        let lost_kind = row.kind_of(&slot.lost, &SlotLossKind::NAMES, SlotLossKind::Other);
        Some(SlotStatus {
            lost_kind,
            held_bytes: row.later(|text| text.parse().ok())?.unwrap_or(0),
            ..slot
        })
    }
}

fn millis(text: &str) -> Option<Duration> {
    text.parse().ok().map(Duration::from_millis)
}

/// The alerts as one column: a line `KIND: MESSAGE` for each.
fn alerts_to_text(alerts: &[Alert]) -> String {
    let line = |Alert { kind, message }: &Alert| {
        let message: String = message.chars().take(ALERT_CHARS_MAX).collect();
        format!("{kind}: {}\n", message.replace(char::is_control, " "))
    };
    alerts.iter().map(line).collect()
}

fn alerts_from_text(text: &str) -> Vec<Alert> {
    let alert = |(name, message): (&str, &str)| {
        by_name(&AlertKind::NAMES, name).unwrap_or(AlertKind::Other).alert(message)
    };
    text.lines().filter_map(|line| line.split_once(": ")).map(alert).collect()
}

/// The answer to `CREATE_REPLICATION_SLOT`.
pub(crate) struct CreatedSlot {
    pub(crate) name: String,
    pub(crate) restart: Lsn,
}

impl Table for CreatedSlot {
    const COLUMNS: &[&str] = &["slot_name", "consistent_point", "snapshot_name", "output_plugin"];

    fn to_row(&self) -> Row {
        [row![self.name, self.restart], vec![None; 2]].concat()
    }

    fn from_row(row: &Row) -> Option<CreatedSlot> {
        let mut row = Columns(row.iter());
        Some(CreatedSlot { name: row.parse()?, restart: row.parse()? })
    }
}
