//! Defines the consistency modes, and the settings by which users choose one.

mod consistency;
mod rounds;
mod settings;

pub use self::consistency::{Consistency, DelayCompensation, Quorum};
pub use self::rounds::{RoundReport, Rounds};
pub use self::settings::ModeSettings;
