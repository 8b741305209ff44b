//! Makes passes over the values of tensors: finiteness checks, norms, compression, rounding, and conversion to and from
//! `ndarray`.

mod compression;
mod finiteness;
#[cfg(feature = "ndarray")]
mod ndarray;
mod rounding;

pub use self::compression::{Codec, Compressed, Compression};
pub use self::finiteness::clipping_scale;
pub(crate) use self::finiteness::{Flaw, first_flaw, first_flaw_in, sum_of_squares};
pub use self::rounding::Rounded;
