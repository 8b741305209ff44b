//! Parquet files.

use std::sync::Arc;

use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::reading::{CLEAN, read};

#[test]
fn parquet_reads_as_text_does_and_a_damaged_one_is_an_error() {
    let schema = "message m { required binary tail (UTF8); required binary relation (UTF8); required binary head; }";
    let mut file = SerializedFileWriter::new(
        Vec::new(),
        Arc::new(parse_message_type(schema).unwrap()),
        Arc::default(),
    )
    .unwrap();
    let mut group = file.next_row_group().unwrap();
    for field in (0..3).rev() {
        let values: Vec<ByteArray> =
            CLEAN.lines().map(|line| line.split('\t').nth(field).unwrap().into()).collect();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<ByteArrayType>().write_batch(&values, None, None).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    let bytes = file.into_inner().unwrap();
    assert_eq!(read(&bytes).unwrap(), read(CLEAN).unwrap());
    assert!(read(&bytes[..bytes.len() - 9]).unwrap_err().to_string().contains("Parquet"));
}
