//! The rules of the protocol, in virtual time and on one thread.

mod ledger;
mod membership;
mod resending;
mod rig;
mod sync;
mod tables;
