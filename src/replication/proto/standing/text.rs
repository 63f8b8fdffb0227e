//! A standing as text, which is how it is stored and sent. `docs/protocol.md` has the grammar.

use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::str::FromStr;

use super::{Membership, Policies, Standing};
use crate::Lsn;
use crate::quoting::{quote, unquote};
use crate::replication::status::PolicyInForce;
use crate::wal::replica::NUMBER_MAX;

/// The longest standing. It fits in one message together with a log's history.
pub(crate) const BYTES_MAX: usize = 768 << 10;

/// A value that is written as words with blanks between them.
pub(crate) trait Text: Sized {
    fn put(&self, out: &mut String);
    fn take(words: &mut Words<'_>) -> Option<Self>;

    fn to_text(&self) -> String {
        let mut text = String::new();
        self.put(&mut text);
        text.trim_start().to_owned()
    }

    fn from_text(text: &str) -> Option<Self> {
        let mut words = Words(text);
        Self::take(&mut words).filter(|_| words.is_empty())
    }
}

/// The words that have not been read yet.
pub(crate) struct Words<'a>(&'a str);

impl<'a> Words<'a> {
    fn is_empty(&self) -> bool {
        self.0.trim().is_empty()
    }

    fn bare(&mut self) -> &'a str {
        let rest = self.0.trim_start();
        let word;
        (word, self.0) = rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len()));
        word
    }

    fn field<T: Text>(&mut self, label: &str) -> Option<T> {
        (self.bare() == label).then(|| T::take(self))?
    }
}

fn put_field(out: &mut String, label: &str, value: &impl Text) {
    let _ = write!(out, "\n{label}");
    value.put(out);
}

impl Text for u64 {
    fn put(&self, out: &mut String) {
        let _ = write!(out, " {self}");
    }

    fn take(words: &mut Words<'_>) -> Option<u64> {
        words.bare().parse().ok().filter(|&number| number < NUMBER_MAX)
    }
}

impl Text for String {
    fn put(&self, out: &mut String) {
        let _ = write!(out, " {}", quote(self, '\''));
    }

    fn take(words: &mut Words<'_>) -> Option<String> {
        let rest = words.0.trim_start();
        let (text, length) = unquote(rest, '\'')?;
        words.0 = &rest[length..];
        Some(text)
    }
}

impl<T: Text> Text for Option<T> {
    fn put(&self, out: &mut String) {
        match self {
            Some(value) => value.put(out),
            None => out.push_str(" -"),
        }
    }

    fn take(words: &mut Words<'_>) -> Option<Option<T>> {
        match words.0.trim_start().starts_with('-') {
            true => (words.bare() == "-").then_some(None),
            false => T::take(words).map(Some),
        }
    }
}

impl<T: Text> Text for Vec<T> {
    fn put(&self, out: &mut String) {
        (self.len() as u64).put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(words: &mut Words<'_>) -> Option<Vec<T>> {
        (0..u64::take(words)?).map(|_| T::take(words)).collect()
    }
}

impl Text for PolicyInForce {
    fn put(&self, out: &mut String) {
        self.term.put(out);
        self.primary.put(out);
        self.policy.to_string().put(out);
    }

    fn take(words: &mut Words<'_>) -> Option<PolicyInForce> {
        let (term, primary) = (Text::take(words)?, Text::take(words)?);
        Some(PolicyInForce { term, primary, policy: String::take(words)?.parse().ok()? })
    }
}

impl Text for Policies {
    fn put(&self, out: &mut String) {
        [self.version.0, self.version.1, self.required as u64].iter().for_each(|it| it.put(out));
        self.in_force.put(out);
    }

    fn take(words: &mut Words<'_>) -> Option<Policies> {
        let version = (Text::take(words)?, Text::take(words)?);
        let required = u64::take(words)?.try_into().ok()?;
        let policies = Policies { version, required, in_force: Text::take(words)? };
        let is_possible = policies.in_force.is_empty() || required >= 1;
        (is_possible && required <= policies.own().count()).then_some(policies)
    }
}

impl Text for Membership {
    fn put(&self, out: &mut String) {
        let _ = write!(out, " {self}");
    }

    fn take(words: &mut Words<'_>) -> Option<Membership> {
        words.bare().parse().ok()
    }
}

impl Text for Standing {
    fn put(&self, out: &mut String) {
        put_field(out, "name", &self.name);
        put_field(out, "promised", &self.promised);
        put_field(out, "led", &self.led);
        put_field(out, "policies", &self.policies);
        put_field(out, "promises", &self.promises);
        put_field(out, "membership", &self.membership);
        put_field(out, "admitted", &self.admitted.clone().map(Vec::from_iter));
        put_field(out, "rewinds", &self.rewinds);
        if self.copied != Lsn::ZERO {
            put_field(out, "copied", &self.copied.get());
        }
    }

    fn take(words: &mut Words<'_>) -> Option<Standing> {
        Some(Standing {
            name: words.field("name")?,
            promised: words.field("promised")?,
            led: words.field("led")?,
            policies: words.field("policies")?,
            promises: words.field("promises")?,
            membership: words.field("membership")?,
            admitted: words.field::<Option<Vec<String>>>("admitted")?.map(BTreeSet::from_iter),
            rewinds: words.field("rewinds")?,
            copied: Lsn::new(if words.is_empty() { 0 } else { words.field("copied")? }),
        })
    }
}

impl fmt::Display for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Membership::Counts => "counts",
            Membership::Unconfirmed => "unconfirmed",
            Membership::Abstains => "abstains",
        })
    }
}

impl FromStr for Membership {
    type Err = ();

    fn from_str(text: &str) -> Result<Membership, ()> {
        let all = [Membership::Counts, Membership::Unconfirmed, Membership::Abstains];
        all.into_iter().find(|membership| membership.to_string() == text).ok_or(())
    }
}
