//! The rules of each consistency mode.

mod quorum;
mod rounds;
mod staleness;
mod sync;
