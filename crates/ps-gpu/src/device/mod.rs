//! Access to the GPU: choosing an adapter, allocating buffers, staging transfers and submitting work.

mod adapter;
mod gpu;
mod staging;
mod stream;
mod work;

pub use self::gpu::{Activity, Gpu};
pub(crate) use self::gpu::{layout, lost};
pub(crate) use self::staging::{DOWNLOAD_BYTES, Mapping, SEGMENT_BYTES, STAGING_BYTES};
pub(crate) use self::stream::{ALIGNMENT, Dispatch, Launch, Spot, Stream};
pub(crate) use self::work::Work;
