//! Defines the top-level command and its subcommands.

use clap::{Parser, Subcommand};

use crate::commands::model::{evaluate, export, predict, score, similar};
use crate::commands::{devices, inspect, promote, reshard, rewind, serve, status, token, train};

/// A parameter server, with a trainer for knowledge-graph embeddings.
#[derive(Debug, Parser)]
#[command(name = "paramserve", version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Train knowledge-graph embeddings, and evaluate them on the test triples
    Train(Box<train::Train>),
    /// Evaluate a saved model on test triples
    Evaluate(evaluate::Evaluate),
    /// Predict the most likely tails, heads or new pairs of a relation, or the relations between two entities
    Predict(predict::Predict),
    /// Give each triple of a file its score, probability and rank
    Score(score::Score),
    /// List the entities most similar to a given entity
    Similar(similar::Similar),
    /// Export a model's embeddings and their names as TSV and NumPy files
    Export(export::Export),
    /// Describe a data set, a model or a checkpoint, and verify its checksums
    Inspect(inspect::Inspect),
    /// Run a parameter server for workers in other processes
    Serve(Box<serve::Serve>),
    /// Show a server's tables and workers, and which workers it is waiting for
    Status(status::Status),
    /// Make a standby the primary, and fence the old one
    Promote(promote::Promote),
    /// Print a site's token, with which it can take part in rounds under its name and do nothing else
    Token(token::Token),
    /// Redistribute the stored state of servers over a different number of servers
    Reshard(reshard::Reshard),
    /// Take a stopped group of servers back to its latest common checkpoint
    Rewind(rewind::Rewind),
    /// List the CPU's SIMD level and the GPU adapters, and check or benchmark GPU kernels
    Devices(devices::Devices),
    /// Print a shell completion script
    Completions {
        /// The shell to complete for. In bash, try `source <(paramserve completions bash)`
        shell: clap_complete::Shell,
    },
}
