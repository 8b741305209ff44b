//! Simpler interfaces over a server, for programs that need no `ps-worker` client.

mod distributed;
mod mailbox;
mod simple;

pub use self::distributed::{CommunicationResult, DistributedCoordinator, RoundState, RoundStats};
pub use self::mailbox::ParameterServerMsg;
