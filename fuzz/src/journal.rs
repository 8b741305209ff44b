//! The input is the segment after a checkpoint. It is read as it is, and again with right numbers,
//! sizes and checksums, so that the fuzzer reaches what lies behind those.

#![no_main]

use ps_fuzz::recover;

const FIRST: u64 = 16;
const HEAD_BYTES: usize = 40;

/// A record whose text ends where its braces balance.
fn record(number: u64, body: &[u8]) -> Vec<u8> {
    let mut depths = body.iter().scan(0, |depth, byte| {
        *depth += i32::from(*byte == b'{') - i32::from(*byte == b'}');
        Some(*depth)
    });
    let text = depths.position(|depth| depth == 0).map_or(body.len(), |last| last + 1);
    let counts = [number, number, (body.len() - text) as u64].map(u64::to_le_bytes).concat();
    let head = [b"PSJR", &1_u32.to_le_bytes()[..], &counts, &(text as u32).to_le_bytes()].concat();
    [&head, &crc32fast::hash(&head).to_le_bytes()[..], body, &crc32fast::hash(body).to_le_bytes()]
        .concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let name = format!("journal/from-{FIRST:08}.log");
    recover(&[(&name, input)]);

    let starts = (0..input.len()).filter(|&start| input[start..].starts_with(b"PSJR"));
    let bounds: Vec<_> = starts.chain([input.len()]).collect();
    let bodies = bounds
        .windows(2)
        .filter_map(|pair| input.get(pair[0] + HEAD_BYTES..pair[1].saturating_sub(4)));
    let mended: Vec<u8> =
        (FIRST..).zip(bodies).flat_map(|(number, body)| record(number, body)).collect();
    recover(&[(&name, &mended)]);
});
