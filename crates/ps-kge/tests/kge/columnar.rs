//! Parquet files.

use std::sync::Arc;

use parquet::basic::{BrotliLevel, Compression};
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, FixedLenByteArrayType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;

use crate::reading::{CLEAN, read};

/// A file with these `columns`, which `write` fills by their numbers.
fn parquet(
    columns: &str,
    write: impl Fn(usize, &mut SerializedColumnWriter<'_>) -> parquet::errors::Result<usize>,
) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(&format!("message m {{ {columns} }}")).unwrap());
    let brotli =
        WriterProperties::builder().set_compression(Compression::BROTLI(BrotliLevel::default()));
    let mut file = SerializedFileWriter::new(Vec::new(), schema, brotli.build().into()).unwrap();
    let (mut group, mut number) = (file.next_row_group().unwrap(), 0);
    while let Some(mut column) = group.next_column().unwrap() {
        write(number, &mut column).unwrap();
        column.close().unwrap();
        number += 1;
    }
    group.close().unwrap();
    file.into_inner().unwrap()
}

#[test]
fn parquet_reads_as_text_does_and_a_damaged_one_is_an_error() {
    let columns =
        "required binary tail (UTF8); required binary relation (UTF8); required binary head;";
    let bytes = parquet(columns, |number, column| {
        let values: Vec<ByteArray> =
            CLEAN.lines().map(|line| line.split('\t').nth(2 - number).unwrap().into()).collect();
        column.typed::<ByteArrayType>().write_batch(&values, None, None)
    });
    assert_eq!(read(&bytes).unwrap(), read(CLEAN).unwrap());
    assert!(read(&bytes[..bytes.len() - 9]).unwrap_err().to_string().contains("Parquet"));
}

#[test]
fn whole_floats_are_integer_ids() {
    let bytes =
        parquet("required int64 head; required double tail;", |number, column| match number {
            0 => column.typed::<Int64Type>().write_batch(&[1, 2, 3], None, None),
            _ => column.typed::<DoubleType>().write_batch(&[2.0, 1e15, f64::NAN], None, None),
        });
    assert_eq!(read(bytes).unwrap().labels().entities, ["1", "2", "1000000000000000"]);
}

#[test]
fn the_members_of_a_struct_are_columns() {
    let columns = "required int64 head; required int64 tail; required group about { required int64 negated; }";
    let bytes = parquet(columns, |number, column| {
        column.typed::<Int64Type>().write_batch(&[[1, 2], [2, 1], [0, 1]][number], None, None)
    });
    assert!(read(bytes).unwrap_err().to_string().contains("--false-if about.negated=1"));
}

#[test]
fn binary_ids_stay_distinct() {
    let columns = "required binary head; required fixed_len_byte_array(16) tail (UUID);";
    let bytes = parquet(columns, |number, column| match number {
        0 => column.typed::<ByteArrayType>().write_batch(
            &[vec![0xfe].into(), vec![0xff].into()],
            None,
            None,
        ),
        _ => column.typed::<FixedLenByteArrayType>().write_batch(
            &[vec![0xab; 16].into(), vec![b'a'; 16].into()],
            None,
            None,
        ),
    });
    assert_eq!(
        read(bytes).unwrap().labels().entities,
        [
            "0xfe",
            "abababab-abab-abab-abab-abababababab",
            "0xff",
            "61616161-6161-6161-6161-616161616161"
        ]
    );
}
