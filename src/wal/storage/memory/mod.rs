//! A directory in memory that fails and loses power on demand. One seed gives one run.
//!
//! It behaves as badly as a real disk may. A power cut leaves each unsynced sector at any of the
//! versions that it has had, and keeps any subset of the unsynced changes to names. A failed sync
//! leaves its bytes readable, and no later sync writes them.

mod inode;
mod machine;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, io};

use self::machine::Machine;
use super::{Access, File, Lock, Stamp, Storage};
use crate::sync::lock;
use crate::wal::dir::Dir;
use crate::wal::format::BLOCK_BYTES;

/// An operation, as a hook sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Lock,
    List,
    Open,
    Create,
    Read,
    Write,
    SetSize,
    Sync,
    Rename,
    Remove,
    SyncDir,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// One operation fails. If it is a write, part of it may have happened.
    Error,
    /// Every write fails from then on, until the next restart.
    DiskFull,
    /// The process dies: nothing has any effect from then on, until the next restart.
    Halt,
}

type Hook = Arc<dyn Fn(Op, &str) + Send + Sync>;

#[cfg(feature = "replication")]
pub(crate) struct Snapshot(Vec<(String, inode::Inode)>);

/// The test's handle to the disk. Clones share it.
#[derive(Clone)]
pub(crate) struct Memory {
    machine: Arc<Mutex<Machine>>,
    hook: Arc<Mutex<Option<Hook>>>,
}

impl Memory {
    pub(crate) fn new(seed: u64) -> Self {
        Self { machine: Arc::new(Mutex::new(Machine::new(seed))), hook: Arc::default() }
    }

    /// Returns the directory, for a process that lives until the next `kill` or `cut_power`.
    pub(crate) fn dir(&self) -> Dir {
        Dir::new(Process { disk: self.clone(), life: self.machine().life })
    }

    /// Injects `fault` at the operation that is `skip` operations from now.
    pub(crate) fn inject(&self, skip: u64, fault: Fault) {
        let mut machine = self.machine();
        machine.fault = Some((machine.ops + skip, fault));
    }

    /// Runs `hook` before each operation, on its thread. The hook may block, or use the log.
    pub(crate) fn before_each(&self, hook: impl Fn(Op, &str) + Send + Sync + 'static) {
        *lock(&self.hook) = Some(Arc::new(hook));
    }

    pub(crate) fn clear_hook(&self) {
        let _dropped_unlocked = lock(&self.hook).take();
    }

    /// Ends the processes, and lifts their locks and any fault. The page cache survives.
    pub(crate) fn kill(&self) {
        self.machine().kill();
    }

    /// Acts like `kill`, and also drops, tears and reorders what was not synced.
    pub(crate) fn cut_power(&self) {
        self.machine().cut_power();
    }

    /// Limits the bytes that the files may take from now on. `None` lifts the limit.
    pub(crate) fn set_capacity(&self, bytes: Option<u64>) {
        self.machine().capacity = bytes;
    }

    /// Returns the bytes that the files take.
    pub(crate) fn used_bytes(&self) -> u64 {
        self.machine().used_bytes()
    }

    pub(crate) fn refuse_direct_io(&self) {
        self.machine().direct_io = false;
    }

    /// Returns how many operations there have been.
    pub(crate) fn ops(&self) -> u64 {
        self.machine().ops
    }

    pub(crate) fn bytes_read(&self) -> u64 {
        self.machine().bytes_read
    }

    /// Returns every file's name and contents, as a reader would see them now.
    pub(crate) fn files(&self) -> std::collections::BTreeMap<String, Vec<u8>> {
        let machine = self.machine();
        machine
            .names
            .iter()
            .map(|(name, inode)| (name.clone(), lock(inode).cache.clone()))
            .collect()
    }

    /// Returns whether `bytes` are on the disk itself, at `offset` in a file whose name is too.
    #[cfg(feature = "replication")]
    pub(crate) fn has_synced(&self, name: &str, offset: usize, bytes: &[u8]) -> bool {
        let inode = self.machine().durable_names.get(name).cloned();
        inode
            .is_some_and(|inode| lock(&inode).disk.get(offset..offset + bytes.len()) == Some(bytes))
    }

    /// Changes a file behind the log's back, durably.
    pub(crate) fn corrupt(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        lock(&self.machine().names[name]).corrupt(change);
    }

    /// Deletes a file behind the log's back, durably.
    #[cfg(feature = "replication")]
    pub(crate) fn delete(&self, name: &str) {
        let mut machine = self.machine();
        machine.rename(name, None).unwrap();
        machine.sync_names();
    }

    /// Durably puts a copy that [`Memory::files`] made in the place of all the files.
    pub(crate) fn restore(&self, files: std::collections::BTreeMap<String, Vec<u8>>) {
        let mut machine = self.machine();
        machine.names.clear();
        for (name, bytes) in files {
            lock(&machine.create(&name)).corrupt(|file| *file = bytes);
        }
        machine.sync_names();
    }

    /// Returns the files with their stamps, as a snapshot beneath the file system has them.
    #[cfg(feature = "replication")]
    pub(crate) fn snapshot(&self) -> Snapshot {
        let machine = self.machine();
        Snapshot(machine.names.iter().map(|(name, it)| (name.clone(), lock(it).clone())).collect())
    }

    /// Durably goes back to `snapshot`. Unlike [`Memory::restore`], this leaves no trace.
    #[cfg(feature = "replication")]
    pub(crate) fn roll_back(&self, snapshot: &Snapshot) {
        let mut machine = self.machine();
        machine.names.clear();
        for (name, inode) in &snapshot.0 {
            let mut inode = inode.clone();
            inode.corrupt(|_| {});
            *lock(&machine.create(name)) = inode;
        }
        machine.sync_names();
    }

    fn machine(&self) -> MutexGuard<'_, Machine> {
        lock(&self.machine)
    }
}

#[derive(Clone)]
struct Process {
    disk: Memory,
    life: u64,
}

impl Process {
    /// Counts an operation. Returns the machine, and the error with which it is to fail, if any.
    fn begin(&self, op: Op, name: &str) -> io::Result<(MutexGuard<'_, Machine>, io::Result<()>)> {
        let hook = lock(&self.disk.hook).clone();
        hook.inspect(|hook| hook(op, name));
        let mut machine = self.disk.machine();
        let verdict = machine.admit(self.life, op)?;
        Ok((machine, verdict))
    }

    /// Begins an operation that has no effect when it fails.
    fn atomic(&self, op: Op, name: &str) -> io::Result<MutexGuard<'_, Machine>> {
        let (machine, verdict) = self.begin(op, name)?;
        verdict.map(|()| machine)
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Process({})", self.life)
    }
}

impl Storage for Process {
    fn path(&self) -> &Path {
        Path::new("memory")
    }

    fn create(&self, _: Option<u32>) -> io::Result<()> {
        Ok(())
    }

    fn try_lock(&self, _: Option<u32>) -> io::Result<Option<Lock>> {
        let was_locked = std::mem::replace(&mut self.atomic(Op::Lock, "")?.locked, true);
        Ok((!was_locked).then(|| Box::new(Locked(self.clone())) as Lock))
    }

    fn free_bytes(&self) -> Option<u64> {
        self.disk.machine().free_bytes()
    }

    fn supports_direct_io(&self) -> io::Result<bool> {
        Ok(self.disk.machine().direct_io)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.atomic(Op::List, "")?.names.keys().cloned().collect())
    }

    fn open(&self, name: &str, access: Access, direct: bool) -> io::Result<Box<dyn File>> {
        let inode = match access {
            Access::Create => self.atomic(Op::Create, name)?.create(name),
            _ => self.atomic(Op::Open, name)?.find(name)?,
        };
        Ok(Box::new(Open { process: self.clone(), name: name.into(), inode, access, direct }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.atomic(Op::Rename, to)?.rename(from, Some(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.atomic(Op::Remove, name)?.rename(name, None)
    }

    fn sync(&self) -> io::Result<()> {
        self.atomic(Op::SyncDir, "")?.sync_names();
        Ok(())
    }

    fn random(&self) -> io::Result<u64> {
        Ok(self.disk.machine().rng.u64(..))
    }
}

#[derive(Debug)]
struct Locked(Process);

impl Drop for Locked {
    fn drop(&mut self) {
        let mut machine = self.0.disk.machine();
        machine.locked &= machine.life != self.0.life;
    }
}

struct Open {
    process: Process,
    name: String,
    inode: inode::Shared,
    access: Access,
    direct: bool,
}

impl fmt::Debug for Open {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Open({})", self.name)
    }
}

impl File for Open {
    fn read_at(&mut self, offset: u64, buf: &mut [u8]) -> io::Result<usize> {
        let mut machine = self.process.atomic(Op::Read, &self.name)?;
        let read = if self.direct { inode::Inode::read_direct } else { inode::Inode::read };
        let count = read(&lock(&self.inode), offset as usize, buf);
        machine.bytes_read += count as u64;
        Ok(count)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        assert_ne!(self.access, Access::Read, "{} is open for reading", self.name);
        let alignment = offset | (bytes.len() | bytes.as_ptr().addr()) as u64;
        assert!(!self.direct || alignment.is_multiple_of(BLOCK_BYTES), "unaligned direct write");

        let (mut machine, verdict) = self.process.begin(Op::Write, &self.name)?;
        let growth = (offset + bytes.len() as u64).saturating_sub(lock(&self.inode).allocated);
        if machine.free_bytes().is_some_and(|free| growth > free) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let count = if verdict.is_ok() { bytes.len() } else { machine.rng.usize(..=bytes.len()) };
        lock(&self.inode).write(offset as usize, &bytes[..count]);
        verdict
    }

    fn size(&self) -> io::Result<u64> {
        Ok(lock(&self.inode).cache.len() as u64)
    }

    fn is_name_in_use(&self) -> io::Result<bool> {
        Ok(self.process.disk.machine().names.contains_key(&self.name))
    }

    fn stamp(&self) -> io::Result<Stamp> {
        Ok(lock(&self.inode).stamp)
    }

    fn set_size(&mut self, size: u64) -> io::Result<()> {
        let _machine = self.process.atomic(Op::SetSize, &self.name)?;
        lock(&self.inode).set_size(size as usize);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let (mut machine, verdict) = self.process.begin(Op::Sync, &self.name)?;
        match verdict {
            Ok(()) => lock(&self.inode).sync(),
            Err(_) => lock(&self.inode).write_back_some(&mut machine.rng),
        }
        verdict
    }
}
