//! Prints the book's reference of the command line.

use clap_markdown::{MarkdownOptions, help_markdown_command_custom};

fn main() {
    let options = MarkdownOptions::new()
        .title("Commands".into())
        .show_footer(false)
        .show_table_of_contents(false);
    let page = help_markdown_command_custom(&ps_cli::grammar(), &options);
    println!("<!-- Written by scripts/api. -->\n\n{}", page.replace("###### ", "").trim_end());
}
