//! The rules of the protocol, in virtual time and on one thread.

mod buffers;
mod divergence;
mod eviction;
mod formats;
mod ledger;
mod lending;
mod membership;
mod memory;
mod optimizers;
mod quorum;
mod resending;
mod rig;
mod rounds;
mod staleness;
mod store;
mod sync;
mod tables;
