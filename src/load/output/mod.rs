//! Shows reports as text, as JSON and as charts.

mod axis;
pub(super) mod chart;
mod histogram;
pub(super) mod json;
mod panel;
pub(super) mod table;
pub(super) mod text;

const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)];

/// Replaces the characters that would break a line, steer a terminal, or make XML ill-formed.
fn printable(text: &str) -> String {
    let is_special = |char| matches!(char, '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}');
    text.replace(|char: char| char.is_control() || is_special(char), "\u{fffd}")
}
