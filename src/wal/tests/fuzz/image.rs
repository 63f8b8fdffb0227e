//! A copy of a log's files, read as one stream without the code that is being tested.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::wal::format::control::Control;
use crate::wal::format::envelope;
use crate::wal::format::names::Positioned::{Created, Segment, Start};
use crate::wal::format::record::{ALIGN, HEADER_BYTES, Header};

pub(super) type Files = BTreeMap<String, Vec<u8>>;

pub(super) struct Image<'a> {
    pub(super) control: Control,
    segments: BTreeMap<u64, &'a [u8]>,
    newest_created: Option<u64>,
}

impl<'a> Image<'a> {
    /// Returns `None` if the control file is missing or damaged.
    pub(super) fn new(files: &'a Files) -> Option<Image<'a>> {
        let mut control = Control::decode(envelope::unwrap(files.get("control")?).ok()?)?;
        if !files.contains_key(&Segment.name(control.start - control.start % control.segment_bytes))
        {
            let starts = files.keys().filter_map(|name| Start.parse(name));
            starts.for_each(|start| control.trim_to(start));
        }
        Some(Image::with_control(files, control))
    }

    pub(super) fn with_control(files: &'a Files, control: Control) -> Image<'a> {
        let size = control.segment_bytes;
        let segment = |(name, bytes): (&String, &'a Vec<u8>)| {
            let base = Segment.parse(name).filter(|base| base.is_multiple_of(size))?;
            Some((base, &bytes[..bytes.len().min(size as usize)]))
        };
        let newest_created = files.keys().filter_map(|name| Created.parse(name)).max();
        Image { segments: files.iter().filter_map(segment).collect(), newest_created, control }
    }

    pub(super) fn base(&self, lsn: u64) -> u64 {
        lsn - lsn % self.control.segment_bytes
    }

    pub(super) fn bases(&self) -> impl Iterator<Item = u64> {
        self.segments.keys().copied()
    }

    /// Whether a segment that `range` touches is shorter than a crash could have left it.
    pub(super) fn has_lost_bytes(&self, range: Range<u64>) -> bool {
        let whole = self.control.segment_bytes as usize;
        for base in (self.base(range.start)..range.end).step_by(whole) {
            match self.segments.get(&base).map_or(0, |bytes| bytes.len()) {
                0 => return self.newest_created.is_some_and(|newest| newest >= base),
                size if size < whole => return true,
                _ => {}
            }
        }
        false
    }

    /// What the files hold of `range`, in pieces with their positions.
    fn pieces(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = (u64, &'a [u8])> {
        self.segments.range(self.base(range.start)..).filter_map(move |(&base, bytes)| {
            let (start, end) = (range.start.max(base), range.end.min(base + bytes.len() as u64));
            (start < end).then(|| (start, &bytes[(start - base) as usize..(end - base) as usize]))
        })
    }

    /// The bytes of `range`, if the files hold them all.
    pub(super) fn read(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let held: usize = self.pieces(range.clone()).map(|(_, piece)| piece.len()).sum();
        (held as u64 == range.end - range.start).then(|| self.read_or_zero(range))
    }

    pub(super) fn read_or_zero(&self, range: Range<u64>) -> Vec<u8> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        for (lsn, piece) in self.pieces(range.clone()) {
            bytes[(lsn - range.start) as usize..][..piece.len()].copy_from_slice(piece);
        }
        bytes
    }

    /// The end of the last word from `from` on that is not zero, or else `from`.
    pub(super) fn nonzero_end(&self, from: u64) -> u64 {
        let end = |(lsn, piece): (u64, &[u8])| {
            let last =
                piece.chunks(ALIGN as usize).rposition(|word| *word != [0; 8][..word.len()])?;
            Some(lsn + (last as u64 + 1) * ALIGN)
        };
        self.pieces(from..u64::MAX).rev().find_map(end).unwrap_or(from)
    }

    /// The valid headers that start in `range`, in order.
    pub(super) fn headers(&self, range: Range<u64>) -> Vec<(u64, Header)> {
        let (framing, mut headers) = (self.control.framing(), Vec::new());
        for (lsn, piece) in self.pieces(range) {
            let end = lsn + piece.len() as u64;
            let bytes = self.read_or_zero(lsn..end + HEADER_BYTES as u64);
            headers.extend(framing.headers(lsn, &bytes).filter(|(start, _)| *start < end));
        }
        headers
    }
}
