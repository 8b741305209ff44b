//! The HTTP port for operators: metrics and the live page.

mod metrics;
pub(crate) mod page;
