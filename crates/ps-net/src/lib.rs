#![doc = include_str!("../README.md")]
//!
//! # Where to start
//!
//! - A [`Service`] listens beyond loopback only with a [`Token`] and an [`Identity`] for TLS.
//! - A [`Remote`] connects again when its link breaks, and resends what is unanswered. Given `primary|standby`, it
//!   finds whichever leads.

mod admin;
mod codec;
#[cfg(feature = "etcd")]
mod etcd;
mod grpc;
mod local;
mod service;
mod session;
mod transport;

pub use codec::proto;
#[cfg(feature = "etcd")]
pub use etcd::{Etcd, EtcdBuilder};
pub use ps_core::*;
pub use service::{Service, ServiceBuilder};
pub use session::admission::ServiceLimits;
pub use session::resending::{Remote, RemoteBuilder};
pub use transport::{Identity, Token};
