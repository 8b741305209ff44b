//! The two ends of a session: the client resends unanswered calls, and the service admits them.

pub(crate) mod admission;
pub(crate) mod resending;
