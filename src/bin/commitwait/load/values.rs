//! Parses the values of flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use commitwait::load::Load;

use crate::flags::size;

const RATE_MAX: f64 = Load::MAX_RATE as f64;
const RECORD_BYTES_MAX: u64 = 4 << 20;

/// A standby's name, and a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timed {
    pub name: String,
    pub time: Duration,
}

pub fn between(least: usize, most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least as u64..=most as u64)
}

/// Parses a time that is short enough to add to any instant. A bare number is seconds, as in wrk
/// and pgbench.
pub fn time(text: &str) -> Result<Duration, String> {
    text.parse().map(Duration::from_secs).map_or_else(|_| delay(text), within_a_year)
}

/// Parses a time with its unit, since a bare delay is as likely to mean milliseconds as seconds.
pub fn delay(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text);
    within_a_year(time.map_err(|_| "it must be a time with a unit, such as 20ms, 5s or 2m")?)
}

fn within_a_year(time: Duration) -> Result<Duration, String> {
    if time <= Load::MAX_TIME { Ok(time) } else { Err("it must be a year or less".into()) }
}

pub fn run_time(text: &str) -> Result<Duration, String> {
    Some(time(text)?).filter(|time| !time.is_zero()).ok_or("it must be above zero".into())
}

/// Parses a rate in commits a second: `500`, `2.5k` or `1M`, with or without `/s`.
pub fn rate(text: &str) -> Result<u64, String> {
    let text = text.strip_suffix("/s").or(text.strip_suffix("/1s")).unwrap_or(text);
    // An exponent scales exactly, where a product would be rounded.
    let number = text.replace(['k', 'K'], "e3").replace('M', "e6").parse::<f64>().ok();
    let rate = number.filter(|rate| (1.0..=RATE_MAX).contains(rate) && rate.fract() == 0.0);
    rate.map(|rate| rate as u64).ok_or_else(|| {
        "it must be a whole number of commits a second from 1 to 1000M, such as 500 or 20k".into()
    })
}

pub fn record_size(text: &str) -> Result<usize, String> {
    match size::parse(text)? {
        bytes @ ..=RECORD_BYTES_MAX => Ok(bytes as usize),
        bytes => Err(format!("{bytes} is not in 0..={RECORD_BYTES_MAX}")),
    }
}

pub fn slowness(text: &str) -> Result<Timed, String> {
    let (name, value) = text.rsplit_once('=').ok_or("give a name and a delay, such as s1=20ms")?;
    Ok(Timed { name: name.into(), time: delay(value)? })
}

pub fn moment(text: &str) -> Result<Timed, String> {
    let (name, value) = text.rsplit_once('@').ok_or("give a name and a time, such as s1@2s")?;
    Ok(Timed { name: name.into(), time: time(value)? })
}

pub fn svg_path(text: &str) -> Result<PathBuf, String> {
    let path = PathBuf::from(text);
    let is_svg = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    if is_svg { Ok(path) } else { Err("charts are SVG, so the name must end in .svg".into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_spelled_as_in_other_load_testers() {
        let rates = ["1", "50/s", "50/1s", "1.1k", "2M"].map(rate);
        assert_eq!(rates, [1, 50, 50, 1100, 2_000_000].map(Ok));
        for text in ["", "0", "0.5", "1.5", "-1", "k", "1kk", "inf", "NaN", "1001M", "5/m"] {
            assert!(rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_bare_number_is_seconds_but_is_no_delay() {
        assert_eq!(time("30"), Ok(Duration::from_secs(30)));
        assert!(time("99999999999").is_err());
        assert!(delay("30").is_err());
    }
}
