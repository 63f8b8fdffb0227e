//! The grammar of a policy.
//!
//! ```text
//! policy  = names | number "(" names ")" | or
//! or      = and {OR and}
//! and     = operand {AND operand}
//! operand = (ANY | FIRST) number "(" names ")" | number OF "(" or {"," or} ")" | "(" or ")"
//! names   = name {"," name}
//! ```

use std::borrow::Cow;

use super::error::{PolicyError, Problem};
use super::lex::{self, Kind, Token};
use super::{
    Method, Policy, check_count, check_depth, check_lists, check_name, check_operand_count,
};

pub(super) fn policy(text: &str) -> Result<Policy, PolicyError> {
    let mut parser = Parser { text, token: Token::at(text, 0), depth: 0, lists: 0 };
    let next = parser.peek();
    let (policy, expected) = match parser.token.kind {
        Kind::Number if next.kind == Kind::Open => (parser.list(Method::First)?, AFTER_SHORT_FORM),
        Kind::Number if next.is("of") => (parser.or()?, "AND, OR or the end"),
        Kind::Any | Kind::First => (parser.or()?, "AND, OR or the end"),
        // PostgreSQL faults the first character of `()`.
        Kind::Open if next.kind != Kind::Close => (parser.or()?, "AND, OR or the end"),
        _ => return parser.bare_names(),
    };
    parser.expect(Kind::End, expected)?;
    Ok(policy)
}

const OPERAND: &str = "an operand, such as ANY 1 (a, b), FIRST 1 (a, b) or 2 OF (...)";
const AFTER_SHORT_FORM: &str =
    "nothing after the closing parenthesis; a list that is an operand begins with ANY or FIRST";

struct Parser<'a> {
    text: &'a str,
    token: Token<'a>,
    /// How many parentheses are open.
    depth: usize,
    /// How many lists have begun.
    lists: usize,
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

    /// Takes an opening parenthesis. Every recursion passes through here, and so is bounded.
    fn open(&mut self, expected: &'static str) -> Result<(), PolicyError> {
        let open = self.expect(Kind::Open, expected)?;
        self.depth += 1;
        check_depth(self.depth).map_err(|problem| self.error(problem, open))
    }

    fn close(&mut self, expected: &'static str) -> Result<(), PolicyError> {
        self.depth -= 1;
        self.expect(Kind::Close, expected).map(drop)
    }

    fn or(&mut self) -> Result<Policy, PolicyError> {
        Ok(Policy::join(Method::Or, self.separated(|token| token.is("or"), Parser::and)?))
    }

    fn and(&mut self) -> Result<Policy, PolicyError> {
        Ok(Policy::join(Method::And, self.separated(|token| token.is("and"), Parser::operand)?))
    }

    /// Parses one `item` or more, with a separator between each two.
    fn separated(
        &mut self,
        is_separator: fn(&Token<'_>) -> bool,
        item: fn(&mut Self) -> Result<Policy, PolicyError>,
    ) -> Result<Vec<Policy>, PolicyError> {
        let mut items = vec![item(self)?];
        while is_separator(&self.token) {
            self.take();
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn operand(&mut self) -> Result<Policy, PolicyError> {
        match self.token.kind {
            Kind::Any => self.keyword_and_list(Method::Any),
            Kind::First => self.keyword_and_list(Method::First),
            Kind::Number if self.peek().is("of") => self.of(),
            Kind::Open => {
                self.open(OPERAND)?;
                let inner = self.or()?;
                self.close("AND, OR or a closing parenthesis")?;
                Ok(inner)
            }
            _ => Err(self.unexpected(OPERAND, None)),
        }
    }

    fn of(&mut self) -> Result<Policy, PolicyError> {
        let number = self.take();
        self.take();
        self.open("the operands in parentheses")?;
        let operands = self.separated(|token| token.kind == Kind::Comma, Parser::or)?;
        self.close("AND, OR, a comma or a closing parenthesis")?;
        let count = number.text.parse().unwrap_or(usize::MAX);
        check_operand_count(count, operands.len())
            .map_err(|problem| self.error(problem, number))?;
        Ok(Policy::expression(Method::Of, count, operands))
    }

    fn keyword_and_list(&mut self, method: Method) -> Result<Policy, PolicyError> {
        let keyword = self.take();
        self.lists += 1;
        check_lists(self.lists).map_err(|problem| self.error(problem, keyword))?;
        if self.token.kind != Kind::Number {
            // `first-node` and `any, b` were meant as names, but `ANY (a)` only lacks its count.
            let name_start = (!self.text.contains('(')).then_some(keyword.offset);
            return Err(self.unexpected("the number of standbys", name_start));
        }
        self.list(method)
    }

    /// Parses a list, starting at its count.
    fn list(&mut self, method: Method) -> Result<Policy, PolicyError> {
        const EXPECTED: &str = "a comma or a closing parenthesis";
        let number = self.take();
        self.open("the names in parentheses")?;
        let names = self.names(Kind::Close, EXPECTED)?;
        self.close(EXPECTED)?;
        let count = number.text.parse().unwrap_or(usize::MAX);
        check_count(count).map_err(|problem| self.error(problem, number))?;
        Ok(Policy::list(method, count, names)?)
    }

    /// Parses a policy that is nothing but names.
    fn bare_names(&mut self) -> Result<Policy, PolicyError> {
        let expected = match (self.token.kind, self.peek()) {
            (_, next) if next.is("and") || next.is("or") => {
                "a comma; an operand of AND or OR is a list such as ANY 1 (a, b)"
            }
            (Kind::Number, _) => "a comma, or names in parentheses",
            _ => "a comma",
        };
        Ok(Policy::list(Method::First, 1, self.names(Kind::End, expected)?)?)
    }

    /// Parses names, up to the `last` token that follows them.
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
                kind if kind == last => return Ok(names),
                _ => return Err(self.unexpected(expected, start)),
            };
        }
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
