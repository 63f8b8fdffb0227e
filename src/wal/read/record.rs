//! A record that has been read.

use crate::Lsn;

/// A record, borrowed from its reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub(super) data: &'a [u8],
    pub(super) start: Lsn,
    pub(super) end: Lsn,
    pub(super) begins_unit: bool,
    pub(super) ends_unit: bool,
    pub(super) is_flushed: bool,
}

impl<'a> Record<'a> {
    /// Returns the bytes that were appended.
    pub fn data(&self) -> &'a [u8] {
        self.data
    }

    /// Returns the record's position.
    pub fn start(&self) -> Lsn {
        self.start
    }

    /// Returns the position after the record: the one to wait for, and to resume reading from.
    pub fn end(&self) -> Lsn {
        self.end
    }

    /// Returns whether the record is the first of its unit. A reader may have been started in the
    /// middle of one.
    pub fn begins_unit(&self) -> bool {
        self.begins_unit
    }

    /// Returns whether the record is the last of its unit, as a record that was appended alone is.
    pub fn ends_unit(&self) -> bool {
        self.ends_unit
    }

    /// Returns whether the record was on disk when it was read. If not, a crash may lose it.
    pub fn is_flushed(&self) -> bool {
        self.is_flushed
    }
}

/// A record that owns its bytes, as the [`RecordReader`](super::RecordReader)'s stream gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnedRecord {
    data: Vec<u8>,
    /// All but the bytes.
    rest: Record<'static>,
}

impl OwnedRecord {
    /// Returns the bytes that were appended.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Returns those bytes, without copying them.
    pub fn into_data(self) -> Vec<u8> {
        self.data
    }

    /// Returns the record's position.
    pub fn start(&self) -> Lsn {
        self.rest.start
    }

    /// Returns the position after the record: the one to resume reading from.
    pub fn end(&self) -> Lsn {
        self.rest.end
    }

    /// Borrows the record, to learn its place in its unit and whether it was flushed.
    pub fn as_record(&self) -> Record<'_> {
        Record { data: &self.data, ..self.rest }
    }
}

impl From<Record<'_>> for OwnedRecord {
    fn from(record: Record<'_>) -> Self {
        let Record { data, start, end, begins_unit, ends_unit, is_flushed } = record;
        let rest = Record { data: &[], start, end, begins_unit, ends_unit, is_flushed };
        Self { data: data.to_vec(), rest }
    }
}
