//! A client that compresses its pushes.

use std::sync::Arc;

use ps_coordinator::ParameterServer;
use ps_worker::*;

const CODECS: [Compression; 4] =
    [Compression::F16, Compression::BF16, Compression::Int8, Compression::TopK(0.25)];

fn client(compression: Compression) -> Client {
    let server = Arc::new(ParameterServer::builder().start().unwrap());
    Client::builder(server).compression(compression).join("a").unwrap()
}

fn values(weights: &Weights) -> Vec<f32> {
    weights.values.to_dtype(DType::F32).unwrap().into_vec().unwrap()
}

#[test]
fn what_a_push_lacks_arrives_with_later_ones_for_every_codec_and_kind_of_table() {
    let gradient = Tensor::from((1..=8).map(|number| -1.0 / number as f32).collect::<Vec<_>>())
        .reshape([4, 2])
        .unwrap();
    for codec in CODECS {
        let client = client(codec);
        for (table, dtype, keys) in [
            ("f32", DType::F32, None),
            ("f64", DType::F64, None),
            ("rows", DType::F32, Some([7, 1, 9, 4])),
        ] {
            let zeros = Tensor::zeros(dtype, &[4, 2]);
            let spec = keys.map_or(TableSpec::dense(table, zeros.clone(), Sgd::new(1.0)), |_| {
                TableSpec::rows(table, 2, RowInit::Zeros, Sgd::new(1.0))
            });
            let version = client.create(spec).unwrap();
            let error_after = |values_pushed: Tensor| {
                let gradients = keys.map_or(values_pushed.clone().into(), |keys| {
                    Gradients::rows(keys, values_pushed)
                });
                client.push(table, gradients, &version).unwrap();
                let weights = client
                    .read(keys.map_or(Read::dense(table), |keys| Read::rows(table, keys)))
                    .unwrap();
                values(&weights)
                    .iter()
                    .zip(gradient.as_slice::<f32>().unwrap())
                    .map(|(a, b)| (a + b).abs())
                    .fold(0.0, f32::max)
            };
            assert!(
                error_after(gradient.to_dtype(dtype).unwrap()) > 1e-5,
                "{codec:?} lost nothing of {table}"
            );
            assert!([(); 3].map(|()| error_after(zeros.clone()))[2] < 1e-6, "{codec:?} on {table}");
        }
    }
}

#[test]
fn buffers_of_every_dtype_travel_whole_under_every_codec() {
    for (codec, &dtype) in
        CODECS.into_iter().flat_map(|codec| DType::ALL.iter().map(move |dtype| (codec, dtype)))
    {
        let (client, mut buffer) = (client(codec), Tensor::zeros(dtype, &[3]));
        let version = client.create(TableSpec::buffer("buffer", buffer.clone())).unwrap();
        buffer.as_mut_bytes().fill(0x35);
        client.push("buffer", buffer.clone(), &version).unwrap();
        assert_eq!(client.pull("buffer").unwrap().values, buffer);
    }
}

#[test]
fn a_refused_push_keeps_the_residual_and_adds_nothing_to_it() {
    let client = client(Compression::TopK(0.5));
    let version = client.create(TableSpec::dense("w", vec![0.0_f32; 2], Sgd::new(1.0))).unwrap();
    client.push("w", vec![-4.0_f32, -1.0], &version).unwrap();

    assert!(matches!(
        client.push("w", vec![-9.0_f32, -7.0], Version::new(99)),
        Err(Error::FutureVersion { .. })
    ));
    assert!(matches!(client.push("w", vec![f32::NAN, 0.0], &version), Err(Error::BadValue { .. })));
    assert!(matches!(client.push("w", vec![1.0_f32], &version), Err(Error::WrongLength { .. })));
    assert!(matches!(client.push("w", vec![1.0_f64; 2], &version), Err(Error::WrongDType { .. })));
    assert!(matches!(client.push("v", vec![1.0_f32], &version), Err(Error::UnknownTable { .. })));
    for _ in 0..2 {
        client.push("w", vec![0.0_f32; 2], &version).unwrap();
        assert_eq!(values(&client.pull("w").unwrap()), [4.0, 1.0]);
    }
}

#[test]
fn statistics_count_the_bytes_saved() {
    let client = client(Compression::Int8);
    let version = client.create(TableSpec::dense("w", vec![0.0_f32; 512], Sgd::new(1.0))).unwrap();
    client.push("w", vec![1.0_f32; 512], &version).unwrap();
    let stats = client.stats().unwrap();
    assert_eq!((stats.bytes_pushed, stats.bytes_saved), (520, 2048 - 520));
}
