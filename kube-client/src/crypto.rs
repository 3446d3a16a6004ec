//! The cryptography behind TLS and keys.

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;

#[cfg(feature = "aws-lc-rs")]
static BUILT_IN: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());
#[cfg(not(feature = "aws-lc-rs"))]
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far smaller and quicker to build")]
static BUILT_IN: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| rustls::crypto::ring::default_provider().into());

/// The provider that the process has installed, or else the one that the features choose. None is installed here.
pub fn provider() -> Arc<CryptoProvider> {
    Arc::clone(CryptoProvider::get_default().unwrap_or_else(|| &BUILT_IN))
}
