//! The `paramserve` command.

fn main() -> std::process::ExitCode {
    ps_cli::run(std::env::args_os()).into()
}
