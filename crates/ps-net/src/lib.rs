//! paramserve over gRPC: a [`Service`] in front of any [`Connection`], and a [`Remote`] connection to one.
//!
//! Neither needs an async runtime of the caller's. `proto/paramserve.proto` describes the wire.
//!
//! ```
//! use ps_coordinator::ParameterServer;
//! use ps_net::{Remote, Service};
//! use ps_worker::{Client, Sgd, TableSpec};
//!
//! let service = Service::builder(ParameterServer::builder().start()?).listen("127.0.0.1:0")?;
//!
//! let client = Client::join(Remote::connect(service.address().to_string())?, "a")?;
//! let version = client.create(TableSpec::dense("w", vec![1.0_f32], Sgd::new(0.5)))?;
//! client.push("w", vec![2.0_f32], version)?;
//! assert_eq!(client.pull("w")?.values.as_slice::<f32>()?, [0.0]);
//! # Ok::<(), ps_net::Error>(())
//! ```

mod remote;
mod security;
mod service;
mod wire;

pub use ps_core::{Connection, Error, Result};
pub use remote::{Remote, RemoteBuilder};
pub use security::{Identity, Token};
pub use service::{Service, ServiceBuilder, ServiceLimits};
#[doc(hidden)]
pub use wire::proto;
