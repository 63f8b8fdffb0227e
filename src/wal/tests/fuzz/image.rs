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
    /// What follows each segment in its file.
    trailers: BTreeMap<u64, &'a [u8]>,
    newest_created: Option<u64>,
}

impl<'a> Image<'a> {
    /// Returns `None` if the control file is missing or damaged.
    pub(super) fn new(files: &'a Files) -> Option<Image<'a>> {
        let mut control = Control::decode(envelope::unwrap(files.get("control")?).ok()?.1)?;
        if !files.contains_key(&Segment.name(control.start - control.start % control.segment_bytes))
        {
            let starts = files.keys().filter_map(|name| Start.parse(name));
            starts.for_each(|start| control.trim_to(start));
        }
        Some(Image::with_control(files, control))
    }

    pub(super) fn with_control(files: &'a Files, control: Control) -> Image<'a> {
        let size = control.segment_bytes;
        let (mut segments, mut trailers) = (BTreeMap::new(), BTreeMap::new());
        for (name, bytes) in files {
            if let Some(base) = Segment.parse(name).filter(|base| base.is_multiple_of(size)) {
                let (segment, trailer) = bytes.split_at(bytes.len().min(size as usize));
                segments.insert(base, segment);
                trailers.insert(base, trailer);
            }
        }
        let newest_created = files.keys().filter_map(|name| Created.parse(name)).max();
        Image { segments, trailers, newest_created, control }
    }

    pub(super) fn is_reused(&self, lsn: u64) -> bool {
        self.trailers.get(&self.base(lsn)).is_some_and(|trailer| !trailer.is_empty())
    }

    /// Whether the sector that holds `lsn` still has the checksum that its trailer gives.
    pub(super) fn is_stale(&self, lsn: u64) -> bool {
        let (base, sector) = (self.base(lsn), (lsn - self.base(lsn)) as usize / 512);
        let checksum = self.trailers.get(&base).and_then(|all| all.get(sector * 4..sector * 4 + 4));
        checksum.is_some_and(|checksum| {
            checksum == crc32c::crc32c(&self.segments[&base][sector * 512..][..512]).to_le_bytes()
        })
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

    /// The end of the last word in `range` that is not zero and that `counts`, or else its start.
    fn nonzero_end(&self, range: Range<u64>, counts: impl Fn(u64) -> bool) -> u64 {
        let end = |(lsn, piece): (u64, &[u8])| {
            let words = piece.chunks(ALIGN as usize).enumerate().rev();
            let nonzero = words.filter(|(_, word)| **word != [0; 8][..word.len()]);
            nonzero.map(|(index, _)| lsn + index as u64 * ALIGN).find(|&lsn| counts(lsn))
        };
        self.pieces(range.clone()).rev().find_map(end).map_or(range.start, |lsn| lsn + ALIGN)
    }

    /// The end of the last word in `range` that is neither zero nor stale, or else its start.
    pub(super) fn written_end(&self, range: Range<u64>) -> u64 {
        self.nonzero_end(range, |lsn| !self.is_stale(lsn))
    }

    /// The end of what is written from `from` on, where all of a record counts as written.
    pub(super) fn tail_end(&self, from: u64) -> u64 {
        let written_end = self.written_end(from..u64::MAX);
        let last = self.headers(from..written_end).pop();
        let claimed_end = last.map_or(from, |(lsn, header)| lsn + header.framed_bytes());
        written_end.max(self.nonzero_end(from..claimed_end, |_| true))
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
