//! Defines the identifiers of workers, tables, clients, pushes and tasks.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

macro_rules! name {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) Arc<str>);

        impl $name {
            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(name: &str) -> Self {
                Self(name.into())
            }
        }

        impl From<String> for $name {
            fn from(name: String) -> Self {
                Self(name.into())
            }
        }

        impl From<usize> for $name {
            fn from(number: usize) -> Self {
                number.to_string().into()
            }
        }

        impl From<&$name> for $name {
            fn from(name: &$name) -> Self {
                name.clone()
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

name! {
    /// A worker's name, made from text or a number. Cheap to clone.
    WorkerId
}

name! {
    /// A table's name, made from text or a number. Cheap to clone.
    TableName
}

/// A random number that a client draws once, and keeps through reconnects and rejoins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

/// A push's number among the pushes of one [`ClientId`]. The server deduplicates by this number, so a push is safe to
/// resend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PushId {
    /// Counts up from 0. A resent push keeps its number.
    pub sequence: u64,
    /// The client knows the outcome of every push below this number, so the server may forget those outcomes.
    pub answered_below: u64,
}

/// One unit of a job's work, such as a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Task {
    /// The task's stage, counted from 0.
    pub stage: u64,
    /// The task's number in its stage, counted from 0. The stage's review is numbered after the last task.
    pub index: u64,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {} of stage {}", self.index, self.stage)
    }
}
