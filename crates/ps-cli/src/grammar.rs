//! The grammar of the command line.

use clap::{Parser, Subcommand};

use crate::commands::{
    Devices, Evaluate, Export, Inspect, Predict, Reshard, Serve, Similar, Status, Train,
};

/// A parameter server, and knowledge-graph embeddings trained through it.
#[derive(Debug, Parser)]
#[command(name = "paramserve", version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Train embeddings of a knowledge graph, and score them on its test triples
    Train(Box<Train>),
    /// Score a saved model
    Evaluate(Evaluate),
    /// List a model's best tails, heads or new pairs
    Predict(Predict),
    /// List the entities that a model has nearest to one
    Similar(Similar),
    /// Write a model's embeddings with their names, as TSV and for NumPy
    Export(Export),
    /// Describe a data set, a model or a checkpoint, and verify its checksums
    Inspect(Inspect),
    /// Run a server for workers in other processes
    Serve(Box<Serve>),
    /// Show a server's tables and workers, and whom it is waiting for
    Status(Status),
    /// Spread what some servers have stored over the folders of another number of servers
    Reshard(Reshard),
    /// List the CPU's instruction level and the GPU adapters, and check or time their kernels
    Devices(Devices),
    /// Print the script with which a shell completes this command
    Completions {
        /// For bash, try `source <(paramserve completions bash)`
        shell: clap_complete::Shell,
    },
}
