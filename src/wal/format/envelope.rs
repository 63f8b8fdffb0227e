//! The wrapping of the control file and of side files: magic, version, body, checksum.
//!
//! Every later format keeps this wrapping, so that a reader can tell a newer file from a damaged
//! one.

use crc32c::crc32c;

use super::VERSION;

const MAGIC: &[u8; 8] = b"cmtwait\n";

/// The largest file, wrapping included. No more than this is ever read.
pub(crate) const FILE_BYTES_MAX: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unreadable {
    Newer(u32),
    Damaged(&'static str),
}

pub(crate) fn wrap(body: &[u8]) -> Vec<u8> {
    let mut file = [MAGIC, &VERSION.to_le_bytes()[..], body].concat();
    file.extend(crc32c(&file).to_le_bytes());
    file
}

/// Returns the file's version and its body.
pub(crate) fn unwrap(file: &[u8]) -> Result<(u32, &[u8]), Unreadable> {
    const SHORT: Unreadable = Unreadable::Damaged("the file is cut short");

    let (covered, crc) = file.split_last_chunk().ok_or(SHORT)?;
    let rest = covered.strip_prefix(MAGIC).ok_or(Unreadable::Damaged("not a commitwait file"))?;
    let (version, body) = rest.split_first_chunk().ok_or(SHORT)?;
    if crc32c(covered) != u32::from_le_bytes(*crc) {
        return Err(Unreadable::Damaged("the file's checksum does not match"));
    }
    match u32::from_le_bytes(*version) {
        version if version > VERSION => Err(Unreadable::Newer(version)),
        version => Ok((version, body)),
    }
}
