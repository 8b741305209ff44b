//! Provides aligned, copy-on-write storage for weights, a disk tier for rows, and the accounting that keeps a server
//! within its memory limit.

mod aligned;
mod bits;
mod block;
mod limit;
mod slabs;
mod spill;
mod tiered;

pub(crate) use self::aligned::Aligned;
pub(crate) use self::bits::Bits;
pub use self::block::{Block, Budget, Charge};
pub use self::limit::{Memory, Reservation};
pub(crate) use self::slabs::{MOST_SPARE_BYTES, SPARE_SHARE, Slabs};
pub use self::spill::{SpillFile, SpillSpace};
pub(crate) use self::tiered::Tiered;
