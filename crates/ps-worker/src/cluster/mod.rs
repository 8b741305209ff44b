//! One connection to several servers.

mod router;

pub use self::router::Router;
