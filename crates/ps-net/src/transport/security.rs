//! Defines the credentials with which a client and a server authenticate each other.

use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ps_core::limits::MAX_NAME_BYTES;
use ps_core::{Error, Result, WorkerId};
use subtle::ConstantTimeEq;

/// How a site's token starts. Its name and its keyed hash follow.
const SITE_PREFIX: &str = "site.";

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

    /// The token of `site`, made from this one, which is the server's. With it a client can only take part in rounds under
    /// that name. It reveals nothing of the server's token, and is valid until that changes or the site is revoked.
    pub fn for_site(&self, site: &str) -> Result<Self> {
        // The list of revoked sites must be able to name the site.
        let is_invisible = |letter: char| letter.is_control() || letter == '\u{feff}';
        if !(1..=MAX_NAME_BYTES).contains(&site.len())
            || site.trim() != site
            || site.contains(is_invisible)
        {
            return Err(Error::invalid(format!(
                "a site's name needs 1 to {MAX_NAME_BYTES} bytes on one line, with no space at either end; got {site:?}"
            )));
        } else if self.is_of_a_site() {
            return Err(Error::invalid(
                "this is a site's token; a site's token is made from the server's",
            ));
        }
        let key = blake3::derive_key("paramserve site token 1", self.0.as_bytes());
        let (name, hash) =
            (BASE64_URL_SAFE_NO_PAD.encode(site), blake3::keyed_hash(&key, site.as_bytes()));
        Ok(Self(format!("{SITE_PREFIX}{name}.{hash}").into()))
    }

    /// The site whose token is `offered`, if that was made from this token.
    pub(crate) fn site_of(&self, offered: &[u8]) -> Option<WorkerId> {
        let site = claimed_site(str::from_utf8(offered).ok()?)?;
        self.for_site(&site).ok()?.matches(offered).then(|| site.into())
    }

    fn is_of_a_site(&self) -> bool {
        claimed_site(&self.0).is_some()
    }

    /// Compares in constant time: the duration depends only on the two lengths.
    pub(crate) fn matches(&self, offered: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(offered).into()
    }

    /// The secret text.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

fn claimed_site(token: &str) -> Option<String> {
    let (name, hash) = token.strip_prefix(SITE_PREFIX)?.split_once('.')?;
    blake3::Hash::from_hex(hash).ok()?;
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(name).ok()?).ok()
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
