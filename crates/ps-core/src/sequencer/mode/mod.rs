//! The consistency modes.

mod agreement;
mod bounded;
mod rounds;
mod sync;

pub(crate) use self::agreement::Agreement;
pub(crate) use self::rounds::Round;
