//! The commands of a replication connection, as `docs/protocol.md` lists them.

use std::collections::BTreeMap;
use std::fmt;

use crate::Lsn;
use crate::quoting::{quote, unquote};
use crate::replication::error::{Error, Result, SYNTAX_ERROR};
use crate::replication::proto::standing::{Change, Membership};
use crate::replication::status::StreamKind;
use crate::wal::LogId;
use crate::wal::replica::{ALIGN, NUMBER_MAX};

const CLEAR_SEARCH_PATH: &str = "SELECT pg_catalog.set_config('search_path', '', false)";

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Command {
    /// Nothing but blanks, comments and semicolons. Drivers send this to test a connection.
    Empty,
    IdentifySystem,
    IdentifyLog,
    IdentifyNode,
    Promise {
        log: LogId,
        term: u64,
        candidate: String,
        policy: String,
    },
    AnnounceTerm {
        log: LogId,
        term: u64,
    },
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

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Start {
    pub(crate) slot: Option<String>,
    pub(crate) kind: StreamKind,
    pub(crate) lsn: Lsn,
    /// Present if the client is one of our standbys.
    pub(crate) standby: Option<StandbyOptions>,
}

/// What one of our standbys says of itself, once it has checked and stored the server's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StandbyOptions {
    /// The id of the latest epoch in that history.
    pub(crate) epoch: u64,
    /// The first position that it ever stored.
    pub(crate) first: Lsn,
    /// The position below which it may not have applied the records that are trimmed.
    pub(crate) applies_from: Option<Lsn>,
    /// This is `None` for a standby of the first release, which takes no bulletins and is not told
    /// what is released.
    pub(crate) membership: Option<Membership>,
    /// Whether it is to hear of each release at once.
    pub(crate) awaits_releases: bool,
    /// Whether it is a candidate, which does not vote and is sent unconfirmed bytes too.
    pub(crate) fetches: bool,
}

impl fmt::Display for StandbyOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "(epoch '{}', first '{}'", self.epoch, self.first)?;
        self.applies_from.iter().try_for_each(|lsn| write!(f, ", applies_from '{lsn}'"))?;
        self.membership.iter().try_for_each(|it| write!(f, ", membership '{it}'"))?;
        let flags = [(self.awaits_releases, "awaits_releases"), (self.fetches, "fetch")];
        flags.iter().filter(|(is_on, _)| *is_on).try_for_each(|(_, name)| write!(f, ", {name}"))?;
        f.write_str(")")
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("START_REPLICATION ")?;
        self.slot.iter().try_for_each(|slot| write!(f, "SLOT {} ", quote(slot, '"')))?;
        write!(f, "{} {}", self.kind, self.lsn)?;
        self.standby.iter().try_for_each(|options| write!(f, " {options}"))
    }
}

/// What a logical client means by `lsn`. Several drivers say "end + 1" for the end of a record,
/// which is always a multiple of [`ALIGN`].
pub(crate) fn logical_position(lsn: Lsn) -> Lsn {
    if lsn.get() % ALIGN == 1 { Lsn::new(lsn.get() - 1) } else { lsn }
}

impl Command {
    pub(crate) fn parse(text: &str) -> Result<Command> {
        if text.trim().trim_end_matches(';') == CLEAR_SEARCH_PATH {
            return Ok(Command::ClearSearchPath);
        }
        let mut words = Words(text);
        if words.is_at_end() {
            return Ok(Command::Empty);
        }
        let command = match words.next("a command")?.as_str() {
            "identify_system" => Command::IdentifySystem,
            "identify_log" => Command::IdentifyLog,
            "identify_node" => Command::IdentifyNode,
            "promise" => Command::Promise {
                log: words.log_id()?,
                term: words.term()?,
                candidate: words.literal("the candidate's name in single quotes")?,
                policy: words.policy()?,
            },
            "announce_term" => Command::AnnounceTerm { log: words.log_id()?, term: words.term()? },
            "change_policy" => Command::SetPolicy(words.policy()?, Change::Joint),
            "show" => Command::Show(words.next("what to show")?),
            "set" if words.skip("synchronous_standby_names") => {
                let _ = words.skip("=") || words.skip("to");
                Command::SetPolicy(words.policy()?, Change::AtOnce)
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

    fn log_id(&mut self) -> Result<LogId> {
        self.value("a log's identity", |word| u128::from_str_radix(word, 16).ok().map(LogId))
    }

    fn term(&mut self) -> Result<u64> {
        self.value("a term", |word| word.parse().ok().filter(|&term| term < NUMBER_MAX))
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
        let standby = (kind == StreamKind::Physical && !options.is_empty())
            .then(|| {
                standby_options(&options).ok_or_else(|| at_options.expected("epoch and first"))
            })
            .transpose()?;
        Ok(Start { slot, kind, lsn, standby })
    }

    /// A list such as `(name 'value', name)`. Unknown names are for later releases to use.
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

fn standby_options(options: &BTreeMap<String, String>) -> Option<StandbyOptions> {
    Some(StandbyOptions {
        epoch: options.get("epoch")?.parse().ok()?,
        first: options.get("first")?.parse().ok()?,
        applies_from: options.get("applies_from").map(|lsn| lsn.parse()).transpose().ok()?,
        membership: options.get("membership").map(|word| word.parse().unwrap_or_default()),
        awaits_releases: options.contains_key("awaits_releases"),
        fetches: options.contains_key("fetch"),
    })
}
