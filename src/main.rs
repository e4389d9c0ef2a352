//! The `vitrine` binary. It runs as the CLI, the operator, a pod's injected containers, or a helper that git or ssh
//! starts.

use std::process::ExitCode;

use vitrine::cli;

fn main() -> ExitCode {
    cli::entrypoints::run_if_invoked_as_helper().unwrap_or_else(cli::main)
}
