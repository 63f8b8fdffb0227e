//! The names of a log's files.

use super::NUMBER_MAX;

pub(crate) const CONTROL: &str = "control";
pub(crate) const CONFIRMED: &str = "confirmed";

/// A kind of file that is named after a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Positioned {
    /// A slice of the stream that begins at the position.
    Segment,
    /// An empty file which says that the segment at the position was created whole. Without it, a
    /// last segment that was lost would look like one that a crash kept from being made.
    Created,
    /// An empty file which says that the log starts at the position. It replaces the control file's
    /// start while a full disk has no room for a new one.
    Start,
    /// A segment that was trimmed, and whose file is kept for reuse. It is no part of the log.
    Spare,
}

impl Positioned {
    pub(crate) fn name(self, lsn: u64) -> String {
        format!("{lsn:016X}{}", self.extension())
    }

    /// Returns the position in `name`, if it is the name of a file of this kind.
    pub(crate) fn parse(self, name: &str) -> Option<u64> {
        let lsn = u64::from_str_radix(name.strip_suffix(self.extension())?, 16).ok()?;
        (lsn <= NUMBER_MAX && self.name(lsn) == name).then_some(lsn)
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Segment => ".wal",
            Self::Created => ".created",
            Self::Start => ".start",
            Self::Spare => ".spare",
        }
    }
}
