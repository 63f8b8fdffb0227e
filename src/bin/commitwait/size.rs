//! Sizes on the command line.

/// Parses a number of bytes, such as `4096`, `64kB` or `1GiB`. As in PostgreSQL, a kB is 1024.
pub fn parse(text: &str) -> Result<u64, String> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        "t" | "tb" | "tib" => Some(40),
        _ => None,
    };
    let bytes = || number.parse::<u64>().ok()?.checked_mul(1 << shift?);
    bytes().ok_or_else(|| "it must be a whole number of B, kB, MB, GB or TB, such as 64MB".into())
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn units_are_powers_of_1024_and_nonsense_is_refused() {
        assert_eq!(["0", "7B", "64kB", "2 GiB"].map(parse), [0, 7, 64 << 10, 2 << 30].map(Ok));
        for text in ["", "MB", "-1", "1.5GB", "1PB", "99999999999TB", "é"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
