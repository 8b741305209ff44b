//! `paramserve completions`.

use anyhow::Result;
use clap_complete::Shell;

use crate::output::print;

pub(crate) fn run(shell: Shell, mut grammar: clap::Command) -> Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut grammar, "paramserve", &mut script);
    print(String::from_utf8(script)?.trim_end())
}
