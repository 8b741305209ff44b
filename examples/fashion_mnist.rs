//! A candle network, trained by several workers on Fashion-MNIST.
//!
//! ```text
//! cargo run --release --example fashion_mnist -- [FOLDER]
//! ```
//!
//! The folder holds the four IDX files, gzipped or not; Debian's `dataset-fashion-mnist` puts them
//! in `/usr/share/datasets/fashion-mnist`. Without a folder it trains on generated images.
//!
//! Candle computes the gradients. The weights and the optimizer live on the server.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor, Var};
use clap::Parser;
use flate2::read::GzDecoder;
use ps_coordinator::ParameterServer;
use ps_worker::{
    AdamW, Batch, Client, Model, Rates, Schedule, Step, TableName, TableSpec, TableView, Worker,
    WorkerConfig, seed,
};

const SIDE: usize = 28;
const PIXELS: usize = SIDE * SIDE;
const MEAN_PIXEL: f32 = 0.29;
const HIDDEN: usize = 128;
const CLASSES: usize = 10;
const BATCH_SIZE: usize = 128;
const MAX_FILE_BYTES: u64 = 1 << 30;

const LAYERS: [(&str, &[usize]); 4] = [
    ("hidden.weight", &[PIXELS, HIDDEN]),
    ("hidden.bias", &[HIDDEN]),
    ("output.weight", &[HIDDEN, CLASSES]),
    ("output.bias", &[CLASSES]),
];

/// Trains a two-layer network through a parameter server.
#[derive(Parser)]
struct Options {
    /// The folder with the IDX files [default: generated images]
    folder: Option<PathBuf>,
    /// The worker threads
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    workers: u8,
    /// The passes over the training images
    #[arg(long, default_value_t = 10)]
    epochs: u32,
}

struct Image {
    pixels: Vec<u8>,
    class: u8,
}

/// The class scores of each image.
fn forward<'a>(layers: &[Tensor], images: impl Iterator<Item = &'a Image>) -> Result<Tensor> {
    let pixels: Vec<f32> = images
        .flat_map(|image| &image.pixels)
        .map(|&pixel| f32::from(pixel) / 255.0 - MEAN_PIXEL)
        .collect();
    let input = Tensor::from_vec(pixels, ((), PIXELS), &Device::Cpu)?;
    let hidden = input.matmul(&layers[0])?.broadcast_add(&layers[1])?.relu()?;
    Ok(hidden.matmul(&layers[2])?.broadcast_add(&layers[3])?)
}

fn to_candle(weights: &ps_worker::Tensor) -> Result<Tensor> {
    Ok(Tensor::from_slice(weights.as_slice::<f32>()?, weights.shape(), &Device::Cpu)?)
}

struct Network {
    schedule: Schedule,
}

impl Model for Network {
    type Sample = Image;
    type Error = anyhow::Error;

    fn tables(&self) -> Vec<TableSpec> {
        let table = |(name, shape): (&str, &[usize])| {
            let mut initial = ps_worker::Tensor::zeros(ps_worker::DType::F32, shape);
            if let ([inputs, _], Ok(values)) = (shape, initial.as_mut_slice::<f32>()) {
                for (index, value) in (0..).zip(values) {
                    *value = (2.0 * uniform(seed::derive_named(0, name), index) - 1.0)
                        / (*inputs as f32).sqrt();
                }
            }
            TableSpec::dense(name, initial, AdamW::default())
        };
        LAYERS.map(table).into()
    }

    fn rates(&self, _: &TableName, step: Step) -> Rates {
        Rates::default().learning_rate(self.schedule.rate(step))
    }

    fn gradients(&mut self, batch: &Batch<Image>, tables: &mut [TableView]) -> Result<f64> {
        let variable =
            |table: &TableView| Ok(Var::from_tensor(&to_candle(table.weights())?)?.into_inner());
        let layers = tables.iter().map(variable).collect::<Result<Vec<_>>>()?;
        let classes =
            Tensor::from_iter(batch.samples().map(|image| u32::from(image.class)), &Device::Cpu)?;
        let loss = candle_nn::loss::cross_entropy(&forward(&layers, batch.samples())?, &classes)?;

        let gradients = loss.backward()?;
        for (table, layer) in tables.iter_mut().zip(&layers) {
            let gradient = gradients.get(layer).context("every layer takes part in the loss")?;
            table
                .weights_and_gradient::<f32>()?
                .1
                .copy_from_slice(&gradient.flatten_all()?.to_vec1()?);
        }
        Ok(loss.to_dtype(DType::F64)?.to_scalar()?)
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let (train, test) = match &options.folder {
        Some(folder) => (read(folder, "train")?, read(folder, "t10k")?),
        None => (generate(0..5000), generate(5000..6000)),
    };
    println!("test accuracy {:.2}%", 100.0 * train_and_test(&options, train, &test)?);
    Ok(())
}

fn train_and_test(options: &Options, train: Vec<Image>, test: &[Image]) -> Result<f64> {
    let server = Arc::new(ParameterServer::builder().start()?);
    let (train, epochs): (Arc<[Image]>, u64) = (train.into(), options.epochs.into());
    let steps = epochs * train.len().div_ceil(BATCH_SIZE) as u64;
    let schedule = Schedule::cosine(2e-3, 0.0, steps - steps / 20).warm_up(steps / 20);

    let spawn = |number: usize| {
        let config = WorkerConfig::new(number).job("fashion").batch_size(BATCH_SIZE).epochs(epochs);
        Worker::with_model(config, server.clone(), train.clone(), Network { schedule }).spawn()
    };
    for (number, worker) in
        (0..options.workers.into()).map(spawn).collect::<Vec<_>>().into_iter().enumerate()
    {
        let history = worker.join()?;
        let loss = history.last().map(|loss| format!(", last loss {loss:.3}")).unwrap_or_default();
        eprintln!("worker {number}: {} steps{loss}", history.steps.len());
    }

    let reader = Client::reader(server)?;
    let layers = LAYERS
        .iter()
        .map(|(name, _)| to_candle(&reader.pull(*name)?.values))
        .collect::<Result<Vec<_>>>()?;
    let guesses: Vec<u32> = forward(&layers, test.iter())?.argmax(1)?.to_vec1()?;
    let right =
        guesses.iter().zip(test).filter(|(guess, image)| **guess == u32::from(image.class)).count();
    Ok(right as f64 / test.len() as f64)
}

fn read(folder: &Path, split: &str) -> Result<Vec<Image>> {
    let pixels = read_idx(&folder.join(format!("{split}-images-idx3-ubyte")), &[SIDE, SIDE])?;
    let classes = read_idx(&folder.join(format!("{split}-labels-idx1-ubyte")), &[])?;
    ensure!(
        pixels.len() == classes.len() * PIXELS && !classes.is_empty(),
        "the {split} files need one label for each image"
    );
    ensure!(
        classes.iter().all(|&class| usize::from(class) < CLASSES),
        "the {split} labels must be below {CLASSES}"
    );
    Ok(pixels
        .chunks(PIXELS)
        .zip(classes)
        .map(|(pixels, class)| Image { pixels: pixels.into(), class })
        .collect())
}

/// The bytes of an IDX file, or of its `.gz`, whose items have the shape `item`.
fn read_idx(path: &Path, item: &[usize]) -> Result<Vec<u8>> {
    let plain = File::open(path).map(|file| Box::new(file) as Box<dyn Read>);
    let file = plain.or_else(|_| {
        File::open(path.with_extension("gz")).map(|file| Box::new(GzDecoder::new(file)) as _)
    });
    let mut bytes = Vec::new();
    let read = file.and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}, or its .gz", path.display()))?;

    // The header is big-endian words: the type and the rank, the number of items, and their shape.
    let (header, data) = bytes.split_at(bytes.len().min(4 * (2 + item.len())));
    let words: Vec<usize> =
        header.as_chunks().0.iter().map(|word| u32::from_be_bytes(*word) as usize).collect();
    let expected =
        [&[0x801 + item.len(), data.len() / item.iter().product::<usize>()], item].concat();
    ensure!(
        words == expected,
        "{} is not a whole IDX file, below 1 GiB, of bytes in items of shape {item:?}",
        path.display()
    );
    Ok(data.into())
}

/// Each class is a faint pattern of its own under heavy noise.
fn generate(numbers: std::ops::Range<u64>) -> Vec<Image> {
    let image = |number: u64| {
        let class = number % CLASSES as u64;
        let pixel = |index| (25.0 * uniform(!class, index) + 125.0 * uniform(number, index)) as u8;
        Image { pixels: (0..PIXELS as u64).map(pixel).collect(), class: class as u8 }
    };
    numbers.map(image).collect()
}

/// A repeatable value from 0 to 1.
fn uniform(seed: u64, index: u64) -> f32 {
    seed::derive(seed, index) as f32 / u64::MAX as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_learns_the_generated_classes() {
        let accuracy = train_and_test(
            &Options::parse_from(["example"]),
            generate(0..5000),
            &generate(5000..5500),
        )
        .unwrap();
        assert!(accuracy > 0.8, "{accuracy}");
    }
}
