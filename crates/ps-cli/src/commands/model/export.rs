//! `paramserve export`: writes a saved model's embeddings as TSV and NumPy files.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use ps_kge::SavedModel;

use crate::output::print;

#[derive(Debug, Args)]
pub(crate) struct Export {
    /// The model folder that `train` wrote
    dir: PathBuf,
    /// The output folder [default: DIR/export]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub(crate) fn run(Export { dir, out }: &Export) -> Result<()> {
    let SavedModel { graph, embeddings, .. } = SavedModel::load(dir)?;
    let files =
        embeddings.export(graph.labels(), out.clone().unwrap_or_else(|| dir.join("export")))?;
    files.iter().try_for_each(|file| print(file.display()))
}
