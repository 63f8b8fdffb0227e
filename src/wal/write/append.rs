//! Appends: how records get into the ring.

use std::ops::Range;
use std::pin::pin;

use crc32c::{crc32c, crc32c_append};
use futures_lite::future::or;

use super::Writer;
use super::space::Claim;
use crate::sync::{block_on, poller};
use crate::wal::AppendError;
use crate::wal::format::record::{ALIGN, HEADER_BYTES, Header, framed_bytes};
use crate::{Lsn, Watermark};

/// What one append puts in the log. It is plain bytes, so no caller's code runs, or can panic,
/// between reserving space and filling it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Unit<'a> {
    Payloads(&'a [&'a [u8]]),
    /// Whole units from a primary, verified for the position that they will get.
    Framed(&'a [u8]),
}

/// Who makes an append. A flush may [wait](super::delay) for users to come back, but never for the
/// log's own work, such as moving a shard's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Author {
    User,
    Log,
}

type Appended = Result<Range<Lsn>, AppendError>;

impl Writer {
    pub(in crate::wal) async fn append(&self, unit: Unit<'_>) -> Appended {
        self.fill(self.admit(self.measure(unit)?).await?, unit)
    }

    /// Waits until the ring has room for a unit that takes `bytes` of the stream.
    pub(in crate::wal) async fn admit(&self, bytes: u64) -> Result<Claim<'_>, AppendError> {
        if self.over_limit().is_some() {
            // The box keeps the rare wait out of every append's future.
            Box::pin(self.wait_for_limit()).await?;
        }
        let claim = self.space.claim(bytes);
        claim.wait().await.map_err(|_| self.refusal())?;
        Ok(claim)
    }

    pub(in crate::wal) fn append_blocking(&self, unit: Unit<'_>) -> Appended {
        let bytes = self.measure(unit)?;
        if self.over_limit().is_some() {
            block_on(poller(pin!(self.wait_for_limit())))?;
        }
        let claim = self.space.claim(bytes);
        if !claim.is_admitted() {
            self.try_flush();
            claim.wait_blocking().map_err(|_| self.refusal())?;
        }
        self.fill(claim, unit)
    }

    #[cfg_attr(not(feature = "replication"), allow(dead_code))]
    pub(in crate::wal) fn limit_appends(&self, mark: Watermark, bytes: u64) {
        self.limit.get_or_init(|| (mark, bytes.max(1)));
    }

    #[cfg_attr(not(feature = "replication"), allow(dead_code))]
    pub(in crate::wal) fn hold_appends(&self, gate: Watermark) {
        self.gate.get_or_init(|| gate);
    }

    /// If the log is at its limit, returns the watermark and the position that would make room.
    #[inline]
    fn over_limit(&self) -> Option<(&Watermark, u64)> {
        if let Some(gate) = self.gate.get().filter(|gate| gate.get() == Lsn::ZERO) {
            return Some((gate, 1));
        }
        let (mark, bytes) = self.limit.get()?;
        let needed = (self.appended.get() + 1).saturating_sub(*bytes);
        (mark.get().get() < needed).then_some((mark, needed))
    }

    async fn wait_for_limit(&self) -> Result<(), AppendError> {
        while let Some((mark, needed)) = self.over_limit() {
            let refused = async {
                self.space.closed().await;
                false
            };
            if !or(refused, async { mark.wait(needed).await.is_ok() }).await {
                return Err(self.refusal());
            }
        }
        Ok(())
    }

    /// Returns how much of the stream `unit` takes, if this log accepts it.
    fn measure(&self, unit: Unit<'_>) -> Result<u64, AppendError> {
        let payloads = match unit {
            Unit::Framed(bytes) => return Ok(bytes.len() as u64),
            Unit::Payloads(_) if self.visibility.is_some() => return Err(AppendError::Standby),
            Unit::Payloads(payloads) => payloads,
        };
        let Some((last, others)) = payloads.split_last() else { return Ok(0) };
        let framed = others.iter().map(|payload| framed_bytes(payload.len() as u64));
        let bytes = framed.fold(last.len() as u64, u64::saturating_add);
        match self.settings.max_record_bytes {
            limit if bytes > limit => Err(AppendError::TooLarge { bytes, limit }),
            _ => Ok(framed_bytes(bytes)),
        }
    }

    fn fill(&self, mut claim: Claim<'_>, unit: Unit<'_>) -> Appended {
        self.fill_with(&mut claim, Author::User, |start| match unit {
            Unit::Payloads(payloads) => self.frame(start, payloads.iter().map(|&body| ([], body))),
            Unit::Framed(framed) => self.ring.put(start, framed),
        })
    }

    /// Appends a unit in the room of `claim`, without waiting. Each payload is a prefix of whole
    /// words and a body, and `payloads` must not panic.
    pub(in crate::wal) fn fill_prefixed<'a, const PREFIX: usize>(
        &self,
        claim: &mut Claim<'_>,
        author: Author,
        payloads: impl ExactSizeIterator<Item = ([u8; PREFIX], &'a [u8])>,
    ) -> Appended {
        self.fill_with(claim, author, |start| self.frame(start, payloads))
    }

    fn fill_with(&self, claim: &mut Claim<'_>, author: Author, copy: impl FnOnce(u64)) -> Appended {
        let bytes = claim.bytes();
        let start = self.ring.reserve(bytes).ok_or_else(|| self.refusal())?;
        claim.keep();
        copy(start);
        if author == Author::User {
            self.filled.count_queued();
        }
        if let Some(end) = self.filled.finish(start..start + bytes) {
            self.appended.advance(end);
        }
        Ok(Lsn::new(start)..Lsn::new(start + bytes))
    }

    fn frame<'a, const PREFIX: usize>(
        &self,
        mut lsn: u64,
        payloads: impl ExactSizeIterator<Item = ([u8; PREFIX], &'a [u8])>,
    ) {
        const { assert!(PREFIX.is_multiple_of(ALIGN as usize)) };
        let (framing, count) = (self.source.framing(), payloads.len());
        for (index, (prefix, body)) in payloads.enumerate() {
            let prefix_crc = if PREFIX == 0 { 0 } else { crc32c(&prefix) };
            let header = Header {
                len: (PREFIX + body.len()) as u32,
                begins_unit: index == 0,
                ends_unit: index + 1 == count,
                payload_crc: crc32c_append(prefix_crc, body),
            };
            self.ring.put(lsn, &framing.encode(lsn, header));
            if PREFIX > 0 {
                self.ring.put(lsn + HEADER_BYTES as u64, &prefix);
            }
            self.ring.put(lsn + (HEADER_BYTES + PREFIX) as u64, body);
            lsn += header.framed_bytes();
        }
    }

    /// Returns why a log that has stopped refuses appends.
    pub(in crate::wal) fn refusal(&self) -> AppendError {
        self.failure.get().cloned().map_or(AppendError::Closed, AppendError::Failed)
    }
}
