//! Text in quotes, as SQL writes it: a quote mark inside the text is doubled.

/// Returns `text` between two `mark`s, with each `mark` inside it doubled.
pub(crate) fn quote(text: &str, mark: char) -> String {
    format!("{mark}{}{mark}", text.replace(mark, &format!("{mark}{mark}")))
}

/// Reads the quoted text that `input` starts with. Returns that text, and how many bytes of `input`
/// it takes with its quotes. Returns `None` if the opening or the closing `mark` is missing.
pub(crate) fn unquote(input: &str, mark: char) -> Option<(String, usize)> {
    let (mut text, mut rest) = (String::new(), input.strip_prefix(mark)?);
    loop {
        let (piece, after) = rest.split_once(mark)?;
        text.push_str(piece);
        match after.strip_prefix(mark) {
            Some(after_doubled) => rest = after_doubled,
            None => return Some((text, input.len() - after.len())),
        }
        text.push(mark);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_is_read_back_up_to_its_closing_mark() {
        for (text, quoted) in [("", "''"), ("é\"", "'é\"'"), ("'", "''''"), ("a''b", "'a''''b'")]
        {
            assert_eq!(quote(text, '\''), quoted);
            assert_eq!(unquote(&format!("{quoted} 'x'"), '\''), Some((text.into(), quoted.len())));
        }
    }

    #[test]
    fn text_that_lacks_a_mark_is_refused() {
        for input in ["", "a'b'", "'", "'a", "'a''", "\"a\""] {
            assert_eq!(unquote(input, '\''), None, "{input}");
        }
    }
}
