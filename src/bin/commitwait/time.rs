//! Times on the command line.

use std::time::Duration;

/// Parses a time limit, such as `500ms` or `2m`. Zero is refused, as some would mean none by it.
pub fn limit(text: &str) -> Result<Duration, String> {
    let limit = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if limit.is_zero() { Err("it must be above zero".to_owned()) } else { Ok(limit) }
}
