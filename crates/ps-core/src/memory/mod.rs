//! Provides aligned, copy-on-write storage for weights, and the accounting that keeps a server within its memory limit.

mod aligned;
mod block;
mod limit;
mod slabs;

pub(crate) use self::aligned::Aligned;
pub use self::block::{Block, Budget, Charge};
pub use self::limit::{Memory, Reservation};
pub(crate) use self::slabs::{MOST_SPARE_BYTES, SPARE_SHARE, Slabs};
