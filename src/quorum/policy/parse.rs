//! The grammar of a policy.
//!
//! ```text
//! policy = names | [ANY | FIRST] number "(" names ")"
//! names  = name {"," name}
//! ```

use std::borrow::Cow;

use super::error::{PolicyError, Problem};
use super::lex::{self, Kind, Token};
use super::{Method, Policy, check_count, check_name};

pub(super) fn policy(text: &str) -> Result<Policy, PolicyError> {
    let mut parser = Parser { text, token: Token::at(text, 0) };
    let method = match parser.token.kind {
        Kind::Any => Method::Any,
        Kind::First => Method::First,
        Kind::Number if parser.peek().kind == Kind::Open => return parser.counted(Method::First),
        kind => {
            let expected =
                if kind == Kind::Number { "a comma, or names in parentheses" } else { "a comma" };
            let names = parser.names(Kind::End, expected)?;
            return Policy::new(Method::First, 1, names);
        }
    };
    let keyword = parser.take();
    if parser.token.kind != Kind::Number {
        // `first-node` and `any, b` were meant as names, but `ANY (a)` only lacks its count.
        let name_start = (!text.contains('(')).then_some(keyword.offset);
        return Err(parser.unexpected("the number of standbys", name_start));
    }
    parser.counted(method)
}

struct Parser<'a> {
    text: &'a str,
    token: Token<'a>,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Token<'a> {
        Token::at(self.text, self.token.end())
    }

    fn take(&mut self) -> Token<'a> {
        let next = self.peek();
        std::mem::replace(&mut self.token, next)
    }

    fn expect(&mut self, kind: Kind, expected: &'static str) -> Result<Token<'a>, PolicyError> {
        if self.token.kind == kind { Ok(self.take()) } else { Err(self.unexpected(expected, None)) }
    }

    /// Parses the rest of a policy, starting at its count.
    fn counted(&mut self, method: Method) -> Result<Policy, PolicyError> {
        let number = self.take();
        self.expect(Kind::Open, "the names in parentheses")?;
        let names = self.names(Kind::Close, "a comma or a closing parenthesis")?;
        self.expect(Kind::End, "nothing after the closing parenthesis")?;
        let count = number.text.parse().unwrap_or(usize::MAX);
        check_count(count).map_err(|problem| self.error(problem, number))?;
        Policy::new(method, count, names)
    }

    /// Parses a list and the `last` token that ends it.
    fn names(
        &mut self,
        last: Kind,
        expected: &'static str,
    ) -> Result<Vec<Cow<'a, str>>, PolicyError> {
        let mut names = Vec::new();
        loop {
            let start = Some(self.token.offset);
            let name = self.token.name().ok_or_else(|| self.unexpected("a name", start))?;
            check_name(&name).map_err(|problem| self.error(problem, self.token))?;
            names.push(name);
            self.take();
            match self.token.kind {
                Kind::Comma => self.take(),
                kind if kind == last => break,
                _ => return Err(self.unexpected(expected, start)),
            };
        }
        self.take();
        Ok(names)
    }

    /// Makes the error for an unexpected current token, which may be part of a name that starts at
    /// `name_start`.
    fn unexpected(&self, expected: &'static str, name_start: Option<usize>) -> PolicyError {
        let problem = match self.token.kind {
            Kind::Unterminated => Problem::Unterminated,
            _ => Problem::Syntax {
                found: self.token.text.chars().take(40).collect(),
                expected,
                quoted: name_start.and_then(|start| quoted_name(&self.text[start..])),
            },
        };
        self.error(problem, self.token)
    }

    fn error(&self, problem: Problem, token: Token<'_>) -> PolicyError {
        PolicyError::at(problem, self.text, token.offset)
    }
}

/// Returns the list entry that `rest` starts with, in quotes, if quoting would make it valid.
fn quoted_name(rest: &str) -> Option<String> {
    let entry = rest.split([',', '(', ')']).next()?.trim_matches(lex::is_blank);
    let name = entry.trim_matches('\'');
    // With a blank inside, it is more likely two names, or a count, than one name.
    let is_one_name = !name.is_empty() && !name.contains(|c| c == '"' || lex::is_blank(c));
    let mends = is_one_name && lex::quote_if_needed(entry) != entry;
    (mends && check_name(name).is_ok()).then(|| format!("\"{name}\""))
}
