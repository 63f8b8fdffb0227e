//! The tokens of a policy.

use std::borrow::Cow;

use crate::quoting::{quote, unquote};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Any,
    First,
    Number,
    /// A plain word or `*`.
    Word,
    Quoted,
    Unterminated,
    Open,
    Close,
    Comma,
    Other,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    pub(super) text: &'a str,
    pub(super) offset: usize,
}

impl<'a> Token<'a> {
    /// Returns the first token of `policy` at or after the byte `offset`.
    pub(super) fn at(policy: &'a str, offset: usize) -> Token<'a> {
        let rest = policy[offset..].trim_start_matches(is_blank);
        let run = |within: fn(char) -> bool| rest.find(|c| !within(c)).unwrap_or(rest.len());
        let (kind, length) = match rest.chars().next() {
            None => (Kind::End, 0),
            Some('(') => (Kind::Open, 1),
            Some(')') => (Kind::Close, 1),
            Some(',') => (Kind::Comma, 1),
            Some('*') => (Kind::Word, 1),
            Some('"') => match unquote(rest, '"') {
                Some((_, length)) => (Kind::Quoted, length),
                None => (Kind::Unterminated, rest.len()),
            },
            Some('0'..='9') => (Kind::Number, run(|c| c.is_ascii_digit())),
            Some(c) if starts_word(c) => {
                let length = run(|c| starts_word(c) || c.is_ascii_digit() || c == '$');
                match &rest[..length] {
                    word if word.eq_ignore_ascii_case("any") => (Kind::Any, length),
                    word if word.eq_ignore_ascii_case("first") => (Kind::First, length),
                    _ => (Kind::Word, length),
                }
            }
            // Everything beyond ASCII starts a word, so this is one byte.
            Some(_) => (Kind::Other, 1),
        };
        Token { kind, text: &rest[..length], offset: policy.len() - rest.len() }
    }

    pub(super) fn end(&self) -> usize {
        self.offset + self.text.len()
    }

    /// Returns whether this is `AND`, `OR` or `OF`, as `keyword` says. They are ordinary words
    /// wherever a name can stand.
    pub(super) fn is(&self, keyword: &str) -> bool {
        self.kind == Kind::Word && self.text.eq_ignore_ascii_case(keyword)
    }

    /// Returns the name that this token spells, if it is one.
    pub(super) fn name(&self) -> Option<Cow<'a, str>> {
        match self.kind {
            Kind::Word | Kind::Number => Some(self.text.into()),
            Kind::Quoted => unquote(self.text, '"').map(|(name, _)| name.into()),
            _ => None,
        }
    }
}

pub(super) fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | '\r' | '\x0b' | '\x0c')
}

fn starts_word(c: char) -> bool {
    c.is_ascii_alphabetic() || c == '_' || !c.is_ascii()
}

/// Returns `name` as it must be written in a policy.
pub(super) fn quote_if_needed(name: &str) -> Cow<'_, str> {
    match Token::at(name, 0) {
        Token { kind: Kind::Word | Kind::Number, text, .. } if text == name => name.into(),
        _ => quote(name, '"').into(),
    }
}
