//! Sockets, certificates and tokens, which both ends of a connection use.

mod security;
mod socket;
pub(crate) mod token_file;

pub(crate) use self::security::unusable_tls;
pub use self::security::{Identity, Token};
pub(crate) use self::socket::{Socket, Traffic};
pub(crate) use self::token_file::TokenFile;
