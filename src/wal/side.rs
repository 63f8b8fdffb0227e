//! Side files: the small files that replication keeps beside a log.
//!
//! From format 3 on, the body of each begins with the file's own [`Stamp`]. A copy of the file has
//! another stamp, and so knows that it is one.

#![cfg_attr(not(feature = "replication"), allow(dead_code))]

use super::dir::Dir;
use super::error::Result;
use super::storage::{Access, Stamp};

const FIRST_STAMPED_VERSION: u32 = 3;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct SideFile {
    pub(crate) body: Vec<u8>,
    /// Whether this is another file than the one that was written.
    pub(crate) is_copy: bool,
}

impl Dir {
    /// Reads a side file, if it has been stored. The name is static, so it cannot come from a peer.
    pub(crate) fn load_side(&self, name: &'static str) -> Result<Option<SideFile>> {
        let Some(file) = self.open(name, Access::Read, false)? else { return Ok(None) };
        let stamp = encode(file.stamp()?);
        let (version, mut body) = self.read_wrapped(name, file)?;
        let stamp = if version < FIRST_STAMPED_VERSION { &[][..] } else { &stamp };
        let is_copy = !body.starts_with(stamp);
        body.drain(..stamp.len().min(body.len()));
        Ok(Some(SideFile { body, is_copy }))
    }

    /// Durably replaces a side file. The caller holds the directory's lock.
    pub(crate) fn store_side(&self, name: &'static str, body: &[u8]) -> Result<()> {
        self.replace(name, |file| file.write_wrapped(&[&encode(file.stamp()?), body].concat()))
    }

    /// Like [`Dir::store_side`], but the file counts as a copy wherever it is, even on a system that
    /// has no stamps.
    pub(crate) fn store_side_as_copy(&self, name: &'static str, body: &[u8]) -> Result<()> {
        self.replace(name, |file| file.write_wrapped(&[&encode([u64::MAX; 2]), body].concat()))
    }

    /// Durably removes the files whose names `doomed` picks. The caller holds the directory's lock.
    pub(crate) fn remove_named(&self, doomed: impl Fn(&str) -> bool) -> Result<()> {
        let mut names = self.list()?;
        names.retain(|name| doomed(name));
        names.iter().try_for_each(|name| self.remove(name))?;
        if names.is_empty() { Ok(()) } else { self.sync() }
    }
}

fn encode(stamp: Stamp) -> Vec<u8> {
    stamp.into_iter().flat_map(u64::to_le_bytes).collect()
}

#[cfg(all(test, unix, not(commitwait_loom)))]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_stays_itself_when_its_directory_is_moved_and_not_when_it_is_copied_or_linked() {
        let root = tempfile::tempdir().unwrap();
        let [first, moved, copied, linked] = ["1", "2", "3", "4"].map(|it| root.path().join(it));
        for dir in [&first, &copied, &linked] {
            fs::create_dir(dir).unwrap();
        }
        Dir::on_disk(&first).store_side("x", b"body").unwrap();
        fs::copy(first.join("x"), copied.join("x")).unwrap();
        fs::hard_link(first.join("x"), linked.join("x")).unwrap();
        fs::rename(first, &moved).unwrap();
        for (dir, is_copy) in [(moved, false), (copied, true), (linked, true)] {
            let found = Dir::on_disk(dir).load_side("x").unwrap();
            assert_eq!(found, Some(SideFile { body: b"body".into(), is_copy }));
        }
    }
}
