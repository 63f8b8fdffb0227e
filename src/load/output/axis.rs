//! The axes of charts and histograms, with ticks at round numbers.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

/// Ways to divide a power of ten, the finest first.
const SUBDIVISIONS: [&[f64]; 5] = [
    &[1.0, 1.2, 1.4, 1.6, 1.8, 2.0, 2.2, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0],
    &[1.0, 1.5, 2.0, 3.0, 5.0, 7.0],
    &[1.0, 2.0, 5.0],
    &[1.0, 3.0],
    &[1.0],
];

/// Returns two or more round numbers, about evenly spaced on a logarithmic scale, from `low` or
/// below to `high` or above. There are at most `most`, unless the powers of ten alone are more.
pub(crate) fn round_numbers(low: f64, high: f64, most: usize) -> Vec<f64> {
    let mut numbers = Vec::new();
    for subdivision in SUBDIVISIONS {
        let power = |exponent| subdivision.iter().map(move |rung| rung * 10f64.powi(exponent));
        let all: Vec<_> = (0..20).flat_map(power).collect();
        let first = all.partition_point(|&number| number <= low).saturating_sub(1);
        let last = all.partition_point(|&number| number < high).max(first + 1);
        numbers = all[first..=last].to_vec();
        if numbers.len() <= most {
            break;
        }
    }
    numbers
}

/// An axis of a chart. The ticks that plotters would choose suit neither percentiles nor a
/// logarithmic range of less than a few powers of ten.
#[derive(Clone)]
pub(crate) struct Axis {
    pub(crate) title: &'static str,
    range: Range<f64>,
    ticks: Vec<f64>,
    is_logarithmic: bool,
    label: fn(f64) -> String,
}

impl Axis {
    /// Makes an axis from zero to a round number at or above `high`.
    pub(crate) fn linear(title: &'static str, high: f64, label: fn(f64) -> String) -> Axis {
        let least = if high > 0.0 { high / 8.0 } else { 1.0 };
        let power = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0].iter().map(|rung| rung * power).find(|&step| step >= least);
        let step = step.unwrap_or(10.0 * power);
        let steps = (high / step).ceil().max(1.0);
        let ticks = (0..=steps as u32).map(|count| f64::from(count) * step).collect();
        Axis { title, range: 0.0..steps * step, ticks, is_logarithmic: false, label }
    }

    /// Makes a logarithmic axis with a little room beyond its `ticks`, which are in order.
    pub(crate) fn logarithmic(
        title: &'static str,
        ticks: Vec<f64>,
        label: fn(f64) -> String,
    ) -> Axis {
        let [low, high] = [ticks.first(), ticks.last()].map(|tick| tick.copied().unwrap_or(1.0));
        let room = (high / low).powf(0.02).max(1.01);
        Axis { title, range: low / room..high * room, ticks, is_logarithmic: true, label }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let Range { start, end } = self.range;
        let [start, value, end] = [start, value.clamp(start, end), end]
            .map(|number| if self.is_logarithmic { number.ln() } else { number });
        from + (f64::from(to - from) * (value - start) / (end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let stride = self.ticks.len().div_ceil(hint.max_num_points().max(1)).max(1);
        self.ticks.iter().copied().step_by(stride).take(hint.max_num_points()).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        (self.label)(*value)
    }
}
