//! A site's side of federated rounds.

mod local_table;
mod participant;

pub(crate) use self::participant::Participant;
