//! The exact bytes of a journal and of a checkpoint's tensors, spelled out as the book's page on formats does.

use std::path::Path;

use ps_coordinator::*;

use crate::memory_disk::MemoryDisk;
use crate::{call, start, storage};

/// A server that has taken one push of the gradient `[1, 2]` for row 9.
fn after_one_push(disk: &MemoryDisk) -> std::sync::Arc<ParameterServer> {
    let server = start(storage(disk).journal(true), 1).unwrap();
    server.create(TableSpec::rows("t", 2, RowInit::Zeros, Sgd::new(0.5).momentum(0.5))).unwrap();
    let gradient = Gradients::rows([9], vec![1.0_f32, 2.0]);
    let update = GradientUpdate::new("a", "t", gradient, Step(0), Version::new(0));
    call(&server, &Caller::guest("a"), Request::Push(Push::new(Step(0), [update]))).unwrap();
    server
}

fn file(disk: &MemoryDisk, path: &str) -> Vec<u8> {
    disk.files(path)[Path::new(path)].clone()
}

fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32fast::hash(bytes).to_le_bytes()].concat()
}

#[test]
fn a_journal_record_is_a_head_its_json_and_its_values() {
    let disk = MemoryDisk::default();
    let server = after_one_push(&disk);
    let epoch = server.stats().unwrap().epoch.0;
    let json = concat!(
        r#"{"epoch":EPOCH,"changes":[{"step":{"table":0,"rates":{"learning_rate":0.5,"momentum":null,"#,
        r#""weight_decay":null},"terms":[{"scale":1.0,"rows":1}]}}],"notes":[{"stepped":{"pushes":[{"worker":"a","#,
        r#""id":null,"task":null,"clock":1,"versions":[{"epoch":EPOCH,"count":1}]}],"is_round":false}}]}"#
    )
    .replace("EPOCH", &epoch.to_string());
    let values = [&9_u64.to_le_bytes()[..], &1_f32.to_le_bytes(), &2_f32.to_le_bytes()].concat();
    // The start of the server and the table's creation are records 0 and 1.
    let (format_version, number, synced) = (2_u32, 2_u64, 2_u64);
    let head = [
        &b"PSJR"[..],
        &format_version.to_le_bytes(),
        &number.to_le_bytes(),
        &synced.to_le_bytes(),
        &(values.len() as u64).to_le_bytes(),
        &(json.len() as u32).to_le_bytes(),
    ];
    let record =
        [head.concat(), [json.as_bytes(), &values].concat()].map(|part| with_checksum(&part));

    assert!(file(&disk, "/store/journal/from-00000000.log").ends_with(&record.concat()));
    assert_eq!(file(&disk, "/store/journal/synced"), with_checksum(&3_u64.to_le_bytes()));
}

#[test]
fn a_checkpoint_holds_each_row_followed_by_its_optimizer_state() {
    let disk = MemoryDisk::default();
    after_one_push(&disk).checkpoint().unwrap();
    let part = file(&disk, "/store/checkpoint-00000001/part-0.safetensors");

    let (length, rest) = part.split_first_chunk().unwrap();
    let (header, values) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let expected = concat!(
        r#"{"0.live.keys":{"dtype":"U64","shape":[1],"data_offsets":[0,8]},"#,
        r#""0.live.records":{"dtype":"F32","shape":[1,4],"data_offsets":[8,24]}}"#
    );
    assert_eq!(str::from_utf8(header).unwrap().trim_end(), expected);
    let record = [-0.5_f32, -1.0, 1.0, 2.0].map(f32::to_le_bytes);
    assert_eq!(values, [&9_u64.to_le_bytes()[..], record.as_flattened()].concat());
}
