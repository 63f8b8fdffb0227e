//! Formats numbers for people to read.
//!
//! The command compiles this file too, so it must use nothing else of the library.

use std::time::Duration;

/// Formats a number with commas, as in `1,234,567`.
pub(crate) fn grouped(number: u64) -> String {
    match (number / 1000, number % 1000) {
        (0, low) => low.to_string(),
        (high, low) => format!("{},{low:03}", grouped(high)),
    }
}

/// Formats a count with its noun, as in `1 client` or `2 clients`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// Formats a time exactly and in the syntax of the flags, as in `1.25s`.
pub(crate) fn spelled(time: Duration) -> String {
    if time.is_zero() { "0s".into() } else { format!("{time:?}") }
}

/// Formats a time to three digits, as in `1.25 ms`.
pub(crate) fn time(nanos: f64) -> String {
    scaled(nanos, &[" ns", " µs", " ms", " s"])
}

/// Formats a number to three digits, as in `1.25M`.
pub(crate) fn short(number: f64) -> String {
    scaled(number, &["", "k", "M"])
}

fn scaled(number: f64, units: &[&str]) -> String {
    match units {
        [_, larger @ ..] if number >= 999.5 && !larger.is_empty() => scaled(number / 1e3, larger),
        _ => {
            let decimals = [100.0, 10.0, 1.0].iter().filter(|&&bound| number < bound).count();
            let scale = 10f64.powi(decimals as i32);
            format!("{}{}", (number * scale).round() / scale, units.first().unwrap_or(&""))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_get_three_digits_and_the_unit_that_fits() {
        assert_eq!([0, 999, 1000, 20_003_040].map(grouped), ["0", "999", "1,000", "20,003,040"]);
        let times = [0.0, 999.0, 1254.0, 999_700.0, 20e6, 4e12].map(time);
        assert_eq!(times, ["0 ns", "999 ns", "1.25 µs", "1 ms", "20 ms", "4000 s"]);
    }
}
