//! The commands of a replication connection, as `docs/protocol.md` lists them.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{from_json, other_protocol, to_json};
use crate::quoting::{quote, unquote};
use crate::replication::error::{Error, Result, SYNTAX_ERROR};
use crate::replication::proto::configuration::{MemberSet, NodeId};
use crate::replication::proto::hard_state::Cluster;
use crate::replication::proto::identity::Identity;
use crate::replication::proto::progress::Began;
use crate::replication::status::StreamKind;
use crate::wal::replica::{ALIGN, NUMBER_MAX};
use crate::{Lsn, Policy};

const CLEAR_SEARCH_PATH: &str = "SELECT pg_catalog.set_config('search_path', '', false)";

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Command {
    /// Nothing but blanks, comments and semicolons. Drivers send this to test a connection.
    Empty,
    IdentifySystem,
    Internal(Internal),
    Show(String),
    SetPolicy(String, Change),
    /// What PostgreSQL's logical clients send first, in SQL.
    ClearSearchPath,
    CreateSlot {
        name: String,
        kind: StreamKind,
        is_temporary: bool,
    },
    ReadSlot(String),
    DropSlot {
        name: String,
        /// Whether to wait while the slot is in use.
        waits: bool,
    },
    Start(Start),
}

/// How a policy is changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// The answer waits a moment for the change to take effect, and is an error if it has not.
    Set,
    /// The answer comes once the change is stored.
    Begin,
    Force,
}

/// The commands that only our own nodes and clients send. Arguments and answers are in JSON.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Internal {
    Status,
    IdentifyNode,
    /// A standby with this identity, or with no log, wants to follow the server.
    IdentifyLog(Option<Box<Identity>>),
    Promise(Cluster, MemberSet),
    AnnounceTerm(Cluster, u64),
    /// The node is to find out whether it is in contact with its primary, or with its voters.
    Probe,
    TakeOver(TakeOverOptions),
}

/// How a node is to take over. [`TakeOver`](crate::replication::TakeOver) explains each field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TakeOverOptions {
    pub(crate) policy: Option<Policy>,
    pub(crate) force: bool,
    pub(crate) if_no_primary: bool,
    pub(crate) if_term: Option<u64>,
    pub(crate) dry_run: bool,
}

impl fmt::Display for Internal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Internal::Status => f.write_str("IDENTIFY_STATUS"),
            Internal::IdentifyNode => f.write_str("IDENTIFY_NODE"),
            Internal::IdentifyLog(own) => write!(f, "IDENTIFY_LOG {}", argument(own)),
            Internal::Promise(cluster, set) => write!(f, "PROMISE {}", argument(&(cluster, set))),
            Internal::AnnounceTerm(cluster, term) => {
                write!(f, "ANNOUNCE_TERM {}", argument(&(cluster, term)))
            }
            Internal::Probe => f.write_str("PROBE"),
            Internal::TakeOver(options) => write!(f, "TAKE_OVER {}", argument(options)),
        }
    }
}

fn argument(value: &impl Serialize) -> String {
    quote(&to_json(value), '\'')
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Start {
    pub(crate) slot: Option<String>,
    pub(crate) kind: StreamKind,
    pub(crate) lsn: Lsn,
    /// Present if the client is one of our standbys.
    pub(crate) standby: Option<StandbyOptions>,
    /// Whether a logical client has asked for records that are not released yet.
    pub(crate) unreleased: bool,
}

/// What one of our standbys says of itself, once it has checked and stored the server's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StandbyOptions {
    /// The id of the latest epoch in that history.
    pub(crate) epoch: u64,
    pub(crate) id: NodeId,
    pub(crate) listens: bool,
    pub(crate) began: Began,
    /// Whether it is a candidate, which does not vote and is sent unconfirmed bytes too.
    pub(crate) fetches: bool,
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("START_REPLICATION ")?;
        if let Some(slot) = &self.slot {
            write!(f, "SLOT {} ", quote(slot, '"'))?;
        }
        write!(f, "{} {}", self.kind, self.lsn)?;
        match &self.standby {
            Some(options) => write!(f, " (standby {})", argument(options)),
            None if self.unreleased => f.write_str(" (unreleased)"),
            None => Ok(()),
        }
    }
}

/// What a logical client means by `lsn`. Several drivers say "end + 1" for the end of a record,
/// which is always a multiple of [`ALIGN`].
pub(crate) fn logical_position(lsn: Lsn) -> Lsn {
    if lsn.get() % ALIGN == 1 { Lsn::new(lsn.get() - 1) } else { lsn }
}

impl Command {
    /// Parses a command from a client that speaks our protocol if it `is_ours`.
    pub(crate) fn parse(text: &str, is_ours: bool) -> Result<Command> {
        if text.trim().trim_end_matches(';') == CLEAR_SEARCH_PATH {
            return Ok(Command::ClearSearchPath);
        }
        let mut words = Words(text);
        if words.is_at_end() {
            return Ok(Command::Empty);
        }
        let command = match words.next("a command")?.as_str() {
            "identify_system" => Command::IdentifySystem,
            "identify_status" | "identify_node" | "identify_log" | "promise" | "announce_term"
            | "probe" | "take_over"
                if !is_ours =>
            {
                return Err(other_protocol(None));
            }
            "identify_status" => Command::Internal(Internal::Status),
            "identify_node" => Command::Internal(Internal::IdentifyNode),
            "identify_log" => {
                let own =
                    words.json(|own: &Option<Identity>| own.iter().all(Identity::is_possible))?;
                Command::Internal(Internal::IdentifyLog(own.map(Box::new)))
            }
            "promise" => {
                let (cluster, set) = words.json(|(_, set): &(_, MemberSet)| set.is_possible())?;
                Command::Internal(Internal::Promise(cluster, set))
            }
            "announce_term" => {
                let (cluster, term) = words.json(|&(_, term): &(_, u64)| term < NUMBER_MAX)?;
                Command::Internal(Internal::AnnounceTerm(cluster, term))
            }
            "probe" => Command::Internal(Internal::Probe),
            "take_over" => Command::Internal(Internal::TakeOver(words.json(|_| true)?)),
            "change_policy" => Command::SetPolicy(words.policy()?, Change::Begin),
            "force_policy" => Command::SetPolicy(words.policy()?, Change::Force),
            "show" => Command::Show(words.next("what to show")?),
            "set" if words.skip("synchronous_standby_names") => {
                let _ = words.skip("=") || words.skip("to");
                Command::SetPolicy(words.policy()?, Change::Set)
            }
            "create_replication_slot" => {
                let name = words.next("a slot's name")?;
                let is_temporary = words.skip("temporary");
                let kind = words.kind().ok_or_else(|| words.expected("PHYSICAL or LOGICAL"))?;
                // The plugin and the options choose among things that a log does not have.
                return Ok(Command::CreateSlot { name, kind, is_temporary });
            }
            "read_replication_slot" => Command::ReadSlot(words.next("a slot's name")?),
            "drop_replication_slot" => {
                Command::DropSlot { name: words.next("a slot's name")?, waits: words.skip("wait") }
            }
            "start_replication" => Command::Start(words.start()?),
            _ => return Err(Words(text).expected("a replication command; this server runs no SQL")),
        };
        if words.is_at_end() { Ok(command) } else { Err(words.expected("nothing more")) }
    }
}

/// What is left of a command.
#[derive(Clone, Copy)]
struct Words<'a>(&'a str);

impl<'a> Words<'a> {
    /// What follows any blanks and comments.
    fn rest(&self) -> &'a str {
        let mut rest = self.0.trim_start();
        while let Some(after) = skip_comment(rest) {
            rest = after.trim_start();
        }
        rest
    }

    /// Moves past any semicolons, and returns `true` if nothing follows them.
    fn is_at_end(&mut self) -> bool {
        while self.skip(";") {}
        self.rest().is_empty()
    }

    /// A sign, a bare word in lower case, or what is inside quotes of either kind.
    fn next(&mut self, expected: &str) -> Result<String> {
        let rest = self.rest();
        let is_sign = |c: char| "(),=;".contains(c);
        let (word, length) = match rest.chars().next().ok_or_else(|| self.expected(expected))? {
            mark @ ('"' | '\'') => unquote(rest, mark).ok_or_else(|| self.expected("its end"))?,
            sign if is_sign(sign) => (sign.to_string(), 1),
            _ => {
                let ends = |c: char| c.is_whitespace() || is_sign(c) || c == '"' || c == '\'';
                let end = rest.find(ends).unwrap_or(rest.len());
                (rest[..end].to_ascii_lowercase(), end)
            }
        };
        self.0 = &rest[length..];
        Ok(word)
    }

    fn literal(&mut self, expected: &str) -> Result<String> {
        if self.rest().starts_with('\'') {
            self.next(expected)
        } else {
            Err(self.expected(expected))
        }
    }

    fn policy(&mut self) -> Result<String> {
        self.literal("the policy in single quotes")
    }

    /// Reads a word that `parse` understands.
    fn value<T>(&mut self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let before = *self;
        parse(&self.next(expected)?).ok_or_else(|| before.expected(expected))
    }

    /// Reads a value in JSON, which must be one that `is_possible`.
    fn json<T: DeserializeOwned>(&mut self, is_possible: impl FnOnce(&T) -> bool) -> Result<T> {
        let parse = |text: &str| from_json(text.as_bytes()).ok().filter(is_possible);
        self.value("the command's argument in JSON", parse)
    }

    /// Moves past `keyword`, if that is next.
    fn skip(&mut self, keyword: &str) -> bool {
        let mut ahead = *self;
        let found = !self.rest().starts_with(['"', '\''])
            && ahead.next(keyword).is_ok_and(|word| word == keyword);
        if found {
            *self = ahead;
        }
        found
    }

    fn kind(&mut self) -> Option<StreamKind> {
        [StreamKind::Physical, StreamKind::Logical].into_iter().find(|kind| self.skip(kind.name()))
    }

    fn start(&mut self) -> Result<Start> {
        let slot = self.skip("slot").then(|| self.next("a slot's name")).transpose()?;
        let kind = self.kind().unwrap_or(StreamKind::Physical);
        let lsn = self.value("a position", |word| word.parse().ok())?;
        let lsn = if kind == StreamKind::Logical { logical_position(lsn) } else { lsn };
        if self.skip("timeline") && !self.skip("1") {
            return Err(self.expected("timeline 1, the only one"));
        }
        let at_options = *self;
        let options = self.options()?;
        let parse = |text: Option<&String>| from_json(text?.as_bytes()).ok();
        let standby = (kind == StreamKind::Physical && !options.is_empty())
            .then(|| parse(options.get("standby")).ok_or_else(|| at_options.expected("no options")))
            .transpose()?;
        let unreleased =
            match options.get("unreleased").map(|it| it.to_ascii_lowercase()).as_deref() {
                None | Some("off" | "false" | "0") => false,
                Some("" | "on" | "true" | "1") => true,
                Some(_) => return Err(at_options.expected("on or off for the option unreleased")),
            };
        Ok(Start { slot, kind, lsn, standby, unreleased })
    }

    /// A list such as `(name 'value', name)`. Logical clients send their plugin's, which mean nothing here.
    fn options(&mut self) -> Result<BTreeMap<String, String>> {
        let mut options = BTreeMap::new();
        let mut more = self.skip("(");
        while more {
            options.insert(self.next("an option")?, self.literal("").unwrap_or_default());
            more = self.skip(",");
            if !more && !self.skip(")") {
                return Err(self.expected("a comma or a closing parenthesis"));
            }
        }
        Ok(options)
    }

    fn expected(&self, what: &str) -> Error {
        let found: String = self.rest().chars().take(40).collect();
        Error::coded(SYNTAX_ERROR, format_args!("syntax error at {found:?}: expected {what}"))
    }
}

/// What follows the comment that `text` starts with, if it starts with a whole one.
fn skip_comment(text: &str) -> Option<&str> {
    if text.starts_with("--") {
        return Some(text.find(['\n', '\r']).map_or("", |end| &text[end..]));
    }
    // As in SQL, block comments nest.
    let (mut rest, mut depth) = (text.strip_prefix("/*")?, 1_usize);
    while depth > 0 {
        let at = rest.as_bytes().windows(2).position(|pair| pair == b"/*" || pair == b"*/")?;
        depth = if rest[at..].starts_with('/') { depth + 1 } else { depth - 1 };
        rest = &rest[at + 2..];
    }
    Some(rest)
}
