//! A password, given as text or in a file.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use crate::replication::error::{ErrorKind, Result};

const FILE_BYTES_MAX: u64 = 4096;

#[derive(Clone)]
pub(crate) enum Password {
    Text(String),
    File {
        path: PathBuf,
        /// The password, if the file has turned out to be a pipe, which can be read only once.
        piped: Arc<OnceLock<String>>,
    },
}

impl Password {
    pub(crate) fn file(path: PathBuf) -> Password {
        Password::File { path, piped: Arc::default() }
    }

    /// The password as it is now. This blocks if it is in a file.
    pub(crate) fn read(&self) -> Result<String> {
        let (path, piped) = match self {
            Password::Text(text) => return Ok(text.clone()),
            Password::File { path, piped } => (path, piped),
        };
        if let Some(text) = piped.get() {
            return Ok(text.clone());
        }
        let unusable = |reason: &dyn Display| {
            let path = path.display();
            ErrorKind::Invalid
                .error(format_args!("cannot take a password from {path}: {reason}"))
                .about("password_file")
        };
        let mut text = String::new();
        let read =
            File::open(path).and_then(|f| f.take(FILE_BYTES_MAX + 1).read_to_string(&mut text));
        if read.map_err(|error| unusable(&error))? as u64 > FILE_BYTES_MAX {
            return Err(unusable(&format_args!("it is over {FILE_BYTES_MAX} bytes")));
        }
        let line = only_line(&text).map_err(|reason| unusable(&reason))?.to_owned();
        Ok(if path.is_file() { line } else { piped.get_or_init(|| line).clone() })
    }
}

/// What an editor may have put around the password is not part of it.
fn only_line(text: &str) -> Result<&str, &'static str> {
    match text.trim_start_matches('\u{FEFF}').trim_matches(['\r', '\n']) {
        "" => Err("it is empty"),
        line if line.contains(['\r', '\n']) => Err("it has more than one line"),
        line if line.contains('\0') => Err("it is not UTF-8 text"),
        line => Ok(line),
    }
}

#[cfg(test)]
mod tests {
    use super::only_line;

    #[test]
    fn a_password_file_may_come_from_any_editor() {
        for text in ["s3 cret", "s3 cret\n", "s3 cret\r\n\r\n", "\u{FEFF}s3 cret\r", "\ns3 cret"] {
            assert_eq!(only_line(text), Ok("s3 cret"), "{text:?}");
        }
        assert!(["", "\n", "a\nb", "a\0b\0"].iter().all(|text| only_line(text).is_err()));
    }
}
