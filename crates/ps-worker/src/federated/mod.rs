//! The worker's side of federated rounds: `participant` runs the loop, and trains a `local_table` for each table.

mod joining;
mod local_table;
mod participant;

pub(crate) use self::participant::Participant;
