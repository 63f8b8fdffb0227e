//! Reads a file of settings: certificates, a key, revocation lists, passwords or services.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// This is some seventy times the size of a system's list of authorities.
const BYTES_MAX: u64 = 16 << 20;

/// Reads all of a file, or fails with [`io::ErrorKind::FileTooLarge`] once it has passed the limit.
/// The size is not asked for, since a pipe or a device has none. This blocks.
pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(BYTES_MAX + 1).read_to_end(&mut bytes)? as u64 > BYTES_MAX {
        let message = format!("it is over the limit of {} MiB; check the path", BYTES_MAX >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}
