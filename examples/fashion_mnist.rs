//! A candle network, trained by several workers on Fashion-MNIST.
//!
//! ```text
//! cargo run --release --example fashion_mnist -- [FOLDER]
//! cargo run --release --example fashion_mnist -- [FOLDER] federated [--help]
//! ```
//!
//! The folder holds the four IDX files, gzipped or not; Debian's `dataset-fashion-mnist` puts them
//! in `/usr/share/datasets/fashion-mnist`. Without a folder it trains on generated images.
//!
//! Candle computes the gradients. The weights and the optimizer live on the server, except in the
//! federated mode, where each node trains on images of its own and the server merges the results.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor, Var};
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use flate2::read::GzDecoder;
use ps_coordinator::ParameterServer;
use ps_worker::{
    AdamW, AveragingStrategy, Batch, Call, Client, Compression, Connection, Merge, Model,
    Optimizer, Rates, Reply, Request, Rounds, Schedule, Sgd, Step, TableName, TableSpec, TableView,
    Worker, WorkerConfig, WorkerHandle, seed,
};
use rand::distr::weighted::WeightedIndex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Gamma;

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
    #[command(subcommand)]
    mode: Option<Mode>,
    /// The worker threads [default: 2, or 10 when federated]
    #[arg(long, global = true, value_parser = value_parser!(u8).range(1..))]
    workers: Option<u8>,
    /// The passes over the training images, one in each round [default: 10, or 30 when federated]
    #[arg(long, global = true)]
    epochs: Option<u32>,
    /// How pushes are shrunk
    #[arg(long, global = true)]
    compression: Option<Codec>,
    /// Picks the order of the images, and which worker has which
    #[arg(long, global = true, default_value_t = 0)]
    seed: u64,
}

#[derive(Subcommand)]
enum Mode {
    /// Gives each worker its own mix of classes, and trains in rounds
    Federated(Federated),
}

#[derive(Args)]
struct Federated {
    /// How the workers' models are merged
    #[arg(long, default_value = "mean")]
    strategy: Strategy,
    /// How many workers send -10 times their change
    #[arg(long, default_value_t = 0, conflicts_with = "compression")]
    liars: usize,
}

/// The robust ones allow for liars among a fifth of the workers.
#[derive(Clone, Copy, ValueEnum)]
enum Strategy {
    Mean,
    Median,
    TrimmedMean,
    Krum,
    MultiKrum,
    Diloco,
}

#[derive(Clone, Copy, ValueEnum)]
enum Codec {
    F16,
    Bf16,
    Int8,
    /// The largest 3%
    TopK,
}

impl Options {
    fn config(&self, worker: usize) -> WorkerConfig {
        let mut config = WorkerConfig::new(worker).seed(self.seed);
        config.compression = self.compression.map(|codec| match codec {
            Codec::F16 => Compression::F16,
            Codec::Bf16 => Compression::BF16,
            Codec::Int8 => Compression::Int8,
            Codec::TopK => Compression::TopK(0.03),
        });
        config
    }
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
    optimizer: Optimizer,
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
            TableSpec::dense(name, initial, self.optimizer)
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

type Running = (Arc<ParameterServer>, Vec<WorkerHandle>);

/// The workers share all images, and push the gradient of each batch.
fn start_shared(options: &Options, train: Vec<Image>) -> Result<Running> {
    let server = Arc::new(ParameterServer::builder().start()?);
    let train: Arc<[Image]> = train.into();
    let spawn = |number: usize| {
        let config = options
            .config(number)
            .epochs(options.epochs.unwrap_or(10).into())
            .job("fashion")
            .batch_size(BATCH_SIZE);
        let steps = config.epochs * train.len().div_ceil(BATCH_SIZE) as u64;
        let schedule = Schedule::cosine(2e-3, 0.0, steps - steps / 20).warm_up(steps / 20);
        let network = Network { optimizer: AdamW::default().into(), schedule };
        Worker::with_model(config, server.clone(), train.clone(), network).spawn()
    };
    let workers = (0..options.workers.unwrap_or(2).into()).map(spawn).collect();
    Ok((server, workers))
}

/// Each worker keeps its images, and pushes what a pass over them has changed.
fn start_federated(options: &Options, federated: &Federated, train: Vec<Image>) -> Result<Running> {
    let nodes = usize::from(options.workers.unwrap_or(10));
    ensure!(federated.liars <= nodes, "there cannot be more liars than the {nodes} workers");
    let faulty = nodes / 5;
    let merge: Merge = match federated.strategy {
        Strategy::Mean => AveragingStrategy::Federated.into(),
        Strategy::Median => AveragingStrategy::Median.into(),
        Strategy::TrimmedMean => AveragingStrategy::TrimmedMean { trim: 0.2 }.into(),
        Strategy::Krum => AveragingStrategy::Krum { faulty }.into(),
        Strategy::MultiKrum => AveragingStrategy::MultiKrum { faulty, keep: nodes - faulty }.into(),
        Strategy::Diloco => Merge::diloco(),
    };
    let rounds = Rounds::new(nodes, merge).max_rounds(options.epochs.unwrap_or(30).into());
    let server = Arc::new(ParameterServer::builder().consistency(rounds).start()?);
    let spawn = |(number, images): (usize, Vec<Image>)| {
        let link = Link { server: server.clone(), lies: number < federated.liars };
        let network =
            Network { optimizer: Sgd::default().into(), schedule: Schedule::constant(0.1) };
        Worker::with_model(options.config(number).batch_size(32), link, images, network).spawn()
    };
    let workers = deal(train, nodes, options.seed)?.into_iter().enumerate().map(spawn).collect();
    Ok((server, workers))
}

/// Deals each class to the nodes in shares drawn from Dirichlet(0.5), which are normalised gammas.
fn deal(images: Vec<Image>, nodes: usize, seed: u64) -> Result<Vec<Vec<Image>>> {
    let (mut random, gamma) = (Xoshiro256PlusPlus::seed_from_u64(seed), Gamma::new(0.5_f64, 1.0)?);
    let shares = |_| WeightedIndex::new((&mut random).sample_iter(gamma).take(nodes));
    let shares: Vec<_> = (0..CLASSES).map(shares).collect::<Result<_, _>>()?;
    let mut hands: Vec<_> = (0..nodes).map(|_| Vec::new()).collect();
    for image in images {
        hands[random.sample(&shares[usize::from(image.class)])].push(image);
    }
    Ok(hands)
}

/// A node's way to the server, on which a liar's updates are turned round and scaled up.
struct Link {
    server: Arc<ParameterServer>,
    lies: bool,
}

impl Connection for Link {
    fn submit(&self, mut call: Call, reply: Reply) {
        if let (Request::Push(push), true) = (&mut call.request, self.lies) {
            for update in &mut push.updates {
                if let ps_worker::Gradients::Dense(change) = &mut update.gradients {
                    change
                        .as_mut_slice::<f32>()
                        .into_iter()
                        .flatten()
                        .for_each(|value| *value *= -10.0);
                }
            }
        }
        self.server.submit(call, reply);
    }
}

fn train_and_test(options: &Options, train: Vec<Image>, test: &[Image]) -> Result<f64> {
    let (server, workers) = match &options.mode {
        Some(Mode::Federated(federated)) => start_federated(options, federated, train)?,
        None => start_shared(options, train)?,
    };
    for (number, worker) in workers.into_iter().enumerate() {
        let history = worker.join()?;
        let loss = history.last().map(|loss| format!(", last loss {loss:.3}")).unwrap_or_default();
        eprintln!("worker {number}: {} steps{loss}", history.steps.len());
    }
    let stats = server.stats()?;
    let (pushed, whole) =
        (stats.bytes_pushed as f64, (stats.bytes_pushed + stats.bytes_saved) as f64);
    eprintln!("pushed {:.1} MB, {:.2} times less than whole tensors", pushed / 1e6, whole / pushed);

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

    fn accuracy(arguments: &str) -> Result<f64> {
        let options = Options::parse_from(format!("example {arguments}").split_whitespace());
        train_and_test(&options, generate(0..5000), &generate(5000..5500))
    }

    #[test]
    fn it_learns_the_generated_classes() {
        assert!(accuracy("").unwrap() > 0.8);
    }

    #[test]
    fn liars_ruin_the_mean_but_not_a_robust_strategy() {
        assert!(!accuracy("federated --liars 2 --epochs 5").is_ok_and(|accuracy| accuracy > 0.3));
        assert!(accuracy("federated --liars 2 --strategy multi-krum").unwrap() > 0.7);
    }
}
