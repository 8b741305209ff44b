//! Converts the small fields that calls and answers share, such as versions, cursors and embedded JSON.

use std::time::Duration;

use ps_core::{Cursor, Epoch, Error, Place, PushId, Result, TableName, Task, Version};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::proto;

pub(super) fn required<T>(field: Option<T>, name: &str) -> Result<T> {
    field.ok_or_else(|| Error::invalid(format!("the message has no {name}")))
}

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value)
        .map_err(|error| Error::invalid(format!("it cannot be sent: {error}")))
}

pub(super) fn from_json<T: DeserializeOwned>(text: &str, name: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| Error::invalid(format!("{name}: {error}")))
}

pub(super) fn optional_json<T: DeserializeOwned>(
    text: Option<String>,
    name: &str,
) -> Result<Option<T>> {
    text.map(|text| from_json(&text, name)).transpose()
}

pub(super) fn into_all<T: Into<U>, U, C: FromIterator<U>>(items: impl IntoIterator<Item = T>) -> C {
    items.into_iter().map(Into::into).collect()
}

macro_rules! same_fields {
    ($($name:ident { $($field:ident),+ })+) => {$(
        impl From<$name> for proto::$name {
            fn from($name { $($field),+ }: $name) -> Self {
                Self { $($field),+ }
            }
        }

        impl From<proto::$name> for $name {
            fn from(proto::$name { $($field),+ }: proto::$name) -> Self {
                Self { $($field),+ }
            }
        }
    )+};
}

same_fields! {
    PushId { sequence, answered_below }
    Task { stage, index }
}

impl From<Version> for proto::Version {
    fn from(version: Version) -> Self {
        let servers = into_all(version.servers().unwrap_or_default().iter().cloned());
        Self { count: version.count(), epoch: version.epoch().map(|epoch| epoch.0), servers }
    }
}

impl From<proto::Version> for Version {
    fn from(proto::Version { count, epoch, servers }: proto::Version) -> Self {
        match epoch {
            Some(epoch) => Self::in_epoch(Epoch(epoch), count),
            None if servers.is_empty() => Self::new(count),
            None => Self::of_servers(servers.into_iter().map(Into::into)),
        }
    }
}

impl From<Place> for proto::Place {
    fn from(Place { index, count, group }: Place) -> Self {
        let [index, count] = [index, count].map(|number| number.try_into().unwrap_or(u32::MAX));
        Self { index, count, group }
    }
}

impl From<proto::Place> for Place {
    fn from(proto::Place { index, count, group }: proto::Place) -> Self {
        Self { index: index as usize, count: count as usize, group }
    }
}

pub(super) fn names(tables: &[TableName]) -> Vec<String> {
    tables.iter().map(ToString::to_string).collect()
}

impl From<Cursor> for proto::Cursor {
    fn from(cursor: Cursor) -> Self {
        let [high, low] = cursor.to_words();
        Self { high, low }
    }
}

impl From<proto::Cursor> for Cursor {
    fn from(proto::Cursor { high, low }: proto::Cursor) -> Self {
        Self::from_words([high, low])
    }
}
