//! The server on real threads.

mod concurrency;
mod failure;
mod reference;
mod short;
