//! Log positions.

use std::error::Error;
use std::fmt;
use std::str::FromStr;

/// A position in a log: the exclusive end of everything before it.
///
/// Every `u64` is a valid position. It prints and parses as in PostgreSQL, as two hexadecimal
/// halves.
///
/// ```
/// use commitwait::Lsn;
///
/// let lsn: Lsn = "16/B374D848".parse()?;
/// assert_eq!(lsn.get(), 0x16_B374_D848);
/// assert_eq!(lsn.checked_add(8).unwrap().to_string(), "16/B374D850");
/// # Ok::<(), commitwait::ParseLsnError>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn(u64);

impl Lsn {
    /// The lowest position, which every watermark covers.
    pub const ZERO: Lsn = Lsn(0);

    /// The highest position.
    pub const MAX: Lsn = Lsn(u64::MAX);

    /// Makes the position with this number.
    #[inline]
    pub const fn new(position: u64) -> Lsn {
        Lsn(position)
    }

    /// Returns this position as a number.
    #[inline]
    pub const fn get(self) -> u64 {
        self.0
    }

    /// Returns the position `distance` further on, or `None` past [`Lsn::MAX`].
    #[inline]
    #[must_use]
    pub fn checked_add(self, distance: u64) -> Option<Lsn> {
        self.0.checked_add(distance).map(Lsn)
    }

    /// Returns the position `distance` further back, or `None` below [`Lsn::ZERO`].
    #[inline]
    #[must_use]
    pub fn checked_sub(self, distance: u64) -> Option<Lsn> {
        self.0.checked_sub(distance).map(Lsn)
    }
}

impl From<u64> for Lsn {
    #[inline]
    fn from(position: u64) -> Lsn {
        Lsn(position)
    }
}

impl From<Lsn> for u64 {
    #[inline]
    fn from(lsn: Lsn) -> u64 {
        lsn.0
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (high, low) = (self.0 >> 32, self.0 as u32);
        match f.width() {
            None => write!(f, "{high:X}/{low:X}"),
            Some(_) => f.pad(&format!("{high:X}/{low:X}")),
        }
    }
}

impl fmt::Debug for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Lsn {
    type Err = ParseLsnError;

    fn from_str(text: &str) -> Result<Lsn, ParseLsnError> {
        fn half(digits: &str) -> Option<u64> {
            // `from_str_radix` alone would accept a sign.
            let plain = digits.len() <= 8 && digits.bytes().all(|b| b.is_ascii_hexdigit());
            u64::from_str_radix(digits, 16).ok().filter(|_| plain)
        }
        text.split_once('/')
            .and_then(|(high, low)| Some(Lsn(half(high)? << 32 | half(low)?)))
            .ok_or(ParseLsnError(()))
    }
}

/// A position is its text in a format for people, and its number in a binary one.
#[cfg(feature = "serde")]
impl serde::Serialize for Lsn {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_str(self),
            false => serializer.serialize_u64(self.0),
        }
    }
}

/// A format for people may have a position's text or its number.
#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Lsn {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Lsn, D::Error> {
        const EXPECTING: &str = "an LSN, such as \"16/B374D848\", or its number";
        match deserializer.is_human_readable() {
            true => crate::serialize::from_text_or_number(deserializer, EXPECTING),
            false => u64::deserialize(deserializer).map(Lsn),
        }
    }
}

/// The text is not an [`Lsn`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseLsnError(());

impl fmt::Display for ParseLsnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "an LSN is two hexadecimal numbers of 1 to 8 digits around a slash, such as 16/B374D848",
        )
    }
}

impl Error for ParseLsnError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_round_trips() {
        for (lsn, text) in [
            (Lsn::ZERO, "0/0"),
            (Lsn::new(1 << 32), "1/0"),
            (Lsn::new(0x16_B374_D848), "16/B374D848"),
            (Lsn::MAX, "FFFFFFFF/FFFFFFFF"),
        ] {
            assert_eq!(lsn.to_string(), text);
            assert_eq!(text.parse(), Ok(lsn));
            assert_eq!(text.to_lowercase().parse(), Ok(lsn));
        }
        assert_eq!(format!("{:>5}|{:<5}|", Lsn::ZERO, Lsn::ZERO), "  0/0|0/0  |");
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in ["", "/", "1", "1/", "/1", "+1/1", "1/-1", "1/2/3", " 1/2", "0/000000001"] {
            assert!(text.parse::<Lsn>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn sums_do_not_wrap() {
        assert_eq!(Lsn::MAX.checked_add(1), None);
        assert_eq!(Lsn::ZERO.checked_sub(1), None);
        assert_eq!(Lsn::new(5).checked_sub(2), Some(Lsn::new(3)));
    }
}
