//! The sockets, TLS certificates, tokens and token files that both the client and the service use.

mod security;
mod socket;
pub(crate) mod token_file;

pub(crate) use self::security::unusable_tls;
pub use self::security::{Identity, Token};
pub(crate) use self::socket::{Socket, Traffic};
pub(crate) use self::token_file::TokenFile;
