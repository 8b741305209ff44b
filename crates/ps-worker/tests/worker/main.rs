//! Clients and workers against a server on real threads.

mod client;
mod compression;
mod rounds;
mod training;
mod unreliable;
