//! The one HTTP client.

use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

/// Trusts the system's certificates, which is where a company's proxy puts its own.
pub fn client(timeout: Duration) -> ureq::Agent {
    #[expect(deprecated, reason = "the other provider adds a large C build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider);
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(Duration::from_secs(30)));
    config
        .timeout_global(Some(timeout))
        .user_agent(concat!("ralph/", env!("CARGO_PKG_VERSION")))
        .build()
        .into()
}
