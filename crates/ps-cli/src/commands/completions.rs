//! `paramserve completions`: prints a shell completion script.

use anyhow::Result;
use clap_complete::Shell;

use crate::output::print;

pub(crate) fn run(shell: Shell, mut grammar: clap::Command) -> Result<()> {
    // Generate into a buffer, because the generator panics if it writes to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut grammar, "paramserve", &mut script);
    print(String::from_utf8(script)?.trim_end())
}
