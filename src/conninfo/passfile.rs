//! libpq's password file: lines of `host:port:database:user:password`.

use std::io;

use super::{Conninfo, Error, Result, file};

/// The file's text. It is empty if the password is given another way, if the file cannot be read,
/// or if others could read it. A file that is too large is an error.
pub(crate) fn read(conninfo: &Conninfo) -> Result<String> {
    let path = conninfo.file("passfile", ".pgpass").filter(|_| conninfo.get("password").is_none());
    let Some(path) = &path.filter(|path| path.is_file()) else { return Ok(String::new()) };
    #[cfg(unix)]
    if path.metadata().is_ok_and(|file| std::os::unix::fs::MetadataExt::mode(&file) & 0o77 != 0) {
        tracing::warn!(?path, "the password file is ignored until only its owner has access");
        return Ok(String::new());
    }
    match file::read(path) {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Err(Error::new(format_args!(
            "cannot use the password file {}: {error}",
            path.display()
        ))),
        read => Ok(String::from_utf8_lossy(&read.unwrap_or_default()).into_owned()),
    }
}

/// The password on the first line that matches a host, port, database and user.
pub(crate) fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).find_map(|mut line| {
        for wanted in wanted {
            let wildcard = line.starts_with("*:");
            let (value, rest) = field(line);
            line = rest.filter(|_| wildcard || value == wanted)?;
        }
        Some(field(line).0)
    })
}

/// The first field, and what follows its colon if it has one.
fn field(line: &str) -> (String, Option<&str>) {
    let (mut value, mut chars) = (String::new(), line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' => return (value, Some(chars.as_str())),
            '\\' => value.push(chars.next().unwrap_or(c)),
            _ => value.push(c),
        }
    }
    (value, None)
}
