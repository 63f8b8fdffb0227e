//! A histogram of latencies, in text.

use hdrhistogram::Histogram;

use super::axis::round_numbers;
use crate::load::units::{grouped, time};

const ROWS_MAX: usize = 14;
const BAR_WIDTH: usize = 36;

/// Draws one row for each range of latency, with its commits and the share of all up to there.
pub(crate) fn draw(nanos: &Histogram<u64>) -> String {
    let bounds = round_numbers(nanos.min().max(1) as f64, nanos.max() as f64, ROWS_MAX + 1);
    let bounds = &bounds[1..];
    let mut counts = vec![0; bounds.len()];
    for bucket in nanos.iter_recorded() {
        let row = bounds.partition_point(|&bound| bound < bucket.value_iterated_to() as f64);
        counts[row.min(bounds.len() - 1)] += bucket.count_at_value();
    }

    let most = counts.iter().copied().max().unwrap_or_default();
    let mut text =
        format!("{:>9}  {:BAR_WIDTH$}{:>14}{:>12}", "up to", "", "commits", "cumulative");
    let mut so_far = 0;
    for (&bound, &count) in bounds.iter().zip(&counts) {
        so_far += count;
        // The share is rounded down, so that it says 100% only when nothing is slower.
        let share = (1e5 * (so_far as f64 / nanos.len() as f64)).floor() / 1e3;
        let (bound, bar, count) = (time(bound), bar(count as f64 / most as f64), grouped(count));
        text += &format!("\n{bound:>9}  {bar:BAR_WIDTH$}{count:>14}{share:>11.3}%");
    }
    text
}

/// Draws a bar. Its length is rounded up, so that the rarest latencies still show.
fn bar(share: f64) -> String {
    let eighths = (share * (8 * BAR_WIDTH) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(samples: &[(u64, u64)]) -> Vec<String> {
        let mut nanos = Histogram::new(3).unwrap();
        samples.iter().for_each(|&(value, count)| nanos.record_n(value, count).unwrap());
        let words = |row: &str| row.split_whitespace().collect::<Vec<_>>().join(" ");
        draw(&nanos).lines().skip(1).map(words).collect()
    }

    #[test]
    fn one_slow_commit_in_a_million_shows() {
        let rows = rows(&[(1900, 999_999), (40_000_000, 1)]);
        assert_eq!(rows[0], format!("2 µs {} 999,999 99.999%", "█".repeat(BAR_WIDTH)));
        assert_eq!(rows[1], "5 µs 0 99.999%");
        assert_eq!(rows.last().unwrap(), "50 ms ▏ 1 100.000%");
    }

    #[test]
    fn any_spread_fits() {
        for samples in [&[(0, 1)][..], &[(1000, 1)], &[(0, 1), (1 << 55, 1)]] {
            let rows = rows(samples);
            assert!(rows.last().unwrap().ends_with("1 100.000%"), "{rows:?}");
        }
    }
}
