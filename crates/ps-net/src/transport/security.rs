//! Defines the credentials with which a client and a server authenticate each other.

use std::fmt;
use std::sync::Arc;

use ps_core::{Error, Result};
use subtle::ConstantTimeEq;

/// A shared secret that authenticates clients. It never appears in a log or an error.
#[derive(Clone)]
pub struct Token(Arc<str>);

impl Token {
    /// Makes a token of 16 to 1,024 printable ASCII characters. Surrounding white space is trimmed.
    pub fn new(text: &str) -> Result<Self> {
        let text = text.trim();
        if !(16..=1024).contains(&text.len()) || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::invalid(
                "a token needs 16 to 1024 printable ASCII characters, without spaces; `openssl rand -hex 32` makes one",
            ));
        }
        Ok(Self(text.into()))
    }

    /// Compares in constant time: the duration depends only on the two lengths.
    pub(crate) fn matches(&self, offered: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(offered).into()
    }

    pub(crate) fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// A TLS certificate with its private key.
#[derive(Clone)]
pub struct Identity {
    pub(crate) certificate: Arc<[u8]>,
    pub(crate) key: Arc<[u8]>,
}

impl Identity {
    /// Takes a certificate and its private key, both in PEM. The certificate may be followed by the rest of its chain.
    pub fn from_pem(certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self { certificate: certificate.as_ref().into(), key: key.as_ref().into() }
    }
}

impl From<&Identity> for tonic::transport::Identity {
    fn from(Identity { certificate, key }: &Identity) -> Self {
        Self::from_pem(certificate, key)
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Identity(..)")
    }
}

pub(crate) fn unusable_tls(error: &(dyn std::error::Error + 'static)) -> Error {
    Error::invalid(format!(
        "the TLS certificates or the key cannot be used: {}",
        crate::codec::with_causes(error)
    ))
}
