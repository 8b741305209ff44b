#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - A [`Service`] listens beyond loopback only with a [`Token`] and an [`Identity`] for TLS.
//! - A [`Remote`] connects again when its link breaks, and resends what is unanswered.

mod remote;
mod security;
mod service;
mod socket;
mod token_file;
mod wire;

pub use ps_core::*;
pub use remote::{Remote, RemoteBuilder};
pub use security::{Identity, Token};
pub use service::{Service, ServiceBuilder, ServiceLimits};
#[doc(hidden)]
pub use wire::proto;
