//! Checks the records in the bytes that a node sends from its files.
//!
//! Without this only the receiver would see damage, and the node that has it would say nothing.

use super::{ByteReader, Reach};
use crate::wal::error::Result;
use crate::wal::format::verify::Verifier;
use crate::wal::scan::CHUNK_BYTES;

impl ByteReader {
    /// Checks `bytes`, which were read at the position, and returns how many lie before any damage.
    ///
    /// Bytes from the buffers are checked only to finish a unit that began in the files.
    pub(super) fn check(&mut self, bytes: &[u8], reach: Reach) -> Result<usize> {
        let (start, end) = (self.position, self.position + bytes.len() as u64);
        // What precedes the log's start is only there to fill a segment.
        let from = start.max(self.source.start());
        let mut verifier = match self.verifier.take().filter(|known| known.position() == from) {
            Some(verifier) if reach == Reach::Files || verifier.units_end() < from => verifier,
            _ if reach == Reach::Files && from < end => self.verifier_at(from, end)?,
            _ => return Ok(bytes.len()),
        };
        let checked_from = verifier.units_end();
        let mut rest = bytes.get((verifier.position() - start) as usize..).unwrap_or_default();
        while !rest.is_empty() && (reach == Reach::Files || verifier.units_end() <= checked_from) {
            match verifier.take_unit(&mut rest) {
                Ok(()) => {}
                // The next read starts at the bad record, and reports it.
                Err(flaw) if flaw.lsn > start => return Ok((flaw.lsn - start) as usize),
                Err(flaw) => return Err(self.source.damaged(flaw.lsn, flaw.reason)),
            }
        }
        if reach == Reach::Files {
            self.source.found_intact(checked_from..verifier.units_end());
        }
        self.verifier = Some(verifier);
        Ok(bytes.len())
    }

    /// A verifier that has taken the part of a record that lies before `lsn`, or that stands at the
    /// log's start if a trim has just moved that beyond `lsn`. This blocks.
    fn verifier_at(&mut self, lsn: u64, end: u64) -> Result<Verifier> {
        let record = self.last_header(lsn, end)?.map_or(self.source.start(), |(start, _)| start);
        let mut verifier = Verifier::new(self.source.framing(), record);
        let mut buf = vec![0; lsn.saturating_sub(record).min(CHUNK_BYTES) as usize];
        while verifier.position() < lsn {
            let wanted = buf.len().min((lsn - verifier.position()) as usize);
            let count = self.fetch(verifier.position(), &mut buf[..wanted], Reach::Files)?;
            let mut rest = &buf[..count];
            while !rest.is_empty() {
                let taken = verifier.take_unit(&mut rest);
                taken.map_err(|flaw| self.source.damaged(flaw.lsn, flaw.reason))?;
            }
        }
        Ok(verifier)
    }
}
