//! Authenticates a request, by its token or by the operating system's user behind its connection.

use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use ps_core::WorkerId;

use super::Peer;
use super::sites::RevokedSites;
use crate::transport::Token;

pub(crate) const REVOKED: &str = "its site has been revoked";

/// The tokens that a service accepts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tokens {
    pub(crate) full: Option<Token>,
    pub(crate) read_only: Option<Token>,
}

/// What an authenticated request may do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Full,
    ReadOnly,
    /// Only to take part in rounds under this name.
    Site(WorkerId),
}

/// Which clients the service admits.
#[derive(Clone, Debug)]
pub(crate) enum AuthPolicy {
    Anyone,
    /// Processes of the service's own user, and of root.
    OwnUser,
    Tokens(Tokens),
}

impl AuthPolicy {
    /// Authenticates a request. Success also exempts the connection from the watchdog's authentication timeout. The
    /// error is a message for the client.
    pub(crate) fn admit(
        &self,
        headers: &HeaderMap,
        peer: &Peer,
        revoked: &RevokedSites,
    ) -> Result<Access, &'static str> {
        let access = match self {
            Self::Anyone => Access::Full,
            Self::OwnUser if peer.is_own_user() => Access::Full,
            Self::OwnUser => {
                tracing::warn!("refused another user's connection from {}", peer.address);
                return Err(
                    "it admits only its own user and root; start it with a token to admit others",
                );
            }
            Self::Tokens(tokens) => {
                tokens.access(headers, peer).ok_or("the token is missing or wrong")?
            }
        };
        let access = match (access, peer.certified_sites.get().map_or(&[][..], Vec::as_slice)) {
            (access, []) => access,
            (Access::Site(site), [certified]) if site != *certified => {
                return Err("its token and its certificate name different sites");
            }
            (_, [certified]) => Access::Site(certified.clone()),
            _ => return Err("its certificate names more than one site"),
        };
        if matches!(&access, Access::Site(site) if revoked.contains(site)) {
            return Err(REVOKED);
        }
        peer.mark_authenticated();
        Ok(access)
    }
}

impl Tokens {
    pub(crate) fn has_any(&self) -> bool {
        self.full.is_some() || self.read_only.is_some()
    }

    fn access(&self, headers: &HeaderMap, peer: &Peer) -> Option<Access> {
        let offered = offered_token(headers)?;
        let matches =
            |token: &Option<Token>| token.as_ref().is_some_and(|token| token.matches(&offered));
        let site = self.full.as_ref().and_then(|token| token.site_of(&offered));
        match (matches(&self.full), matches(&self.read_only), site) {
            (true, ..) => Some(Access::Full),
            (false, true, _) => Some(Access::ReadOnly),
            (false, false, Some(site)) => Some(Access::Site(site)),
            (false, false, None) => {
                tracing::warn!("refused a wrong token from {}", peer.address);
                None
            }
        }
    }
}

/// Reads a bearer token, or the password of basic authentication with any user name, which is what browsers send.
fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let user_and_password = BASE64_STANDARD.decode(secret).ok()?;
        return user_and_password.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from);
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.into())
}
