//! Checks each call on the caller's thread, so that bad input never reaches a shard and a committed push can be applied
//! whole.

mod call;
mod catalog;
mod destination;
mod edit;
mod footprint;
mod gradient;
mod read;
mod scan;
mod validator;

pub use self::call::ValidatedCall;
pub(crate) use self::call::{
    EditBody, PushBody, PushLabel, Review, ReviewEffects, TrainedRun, Update, ValidatedRequest,
};
pub(crate) use self::catalog::Catalog;
pub use self::destination::{Part, RowOut, RowsOut};
pub use self::edit::{EditOp, Keys, States};
pub use self::footprint::Footprint;
pub use self::gradient::Gradient;
pub(crate) use self::gradient::GradientCheck;
pub use self::read::ValidatedRead;
pub use self::scan::ValidatedScan;
pub use self::validator::Validator;
pub(crate) use self::validator::clip;
