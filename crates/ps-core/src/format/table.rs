//! The serialized form of a table's schema, and of the actions on whole tables.

use serde::{Deserialize, Deserializer, Serialize};

use crate::base::{DType, Layout, Place, TableName};
use crate::optimizer::Optimizer;
use crate::protocol::TableAction;
use crate::table::{Alteration, Eviction, RowDType, RowInit, TableId, TableOptions, TableSchema};

serialize_as! {
    DType => DTypeFormat,
    TableSchema => TableSchemaFormat,
    Layout => LayoutFormat,
    RowInit => RowInitFormat,
    TableId => TableIdFormat,
    TableAction => TableActionFormat,
    Alteration => AlterationFormat,
    TableOptions => TableOptionsFormat,
    Eviction => EvictionFormat,
    RowDType => RowDTypeFormat,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DType", rename_all = "lowercase")]
enum DTypeFormat {
    F16,
    BF16,
    F32,
    F64,
    U8,
    I8,
    I16,
    I32,
    I64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TableSchema")]
struct TableSchemaFormat {
    name: TableName,
    layout: Layout,
    optimizer: Option<Optimizer>,
    init: RowInit,
    #[serde(flatten)]
    options: TableOptions,
    #[serde(default, skip_serializing_if = "Place::is_alone")]
    place: Place,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    home: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<TableName>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Layout", rename_all = "snake_case")]
enum LayoutFormat {
    Dense { dtype: DType, shape: Vec<usize> },
    Buffer { dtype: DType, shape: Vec<usize> },
    Rows { width: usize },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RowInit", rename_all = "snake_case")]
enum RowInitFormat {
    Zeros,
    Uniform { bound: f32, seed: u64 },
    Normal { deviation: f32, seed: u64 },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TableId")]
struct TableIdFormat(usize);

#[derive(Serialize, Deserialize)]
#[serde(remote = "TableAction", rename_all = "snake_case")]
enum TableActionFormat {
    Drop(TableName),
    Rename(TableName, TableName),
    Alter(TableName, Alteration),
    Snapshot(String),
    Restore(String),
    DropSnapshot(String),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Alteration", default = "Alteration::default", deny_unknown_fields)]
#[expect(clippy::option_option, reason = "an option is left alone, unset or set")]
struct AlterationFormat {
    optimizer: Option<Optimizer>,
    init: Option<RowInit>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    expire_after: Option<Option<u64>>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    admit_after: Option<Option<u64>>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    max_rows: Option<Option<u64>>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    evict: Option<Option<Eviction>>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    dtype: Option<Option<RowDType>>,
}

/// A new option must be skipped while it is unset, so that tables without it serialize to the same bytes as before.
#[derive(Serialize, Deserialize)]
#[serde(remote = "TableOptions", default = "TableOptions::default", deny_unknown_fields)]
struct TableOptionsFormat {
    #[serde(rename = "expiry", alias = "expire_after")]
    expire_after: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    admit_after: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_rows: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    evict: Option<Eviction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dtype: Option<RowDType>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Eviction", rename_all = "lowercase")]
enum EvictionFormat {
    Lru,
    Lfu,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RowDType", rename_all = "lowercase")]
enum RowDTypeFormat {
    Float32,
    BFloat16,
    Float16,
}

/// Distinguishes a field that is `null` from a field that is omitted.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}
