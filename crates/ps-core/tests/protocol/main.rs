//! The rules of the protocol, in virtual time and on one thread.

mod buffers;
mod divergence;
mod eviction;
mod formats;
mod ledger;
mod lending;
mod membership;
mod memory;
mod modes;
mod optimizers;
mod resending;
mod rig;
mod store;
mod tables;
