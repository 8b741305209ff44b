//! What a request's token lets it do.

use axum::http::{Extensions, HeaderMap, header};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::listener::Peer;
use crate::Token;

#[derive(Clone, Debug, Default)]
pub(super) struct Tokens {
    /// Without one, anyone may do anything.
    pub(super) full: Option<Token>,
    pub(super) read_only: Option<Token>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Full,
    ReadOnly,
}

impl Tokens {
    /// A request that has any access also keeps its connection open.
    pub(super) fn admit(&self, headers: &HeaderMap, extensions: &Extensions) -> Option<Access> {
        let offered = offered_token(headers).unwrap_or_default();
        let is = |token: &Option<Token>| token.as_ref().is_some_and(|token| token.is(&offered));
        let access = match (is(&self.full) || self.full.is_none(), is(&self.read_only)) {
            (true, _) => Some(Access::Full),
            (_, is_reader) => is_reader.then_some(Access::ReadOnly),
        };
        match (Peer::of(extensions), access) {
            (Some(peer), Some(_)) => peer.trust(),
            (Some(peer), None) if !offered.is_empty() => {
                tracing::warn!("refused a wrong token from {}", peer.address)
            }
            _ => {}
        }
        access
    }
}

/// A browser can send it as the password of any user.
fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        return BASE64_STANDARD
            .decode(secret)
            .ok()?
            .splitn(2, |&byte| byte == b':')
            .nth(1)
            .map(Vec::from);
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.into())
}
