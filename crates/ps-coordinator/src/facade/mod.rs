//! Interfaces for programs that need no `ps-worker` client: the simple API and the mailbox, which wrap a server, and
//! [`DistributedCoordinator`], which merges models without one.

mod distributed;
mod mailbox;
mod simple;

pub use self::distributed::{CommunicationResult, DistributedCoordinator, RoundState, RoundStats};
pub use self::mailbox::ParameterServerMsg;
