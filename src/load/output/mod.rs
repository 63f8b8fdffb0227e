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
