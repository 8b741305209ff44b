//! The serialized form of a table's schema, and of the actions on whole tables.

use serde::{Deserialize, Serialize};

use crate::base::{DType, Place, TableName};
use crate::optimizer::Optimizer;
use crate::protocol::{Alteration, Expiry, TableAction};
use crate::table::{Layout, RowInit, TableId, TableSchema};

serialize_as! {
    DType => DTypeFormat,
    TableSchema => TableFormFormat,
    Layout => LayoutFormat,
    RowInit => RowInitFormat,
    TableId => TableIdFormat,
    TableAction => TableActionFormat,
    Alteration => AlterationFormat,
    Expiry => ExpiryFormat,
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
struct TableFormFormat {
    name: TableName,
    layout: Layout,
    optimizer: Option<Optimizer>,
    init: RowInit,
    expiry: Option<u64>,
    #[serde(default, skip_serializing_if = "Place::is_alone")]
    place: Place,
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
struct AlterationFormat {
    optimizer: Option<Optimizer>,
    init: Option<RowInit>,
    expiry: Option<Expiry>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Expiry", rename_all = "snake_case")]
enum ExpiryFormat {
    Never,
    After(u64),
}
