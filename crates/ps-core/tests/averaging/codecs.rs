//! What each codec keeps, what it leaves as the residual, and what it makes of broken bytes.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ps_core::*;

use crate::noise;

const CODECS: [Compression; 4] =
    [Compression::F16, Compression::BF16, Compression::Int8, Compression::TopK(0.03)];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

    #[test]
    fn what_is_sent_and_the_residual_add_up_to_the_values(seed: u64, len in 0..700_usize, power in -44..18_i32) {
        let values: Vec<_> = noise(seed, len).iter().map(|value| value * 10_f64.powi(power) as f32).collect();
        for codec in CODECS {
            let mut residual = values.clone();
            let sent = codec.compress(&mut residual)?.decompress()?;
            prop_assert_eq!(sent.len(), len);
            for ((value, sent), residual) in values.iter().zip(sent).zip(residual) {
                prop_assert!((sent + residual - value).abs() <= value.abs() * f32::EPSILON, "{codec:?}");
            }
        }
    }

    #[test]
    fn any_bytes_give_the_right_count_of_values_or_an_error(bytes: Vec<u8>, len in 0..60_usize) {
        for codec in [Codec::F16, Codec::BF16, Codec::Int8, Codec::Sparse] {
            let values = Compressed { codec, shape: vec![len], bytes: bytes.clone().into() }.decompress();
            prop_assert!(values.is_err() || values?.len() == len);
        }
    }
}

#[test]
fn each_codec_has_its_stated_size_and_precision() {
    let expected =
        [(2.0, 2_f32.powi(-12)), (2.0, 2_f32.powi(-9)), (3.9, 0.5 / 127.0), (16.6, 0.975)];
    for (codec, (ratio, error)) in CODECS.into_iter().zip(expected) {
        let mut values = noise(1, 100_000);
        let bytes = codec.compress(&mut values).unwrap().bytes.len();
        assert!(400_000.0 / bytes as f64 >= ratio, "{codec:?}: {bytes}");
        assert!(values.iter().all(|residual| residual.abs() <= error * 1.001), "{codec:?}");
    }
}

#[test]
fn top_k_sends_the_largest_and_no_more_when_values_tie() {
    let mut values = [1.0, -3.0, 1.0, 1.0, 0.5];
    let sent = Compression::TopK(0.4).compress(&mut values).unwrap();
    assert_eq!(
        (sent.decompress().unwrap(), values),
        (vec![1.0, -3.0, 0.0, 0.0, 0.0], [0.0, 0.0, 1.0, 1.0, 0.5])
    );
}

#[test]
fn no_codec_hides_a_nan() {
    assert!(CODECS.iter().all(|codec| codec.compress(&mut [1.0, f32::NAN]).is_err()));
}
