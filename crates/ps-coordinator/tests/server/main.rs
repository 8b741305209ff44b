//! The server on real threads.

mod concurrency;
mod distributed;
mod failure;
mod reference;
mod short;
