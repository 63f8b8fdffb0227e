//! One file: what is in the page cache, and what is on the disk.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fastrand::Rng;

const SECTOR: usize = 512;

pub(super) type Shared = Arc<Mutex<Inode>>;

#[derive(Clone, Default)]
pub(super) struct Inode {
    pub(super) stamp: crate::wal::storage::Stamp,
    pub(super) cache: Vec<u8>,
    pub(super) disk: Vec<u8>,
    /// The end of what has been written. The rest of the file takes no space.
    pub(super) allocated: u64,
    /// For each dirty sector, the versions that it has had since the last sync.
    dirty: BTreeMap<usize, Vec<[u8; SECTOR]>>,
}

impl Inode {
    pub(super) fn read(&self, offset: usize, buf: &mut [u8]) -> usize {
        let held = self.cache.get(offset..).unwrap_or_default();
        let count = held.len().min(buf.len());
        buf[..count].copy_from_slice(&held[..count]);
        count
    }

    /// Reads as direct I/O does, which misses the bytes that a failed sync has left in the cache.
    pub(super) fn read_direct(&self, offset: usize, buf: &mut [u8]) -> usize {
        let count = self.read(offset, buf);
        for sector in offset / SECTOR..(offset + count).div_ceil(SECTOR) {
            if !self.dirty.contains_key(&sector) {
                let start = offset.max(sector * SECTOR);
                let part = &mut buf[start - offset..count.min((sector + 1) * SECTOR - offset)];
                let held = self.disk.get(start..).unwrap_or_default();
                let held = &held[..held.len().min(part.len())];
                part.fill(0);
                part[..held.len()].copy_from_slice(held);
            }
        }
        count
    }

    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.allocated = self.allocated.max(end as u64);
        resize(&mut self.cache, end, false);
        self.cache[offset..end].copy_from_slice(bytes);
        for sector in offset / SECTOR..end.div_ceil(SECTOR) {
            let mut version = [0; SECTOR];
            self.read(sector * SECTOR, &mut version);
            self.dirty.entry(sector).or_default().push(version);
        }
    }

    pub(super) fn set_size(&mut self, size: usize) {
        if size < self.cache.len() {
            self.write(size, &vec![0; self.cache.len() - size]);
        }
        resize(&mut self.cache, size, true);
        self.allocated = self.allocated.min(size as u64);
    }

    pub(super) fn sync(&mut self) {
        self.write_back(self.cache.len(), |versions| versions.last());
    }

    /// Writes back a random part of the dirty sectors, as a failed sync or a power cut does.
    /// Nothing is dirty afterwards.
    pub(super) fn write_back_some(&mut self, rng: &mut Rng) {
        let size = if rng.bool() { self.cache.len() } else { self.disk.len() };
        // Some cuts keep nearly all, some nearly nothing, and some a mixture.
        let newest = [0.0, 0.5, 0.9, 1.0][rng.usize(..4)];
        self.write_back(size, |versions| {
            if rng.f64() < newest {
                versions.last()
            } else {
                versions.get(rng.usize(..2 * versions.len()))
            }
        });
    }

    pub(super) fn cut_power(&mut self, rng: &mut Rng) {
        self.write_back_some(rng);
        self.cache.clone_from(&self.disk);
    }

    pub(super) fn corrupt(&mut self, change: impl FnOnce(&mut Vec<u8>)) {
        change(&mut self.cache);
        self.disk.clone_from(&self.cache);
        self.dirty.clear();
    }

    fn write_back(
        &mut self,
        size: usize,
        mut pick: impl FnMut(&[[u8; SECTOR]]) -> Option<&[u8; SECTOR]>,
    ) {
        resize(&mut self.disk, size, true);
        for (sector, versions) in std::mem::take(&mut self.dirty) {
            let place = self.disk.get_mut(sector * SECTOR..).unwrap_or_default();
            let count = place.len().min(SECTOR);
            if let Some(version) = pick(&versions) {
                place[..count].copy_from_slice(&version[..count]);
            }
        }
    }
}

/// `Vec::resize` goes byte by byte in a debug build, and tests make many files.
fn resize(bytes: &mut Vec<u8>, size: usize, may_shrink: bool) {
    if size > bytes.len() {
        bytes.extend_from_slice(&vec![0; size - bytes.len()]);
    } else if may_shrink {
        bytes.truncate(size);
    }
}
