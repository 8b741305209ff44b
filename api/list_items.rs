//! Prints the public items in a file of rustdoc's JSON, one a line.

use anyhow::Context;

/// Of the traits that the compiler implements by itself, those that programs rely on.
const RELIED_ON: [&str; 2] = ["Send for", "Sync for"];

fn main() -> anyhow::Result<()> {
    let path = std::env::args_os().nth(1).context("expected the path of rustdoc's JSON")?;
    let list = |omit_auto_traits| {
        public_api::Builder::from_rustdoc_json(&path)
            .omit_blanket_impls(true)
            .omit_auto_trait_impls(omit_auto_traits)
            .build()
            .map(|api| api.items().map(ToString::to_string).collect::<Vec<_>>())
    };
    let written = list(true)?;
    for item in list(false)? {
        if written.contains(&item) || RELIED_ON.iter().any(|name| item.contains(name)) {
            println!("{item}");
        }
    }
    Ok(())
}
