//! `paramserve token`: prints a site's token.

use std::path::PathBuf;

use anyhow::Result;

use crate::flags::{TOKEN_VARIABLE, WrongUsage, credentials};
use crate::output::print;

#[derive(Debug, clap::Args)]
pub(crate) struct Token {
    /// The name under which the site joins
    site: String,
    /// A file with the server's token [default: the variable PARAMSERVE_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

pub(crate) fn run(Token { site, token_file }: &Token) -> Result<()> {
    let missing =
        || WrongUsage(format!("give the server's token, in --token-file or {TOKEN_VARIABLE}"));
    let token = credentials::token(token_file.as_deref(), TOKEN_VARIABLE)?.ok_or_else(missing)?;
    print(token.for_site(site)?.reveal())
}
