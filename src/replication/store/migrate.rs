//! Reads the side files of formats 1 and 2. Nothing else knows of them.
//!
//! Those formats had no ids. A node that counted in a take-over gets one that is made from its name,
//! so every node of a cluster arrives at the same members without asking the others.

use std::str::FromStr;

use super::{ANY_TAKE_OVER, Progress, first_state, senseless};
use crate::Lsn;
use crate::quoting::unquote;
use crate::replication::error::Result;
use crate::replication::proto::configuration::{Configuration, Member, MemberSet, NodeId};
use crate::replication::proto::hard_state::HardState;
use crate::replication::proto::history::{History, Reached};
use crate::replication::proto::holds::{Holds, Slot, SlotClient};
use crate::replication::status::{SlotLossKind, StreamKind};
use crate::wal::replica::{Dir, NUMBER_MAX, Summary};
use crate::wal::{Epoch, EpochKind, Role};

const POLICY: &str = "policy.meta";
const RELEASED: &str = "released.meta";
const SLOTS: &str = "slots.meta";
const STANDING: &str = "standing.meta";

pub(super) fn state(dir: &Dir, log: &Summary) -> Result<HardState> {
    let policy = read(dir, POLICY, "remove it, and give a policy", |text| text.parse().ok())?;
    let mut state = first_state(dir, log)?;
    state.began = log.origin;
    let advice = "remove it, and the node starts with a new identity";
    let standing = read(dir, STANDING, advice, |text| Standing::parse(&mut Words(text)))?;
    if let Some(standing) = standing.filter(|it| it.log == log.id.to_string()) {
        standing.apply(&mut state, log);
    }
    if log.role == Role::Primary {
        let is_own = |it: &Configuration| it.term() >= log.term;
        let first = |policy| {
            let set = MemberSet::alone(log.term, state.id, state.name.as_deref(), policy);
            Configuration::first(set, Reached::default())
        };
        let stored = state.configuration.take().filter(is_own);
        state.configuration = policy.map(|policy| stored.unwrap_or_else(|| first(policy)));
    }
    Ok(state)
}

/// Format 2 did not say where a configuration was made, so its primary takes the log's end for that.
pub(super) fn date_configuration(state: &mut HardState, history: &History) {
    let is_undated =
        |it: &&mut Configuration| it.made_at == Reached::default() && it.old.primary == state.id;
    if let Some(configuration) = state.configuration.as_mut().filter(is_undated) {
        configuration.made_at = history.reached();
    }
}

pub(super) fn progress(dir: &Dir, log: &Summary) -> Result<Progress> {
    let released = match log.role {
        Role::Primary => read(dir, RELEASED, "remove it", |text| Words(text).parse())?,
        Role::Standby => None,
    };
    let epochs = dir.epochs()?;
    let parse = |text: &str| text.lines().map(|line| slot(line, log.role, &epochs)).collect();
    let slots = read(dir, SLOTS, "remove it, and create the slots again", parse)?;
    let holds = Holds { slots: slots.unwrap_or_default(), ..Holds::default() };
    Ok(Progress { log: log.id, released: released.unwrap_or_default(), holds })
}

pub(super) fn remove_old_files(dir: &Dir) -> Result<()> {
    let is_old = |name: &str| [POLICY, RELEASED, SLOTS, STANDING].contains(&name);
    Ok(dir.remove_named(|name| is_old(name) || name.ends_with(".unapplied"))?)
}

fn read<T>(
    dir: &Dir,
    name: &'static str,
    advice: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(file) = dir.load_side(name)? else { return Ok(None) };
    // These files never had a stamp. One whose version says otherwise has lost its first bytes to it.
    let value = str::from_utf8(&file.body).ok().filter(|_| !file.is_copy).and_then(parse);
    value.map(Some).ok_or_else(|| senseless(dir, name, advice))
}

/// Parses a line `NAME KIND RESTART FIRST PROMOTION`.
fn slot(line: &str, role: Role, epochs: &[Epoch]) -> Option<(String, Slot)> {
    let mut words = Words(line);
    let (name, kind) = (words.bare().to_owned(), words.bare());
    let kind =
        [StreamKind::Physical, StreamKind::Logical].into_iter().find(|it| it.name() == kind)?;
    let (restart, first) = (words.parse()?, words.optional(Words::parse)?);
    let promotion = epochs.iter().rfind(|epoch| epoch.kind == EpochKind::Promotion);
    let client = match words.optional(Words::parse::<u64>)? {
        None => SlotClient::Standby(None),
        Some(then) if promotion.is_some_and(|now| now.id != then) => {
            SlotClient::Lost(SlotLossKind::Promotion)
        }
        Some(_) if restart == Lsn::ZERO => SlotClient::Lost(SlotLossKind::BeyondEnd),
        Some(_) => SlotClient::Other { epoch: epochs.last().map_or(0, |epoch| epoch.id) },
    };
    Some((
        name,
        Slot { kind, restart, first, client, is_local: role == Role::Standby, owner: None },
    ))
}

fn id_of(name: Option<&str>) -> NodeId {
    NodeId(crc32c::crc32c(name.unwrap_or_default().to_ascii_lowercase().as_bytes()).into())
}

/// The contents of `standing.meta`.
struct Standing {
    log: String,
    name: Option<String>,
    promised: u64,
    /// The last term that the node has led.
    led: u64,
    /// How often the primary had changed `in_force`.
    changes: u64,
    /// Commits wait for this many of the last policies in force.
    required: usize,
    in_force: Vec<MemberSet>,
    promises: Vec<MemberSet>,
    counts: bool,
    /// Every name that had ever counted when the node last led, if it knows that.
    admitted: Option<Vec<String>>,
    rewinds: u64,
    copied: Lsn,
}

impl Standing {
    fn parse(words: &mut Words<'_>) -> Option<Standing> {
        let log = words.bare().to_owned();
        let name = words.label("name")?.optional(Words::text)?;
        let promised = words.label("promised")?.number()?;
        let led = words.label("led")?.number()?;
        words.label("policies")?.number()?;
        Some(Standing {
            log,
            name,
            promised,
            led,
            changes: words.number()?,
            required: words.parse()?,
            in_force: words.list(Words::member_set)?,
            promises: words.label("promises")?.list(Words::member_set)?,
            counts: words.label("membership")?.bare() == "counts",
            admitted: words.label("admitted")?.optional(|words| words.list(Words::text))?,
            rewinds: words.label("rewinds")?.number()?,
            copied: Lsn::new(words.label("copied").map_or(Some(0), Words::number)?),
        })
    }

    fn apply(mut self, state: &mut HardState, log: &Summary) {
        if self.counts && self.rewinds >= log.rewinds {
            state.id = id_of(self.name.as_deref());
        }
        (state.name, state.promised) = (self.name, self.promised);
        state.began = state.began.max(self.copied);
        state.done = (self.led > 1).then(|| ANY_TAKE_OVER.to_owned());
        // An old primary knows whom it admitted, and not whom its successors did.
        if let Some(admitted) = &self.admitted {
            let own = id_of(state.name.as_deref());
            let led = self.in_force.iter_mut().filter(|set| set.primary == own);
            for MemberSet { members, primary, .. } in led {
                members.retain(|name, member| member.id == *primary || admitted.contains(name));
            }
        }

        let Some(asked) = self.in_force.pop() else { return state.proposals = self.promises };
        let term = asked.term;
        let awaited = self.in_force.len().saturating_sub(self.required.saturating_sub(1));
        let (old, new) = if awaited < self.in_force.len() {
            (MemberSet { term, ..self.in_force.remove(awaited) }, Some(asked))
        } else {
            (asked, None)
        };
        let (generation, made_at) = (self.changes + 1, Reached::default());
        state.configuration = Some(Configuration { generation, made_at, old, new });
        // A take-over must satisfy the other policies in force too, as it must a later candidate's,
        // until the node has caught up with a primary.
        let others = self.in_force.into_iter().map(|set| MemberSet { term: term + 1, ..set });
        state.proposals = others.chain(self.promises).collect();
    }
}

/// Words with blanks between them. A text is in single quotes, `-` is a missing value, and a list is
/// its length and then its items.
struct Words<'a>(&'a str);

impl<'a> Words<'a> {
    fn bare(&mut self) -> &'a str {
        let (rest, word) =
            (self.0.trim_start(), self.0.split_whitespace().next().unwrap_or_default());
        self.0 = &rest[word.len()..];
        word
    }

    fn label(&mut self, label: &str) -> Option<&mut Self> {
        (self.bare() == label).then_some(self)
    }

    fn parse<T: FromStr>(&mut self) -> Option<T> {
        self.bare().parse().ok()
    }

    fn number(&mut self) -> Option<u64> {
        self.parse().filter(|&number| number < NUMBER_MAX - 1)
    }

    fn text(&mut self) -> Option<String> {
        let rest = self.0.trim_start();
        let (text, length) = unquote(rest, '\'')?;
        self.0 = &rest[length..];
        Some(text)
    }

    fn optional<T>(&mut self, take: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if self.0.trim_start().starts_with('-') {
            return (self.bare() == "-").then_some(None);
        }
        take(self).map(Some)
    }

    fn list<T>(&mut self, take: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| take(self)).collect()
    }

    fn member_set(&mut self) -> Option<MemberSet> {
        let (term, primary) = (self.number()?, self.optional(Words::text)?);
        let (id, policy) = (id_of(primary.as_deref()), self.text()?.parse().ok()?);
        let mut set = MemberSet::alone(term, id, primary.as_deref(), policy);
        for name in set.listed() {
            let member = Member { id: id_of(Some(&name)), counts: true };
            set.members.insert(name, member);
        }
        set.is_possible().then_some(set)
    }
}
