//! Clients and workers against a server on real threads.

mod client;
mod training;
mod unreliable;
