//! What the clients commit to.

use std::fmt::Display;

/// What the clients of [`Load::run_phase`](super::Load::run_phase) commit to. Unlike a closure's
/// future, a target's may borrow from it, which saves cloning an `Arc` for each commit.
pub trait Target: Send + Sync + 'static {
    /// Why a commit failed.
    type Error: Display;

    /// Makes one commit for this client. Clients are numbered from 0.
    fn commit(&self, client: usize) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

pub(super) struct Closure<F>(pub(super) F);

impl<F, C, E> Target for Closure<F>
where
    F: Fn(usize) -> C + Send + Sync + 'static,
    C: Future<Output = Result<(), E>> + Send,
    E: Display,
{
    type Error = E;

    fn commit(&self, client: usize) -> impl Future<Output = Result<(), E>> + Send {
        self.0(client)
    }
}
