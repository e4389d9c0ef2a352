//! Runs the `vitrine` CLI in a test's namespace, as the cluster administrator.

use std::process::Command;

use super::{CaptureOutput, CommandOutput, Namespace, cluster};

impl Namespace {
    /// Returns the command `vitrine -n NAMESPACE ARGS`. Splits `args` at whitespace.
    pub fn build_vitrine_command(&self, args: &str) -> Command {
        let mut command = cluster::build_command(env!("CARGO_BIN_EXE_vitrine"));
        command.args(["-n", &self.name]).args(args.split_whitespace());
        command
    }

    #[track_caller]
    pub fn run_vitrine(&self, args: &str) -> CommandOutput {
        self.build_vitrine_command(args).capture_output()
    }
}
