//! A site's side of federated rounds.

mod local_table;
mod node;

pub(crate) use self::node::Node;
