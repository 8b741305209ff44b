//! The input is a manifest's contents, and after a NUL byte perhaps its first part. Each gets a right
//! checksum, so that the fuzzer reaches what lies behind those.

#![no_main]

use ps_fuzz::{CHECKPOINT, fixture, recover};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [manifest_name, part_name] =
        ["manifest.json", "part-0.safetensors"].map(|name| format!("{CHECKPOINT}/{name}"));
    recover(&[(&manifest_name, input)]);

    let (mut pieces, own) = (input.splitn(2, |&byte| byte == 0), fixture(&part_name));
    let (contents, part) =
        (String::from_utf8_lossy(pieces.next().unwrap()), pieces.next().unwrap_or(&own));
    let digest =
        |part: &[u8]| format!(r#"{{"bytes":{},"crc32":{}}}"#, part.len(), crc32fast::hash(part));
    let contents = contents.replacen(&digest(&own), &digest(part), 1);
    let crc32 = crc32fast::hash(contents.as_bytes());
    let manifest = format!(r#"{{"format_version":1,"crc32":{crc32},"contents":{contents}}}"#);
    recover(&[(&manifest_name, manifest.as_bytes()), (&part_name, part)]);
});
