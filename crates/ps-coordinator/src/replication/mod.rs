//! Runs a server's part in replication, around its engine. The rules are in `ps-core`; this folder has their threads.
//!
//! `node` holds the server's role, and passes each call to the engine or refuses it. On a primary, `serving` answers the calls
//! of replicas, with the `copies` that they need. On a replica, `following` loads a copy and applies the records that a
//! `stream` fetches over a `link`, and `reads` holds the reads that are ahead of it. `promotion` changes the role, on an
//! operator's command or as `failover` decides. `beacon` tells the network service how the server stands.

mod beacon;
mod copies;
mod failover;
mod following;
mod link;
mod node;
mod promotion;
mod reads;
mod serving;
mod stream;

pub(crate) use self::node::{Node, Peers, Upstream};
