//! The two ends of a session: `resending` is the client, which resends unanswered calls after a link breaks, and
//! `admission` is the service, which authenticates clients and limits what they may take.

pub(crate) mod admission;
pub(crate) mod resending;
