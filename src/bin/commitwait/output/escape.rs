//! Keeps text from a user or a peer from starting a line or steering the terminal.

/// Returns `text` with its control characters and line separators written as in Rust, such as `\n`.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for char in text.chars() {
        if needs_escape(char) {
            escaped.extend(char.escape_default());
        } else {
            escaped.push(char);
        }
    }
    escaped
}

/// Like [`escape`], for a text of several lines.
pub fn escape_lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(escape)).join("\n")
}

pub fn needs_escape(char: char) -> bool {
    char.is_control() || matches!(char, '\u{2028}' | '\u{2029}')
}

#[cfg(test)]
mod tests {
    use super::escape;

    #[test]
    fn only_what_a_terminal_would_act_on_is_escaped() {
        assert_eq!(escape("a\r\n\x1b[2J\u{9b}\u{2028}"), r"a\r\n\u{1b}[2J\u{9b}\u{2028}");
        assert_eq!(escape(r#"é "a" 'b' C:\n"#), r#"é "a" 'b' C:\n"#);
    }
}
