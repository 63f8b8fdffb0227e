//! A watermark as a stream.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::{FusedStream, Stream};

use super::{OwnedWait, Watermark};
use crate::Lsn;

/// The stream of [`Watermark::positions`].
#[derive(Debug)]
#[must_use = "streams do nothing unless they are polled"]
pub struct Positions {
    mark: Watermark,
    /// The wait for anything above the last item; `None` once nothing higher can come.
    next: Option<OwnedWait>,
}

impl Positions {
    pub(super) fn new(mark: &Watermark) -> Positions {
        Positions { mark: mark.clone(), next: Some(mark.wait_owned(Lsn::ZERO)) }
    }
}

impl Stream for Positions {
    type Item = Lsn;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Lsn>> {
        let Some(wait) = &mut self.next else {
            return Poll::Ready(None);
        };
        let position = ready!(Pin::new(wait).poll(cx)).ok();
        let above = position.and_then(|position| position.checked_add(1));
        self.next = above.map(|above| self.mark.wait_owned(above));
        Poll::Ready(position)
    }
}

impl FusedStream for Positions {
    fn is_terminated(&self) -> bool {
        self.next.is_none()
    }
}
