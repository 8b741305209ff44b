//! Clients and workers against a server on real threads.

mod bags;
mod client;
mod compression;
mod life_cycle;
mod policies;
mod rounds;
mod several;
mod training;
mod unreliable;
