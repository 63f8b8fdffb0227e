//! The SQL of one transaction.
//!
//! The server parses it. It is only split into statements here, to find what would make the ways'
//! commits differ: a second transaction, or one that does not commit.

/// One transaction, which is sent in one round trip.
#[derive(Clone, Debug)]
pub struct Script {
    sql: String,
    statements: usize,
    /// Where its `COMMIT` begins, or its length if it has none.
    commit_at: usize,
}

impl Script {
    /// Returns the script, or what is wrong with it, in words that follow its name.
    pub fn parse(sql: &str) -> Result<Script, String> {
        let statements = split(sql)?;
        let (mut is_open, mut commit_at) = (false, sql.len());
        for (index, Statement { at, words, .. }) in statements.iter().enumerate() {
            let refuse = |what| Err(format!("{what} on line {}", line_at(sql, *at)));
            match Vec::from_iter(words.iter().map(String::as_str))[..] {
                ["BEGIN" | "START", ..] => is_open = true,
                ["ROLLBACK", "TO", ..] | ["ROLLBACK", _, "TO", ..] => {}
                ["ROLLBACK" | "ABORT", ..] => return refuse("must commit, but rolls back"),
                ["PREPARE", "TRANSACTION", ..] => return refuse("must commit, but only prepares"),
                ["COPY", ref rest @ ..] if rest.contains(&"STDIN") || rest.contains(&"STDOUT") => {
                    return refuse("must be plain SQL, but has a COPY from or to the client");
                }
                ["COMMIT" | "END", .., "AND", "CHAIN"] => {
                    return refuse("must be one transaction, but begins another");
                }
                ["COMMIT" | "END", ..] if index + 1 < statements.len() => {
                    return refuse("must be one transaction, but goes on after the COMMIT");
                }
                ["COMMIT" | "END", ..] => (is_open, commit_at) = (false, *at),
                _ => {}
            }
        }
        if statements.is_empty() {
            Err("has no statement".into())
        } else if is_open {
            Err("has BEGIN, so it must end with COMMIT".into())
        } else {
            Ok(Script { sql: sql.to_owned(), statements: statements.len(), commit_at })
        }
    }

    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// Returns the SQL if it can be prepared, which several statements cannot.
    pub fn only_statement(&self) -> Option<&str> {
        (self.statements == 1).then_some(&self.sql)
    }

    /// Returns whether it ends with `COMMIT`, so that an error may leave its transaction open.
    pub fn has_commit(&self) -> bool {
        self.commit_at < self.sql.len()
    }

    /// Returns the SQL with `query` as the last statement of its transaction.
    pub fn ending_with(&self, query: &str) -> String {
        let (body, commit) = self.sql.split_at(self.commit_at);
        format!("{body}\n;{query};{commit}")
    }

    /// Returns the line of a position as the server counts them: in characters, from 1.
    pub fn line_of(&self, position: usize) -> usize {
        let found = self.sql.char_indices().nth(position.saturating_sub(1));
        line_at(&self.sql, found.map_or(self.sql.trim_end().len(), |(at, _)| at))
    }
}

struct Statement {
    /// The byte at which it begins.
    at: usize,
    /// Its tokens, in capitals.
    words: Vec<String>,
    /// Whether they end between `BEGIN ATOMIC` and its `END`, where a semicolon ends nothing.
    is_in_body: bool,
}

impl Statement {
    fn push(&mut self, token: &str) {
        self.words.push(token.to_ascii_uppercase());
        if let [first, .., previous, last] = &self.words[..] {
            match [first, previous, last].map(String::as_str) {
                ["CREATE", "BEGIN", "ATOMIC"] => self.is_in_body = true,
                [_, ";" | "ATOMIC", "END"] => self.is_in_body = false,
                _ => {}
            }
        }
    }
}

fn split(sql: &str) -> Result<Vec<Statement>, String> {
    let (mut statements, mut is_between, mut at) = (Vec::<Statement>::new(), true, 0);
    while at < sql.len() {
        let refuse = |what: &str| format!("has {what} on line {}", line_at(sql, at));
        let rest = &sql[at..];
        let token =
            &rest[..token_len(rest).ok_or_else(|| refuse("an unclosed quote or comment"))?];
        if token.contains('\0') {
            return Err(refuse("a zero byte") + "; save it as UTF-8");
        } else if token == "\\" {
            let command = rest.split_whitespace().next().unwrap_or(token);
            let advice =
                if command == "\\set" { "call random() in its place" } else { "remove it" };
            return Err(format!("{}, which is not SQL; {advice}", refuse(command)));
        } else if token == ";" && !statements.last().is_some_and(|last| last.is_in_body) {
            is_between = true;
        } else if !(token.trim().is_empty() || token.starts_with("--") || token.starts_with("/*")) {
            if std::mem::take(&mut is_between) {
                statements.push(Statement { at, words: Vec::new(), is_in_body: false });
            }
            if let Some(statement) = statements.last_mut() {
                statement.push(token);
            }
        }
        at += token.len();
    }
    Ok(statements)
}

/// Returns the length of the comment, quoted text, word or other character that `sql` begins with,
/// or `None` if that is never closed.
fn token_len(sql: &str) -> Option<usize> {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    let bytes = sql.as_bytes();
    match bytes {
        [b'-', b'-', ..] => Some(sql.find(['\n', '\r']).unwrap_or(sql.len())),
        [b'/', b'*', ..] => comment_len(bytes),
        [b'e' | b'E', b'\'', ..] => escaped_string_len(bytes),
        // A doubled quote is read as the end of one text and the start of another.
        [quote @ (b'\'' | b'"'), rest @ ..] => Some(rest.iter().position(|b| b == quote)? + 2),
        [b'$', rest @ ..] => {
            let name = rest.iter().take_while(|byte| is_letter(byte)).count();
            let Some(tag) = sql.get(..name + 2).filter(|tag| tag.ends_with('$')) else {
                return Some(1);
            };
            Some(sql[tag.len()..].find(tag)? + 2 * tag.len())
        }
        _ => Some(bytes.iter().take_while(|&byte| is_letter(byte) || *byte == b'$').count().max(1)),
    }
}

/// Returns the length of a comment in `/*` and `*/`, which may hold others.
fn comment_len(bytes: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        match bytes.get(at..at + 2)? {
            b"/*" => (depth, at) = (depth + 1, at + 2),
            b"*/" => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
    Some(at)
}

/// Returns the length of a string such as `E'it\'s'`.
fn escaped_string_len(bytes: &[u8]) -> Option<usize> {
    let mut at = 2;
    loop {
        match bytes.get(at..)? {
            [b'\\', ..] | [b'\'', b'\'', ..] => at += 2,
            [b'\'', ..] => return Some(at + 1),
            _ => at += 1,
        }
    }
}

fn line_at(sql: &str, at: usize) -> usize {
    1 + sql[..at].matches('\n').count()
}
