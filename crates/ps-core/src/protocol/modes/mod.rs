//! Defines the consistency modes, and the settings by which users choose one.

mod consistency;
mod history;
mod rounds;
mod settings;

pub use self::consistency::{Consistency, DelayCompensation, Quorum};
pub use self::history::{Evaluation, Metrics, RoundRecord, RoundReport};
pub(crate) use self::history::{check_metrics, weighted_means};
pub use self::rounds::Rounds;
pub use self::settings::ModeSettings;
