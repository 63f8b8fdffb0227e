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
    let Some(shift) = shift.filter(|_| !number.is_empty()) else {
        return Err("it must be a whole number of B, kB, MB, GB or TB, such as 64MB".into());
    };
    let bytes = number.parse::<u64>().ok().and_then(|number| number.checked_mul(1 << shift));
    bytes.ok_or_else(|| "it must be under 2^64 bytes".into())
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn units_are_powers_of_1024_and_nonsense_is_refused() {
        assert_eq!(["0", "7B", "64kB", "2 GiB"].map(parse), [0, 7, 64 << 10, 2 << 30].map(Ok));
        for text in ["", "MB", "-1", "1.5GB", "1PB", "é"] {
            assert!(parse(text).unwrap_err().contains("such as 64MB"), "{text}");
        }
    }

    #[test]
    fn a_size_does_not_wrap() {
        assert_eq!(parse("18446744073709551615"), Ok(u64::MAX));
        for text in ["18446744073709551616", "16777216TB"] {
            assert!(parse(text).unwrap_err().contains("under 2^64 bytes"), "{text}");
        }
    }
}
