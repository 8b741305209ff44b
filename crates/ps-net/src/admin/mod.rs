//! The HTTP port for operators: Prometheus metrics and the live status page.

mod metrics;
pub(crate) mod page;
