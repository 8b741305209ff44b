//! The types that every other module uses: errors, ids, versions, tensors, layouts, limits and a server's place in a
//! group. Also holds seed derivation, and the macros that declare options and settings.

mod dtype;
mod error;
mod id;
mod layout;
pub mod limits;
mod options;
mod place;
pub mod seed;
mod setting;
mod tensor;
mod version;
mod waiting;
mod weights;

pub use self::dtype::{DType, Element, Float, Real};
pub(crate) use self::dtype::{read_reals, with_dtype, write_reals};
pub use self::error::{DeviceFault, Error, FileFault, Result, panic_message};
pub use self::id::{ClientId, PushId, TableName, Task, WorkerId};
pub use self::layout::Layout;
pub use self::limits::Limits;
pub(crate) use self::limits::{
    MAX_BACKLOG, MAX_EARLIER_EPOCHS, MAX_HISTORY_NAMES, MAX_HISTORY_ROUNDS, MAX_JOB_BYTES,
    MAX_KEYS, MAX_METRICS, MAX_READERS, MAX_RECOVERED_RUNS, MAX_ROW_WIDTH, MAX_SERVERS, MAX_SHARDS,
    MAX_SNAPSHOTS, MAX_STANDBYS, MAX_TENSOR_LEN, MAX_TIMEOUT, MAX_UNANSWERED_PUSHES,
    MAX_VIEW_PAUSE, MAX_VIEWS, at_most, check_name,
};
pub(crate) use self::options::options;
pub use self::options::{OptimizerInfo, OptionInfo};
pub(crate) use self::options::{fraction, non_negative, positive};
pub use self::place::Place;
pub(crate) use self::setting::settings;
pub use self::setting::{Setting, SettingValue, ValueKind};
pub(crate) use self::tensor::check_shape;
pub use self::tensor::{Tensor, TensorMemory};
pub use self::version::{Epoch, Position, Step, Version};
pub(crate) use self::waiting::Seconds;
pub use self::waiting::{Absentee, WaitingFor};
pub use self::weights::Weights;
