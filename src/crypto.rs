//! The cryptography that both `replication` and `postgres` give to rustls.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};

/// The provider that the process has installed, or else ring's.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds anywhere in seconds"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring::default_provider()))
}
