//! One record: a header of 16 bytes, the payload, and zeros up to a multiple of 8.

use crc32c::{crc32c, crc32c_append};

use crate::wal::LogId;

pub(crate) const HEADER_BYTES: usize = 16;

/// Records start at multiples of this, so no word of the ring has two writers.
pub(crate) const ALIGN: u64 = 8;

/// The longest payload that any log may hold.
pub(crate) const PAYLOAD_BYTES_MAX: u64 = 1 << 30;

/// The tag of every header, apart from its flags. It is not 0, so cleared space is never a record.
const TAG: u32 = 0xC7;
/// The record is not the first of its unit.
const CONTINUES: u32 = 1 << 8;
/// The record is not the last of its unit.
const MORE: u32 = 1 << 9;

pub(crate) const BAD_HEADER: &str = "no valid record header";
pub(crate) const BAD_PAYLOAD: &str = "the record's checksum does not match";

/// Returns how much of the stream a payload of `len` bytes takes.
pub(crate) fn framed_bytes(len: u64) -> u64 {
    HEADER_BYTES as u64 + len.next_multiple_of(ALIGN)
}

/// Returns `true` if no header that is valid in the segment at `from` is valid at the same offset
/// in the one at `to`. A CRC-32 notices every change that lies within 32 adjacent bits.
pub(crate) fn is_invalid_when_moved(from: u64, to: u64) -> bool {
    let changed = from ^ to;
    changed != 0 && changed >> changed.trailing_zeros() <= u32::MAX.into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) len: u32,
    pub(crate) begins_unit: bool,
    pub(crate) ends_unit: bool,
    pub(crate) payload_crc: u32,
}

impl Header {
    pub(crate) fn framed_bytes(&self) -> u64 {
        framed_bytes(self.len.into())
    }

    /// Returns whether `body`, all that follows the header, is the payload and its padding.
    pub(crate) fn matches(&self, body: &[u8]) -> bool {
        let (payload, padding) = body.split_at(self.len as usize);
        crc32c(payload) == self.payload_crc && padding.iter().all(|&byte| byte == 0)
    }
}

/// Writes and checks the headers of one log.
///
/// A header's checksum covers the log's identity, the position and the payload's checksum, so a
/// record is valid in one place only. It is separate from the payload's checksum so that a length
/// is known to be good before it is used, and so that a search for records costs the same at every
/// position.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Framing {
    seed: u32,
    payload_bytes_max: u64,
}

impl Framing {
    pub(crate) fn new(id: LogId, payload_bytes_max: u64) -> Self {
        Self { seed: crc32c(&id.0.to_le_bytes()), payload_bytes_max }
    }

    pub(crate) fn with_limit(self, payload_bytes_max: u64) -> Self {
        Self { payload_bytes_max, ..self }
    }

    pub(crate) fn encode(&self, lsn: u64, header: Header) -> [u8; HEADER_BYTES] {
        let continues = if header.begins_unit { 0 } else { CONTINUES };
        let more = if header.ends_unit { 0 } else { MORE };
        let mut bytes = [0; HEADER_BYTES];
        bytes[..4].copy_from_slice(&header.len.to_le_bytes());
        bytes[4..8].copy_from_slice(&(TAG | continues | more).to_le_bytes());
        bytes[8..12].copy_from_slice(&header.payload_crc.to_le_bytes());
        let crc = self.checksum(lsn, &bytes);
        bytes[12..].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    /// Returns the header that `bytes` begin with, if it is valid at `lsn`.
    pub(crate) fn decode(&self, lsn: u64, bytes: &[u8]) -> Option<Header> {
        let bytes = bytes.first_chunk::<HEADER_BYTES>()?;
        let [len, tag, payload_crc, crc] = std::array::from_fn(|field| {
            u32::from_le_bytes(std::array::from_fn(|byte| bytes[field * 4 + byte]))
        });
        let valid = tag & !(CONTINUES | MORE) == TAG
            && u64::from(len) <= self.payload_bytes_max
            && crc == self.checksum(lsn, bytes);
        valid.then_some(Header {
            len,
            begins_unit: tag & CONTINUES == 0,
            ends_unit: tag & MORE == 0,
            payload_crc,
        })
    }

    /// Returns every valid header in `bytes`, which lie at the aligned position `lsn`.
    pub(crate) fn headers(
        self,
        lsn: u64,
        bytes: &[u8],
    ) -> impl DoubleEndedIterator<Item = (u64, Header)> {
        (0..bytes.len()).step_by(ALIGN as usize).filter_map(move |offset| {
            let at = lsn + offset as u64;
            Some((at, self.decode(at, &bytes[offset..])?))
        })
    }

    fn checksum(&self, lsn: u64, header: &[u8; HEADER_BYTES]) -> u32 {
        // The CRC instruction takes aligned words eight times as fast as unaligned bytes.
        #[repr(align(8))]
        struct Input([u8; 20]);

        let mut input = Input([0; 20]);
        input.0[..8].copy_from_slice(&lsn.to_le_bytes());
        input.0[8..].copy_from_slice(&header[..12]);
        crc32c_append(self.seed, &input.0)
    }
}
