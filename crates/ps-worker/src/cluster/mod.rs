//! Presents several servers, each of which holds a part of every table, as one connection.

mod router;

pub use self::router::Router;
