//! A fuzzer's bytes, read as a series of choices.

use std::hash::{DefaultHasher, Hasher};

/// How long edits may make a text. The longer is past the limits of policies and commands.
const GROWN_BYTES_USUAL: usize = 4 << 10;
const GROWN_BYTES_MAX: usize = 300 << 10;

const EDGE_NUMBERS: [u64; 10] =
    [0, 0xFFFF, 1 << 20, 1 << 30, 1 << 31, 1 << 32, 1 << 40, 1 << 62, 1 << 63, u64::MAX];

#[rustfmt::skip]
const EDGE_TEXTS: [&str; 20] = [
    "\"", "'", "\\", ",", " ", "\0", "\n", "%", "é", "\u{A0}", "\u{10FFFF}", "0", "-1", "+1",
    "2147483648", "4611686018427387903", "18446744073709551615", "18446744073709551616",
    "3FFFFFFF/FFFFFFF8", "FFFFFFFF/FFFFFFFF",
];

/// Once the bytes run out, every choice is the first and the mildest, so that each loop ends.
pub(crate) struct Input<'a> {
    rest: &'a [u8],
    grown_bytes_max: usize,
}

impl<'a> Input<'a> {
    pub(crate) fn new(data: &'a [u8]) -> Self {
        // A long text costs as much as a thousand short ones, so one input in 32 may have them. A
        // hash picks it: were it a choice, the fuzzer would keep making it for the new counts.
        let mut hasher = DefaultHasher::new();
        hasher.write(data);
        let may_be_long = hasher.finish().is_multiple_of(32);
        let grown_bytes_max = if may_be_long { GROWN_BYTES_MAX } else { GROWN_BYTES_USUAL };
        Self { rest: data, grown_bytes_max }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// Up to `max` of the next bytes, as they are.
    pub(crate) fn bytes(&mut self, max: usize) -> &'a [u8] {
        let count = self.below(max + 1);
        self.take(count)
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        let width = (usize::BITS - (bound - 1).leading_zeros()).div_ceil(8);
        self.word(width as usize) as usize % bound
    }

    pub(crate) fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub(crate) fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// Mostly one of `usual`, or a number beside one of them or beside a limit.
    pub(crate) fn number(&mut self, usual: &[u64]) -> u64 {
        match self.below(8) {
            0..5 => self.pick(usual),
            5 => self.pick(usual).wrapping_add_signed(self.below(129) as i64 - 64),
            6 => self.pick(&EDGE_NUMBERS).wrapping_add_signed(self.pick(&[0, -1, -8, 1, 8])),
            _ => self.word(8),
        }
    }

    /// One of `examples`, often with edits.
    pub(crate) fn text(&mut self, examples: &[impl AsRef<str>]) -> String {
        let mut text = examples[self.below(examples.len())].as_ref().as_bytes().to_vec();
        while self.one_in(2) {
            if self.one_in(4) {
                let other = examples[self.below(examples.len())].as_ref().as_bytes();
                let (place, piece) = (self.span(text.len()), self.span(other.len()));
                text.splice(place, other[piece].iter().copied());
            } else {
                self.edit(&mut text);
            }
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Makes one change to `bytes`.
    pub(crate) fn edit(&mut self, bytes: &mut Vec<u8>) {
        let span = self.span(bytes.len());
        let new = match self.below(7) {
            0 => return bytes.iter_mut().skip(span.start).take(1).for_each(|b| *b ^= self.bit()),
            1 => return bytes.truncate(span.start),
            2 => Vec::new(),
            3 => self.bytes(32).to_vec(),
            4 => self.pick(&EDGE_TEXTS).into(),
            5 => {
                let times = if self.one_in(8) { 1 << self.below(18) } else { 2 };
                let room = self.grown_bytes_max.saturating_sub(bytes.len());
                bytes[span.clone()].repeat(times.min(1 + room / span.len().max(1)))
            }
            _ => {
                let number = self.number(&EDGE_NUMBERS).to_be_bytes();
                let field = &number[self.pick(&[0, 4, 6])..];
                return bytes[span.start..].iter_mut().zip(field).for_each(|(b, new)| *b = *new);
            }
        };
        *bytes = [&bytes[..span.start], &new, &bytes[span.end..]].concat();
    }

    /// A record whose header is valid at `lsn`, as no edit would make it. It may lie about the
    /// rest.
    #[cfg(feature = "wal")]
    pub(crate) fn record(
        &mut self,
        framing: crate::wal::format::record::Framing,
        lsn: u64,
    ) -> Vec<u8> {
        let payload = self.bytes(16).repeat(self.pick(&[1, 20, 300]));
        let header = crate::wal::format::record::Header {
            len: self.number(&[payload.len() as u64]) as u32,
            begins_unit: !self.one_in(4),
            ends_unit: !self.one_in(4),
            payload_crc: crc32c::crc32c(&payload),
        };
        let mut record = [&framing.encode(lsn, header), &*payload].concat();
        record.resize(record.len().next_multiple_of(8), 0);
        record
    }

    pub(crate) fn bit(&mut self) -> u8 {
        1 << self.below(8)
    }

    /// A short stretch of `0..len`, which may be empty.
    fn span(&mut self, len: usize) -> std::ops::Range<usize> {
        let start = self.below(len + 1);
        start..len.min(start + self.below(24).saturating_sub(4))
    }

    fn word(&mut self, width: usize) -> u64 {
        self.take(width).iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
    }

    fn take(&mut self, count: usize) -> &'a [u8] {
        let taken;
        (taken, self.rest) = self.rest.split_at(count.min(self.rest.len()));
        taken
    }
}
