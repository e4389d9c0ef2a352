//! Runs a command to completion and captures its exit code, stdout and stderr.

use std::fmt::{self, Display, Formatter};
use std::process::Command;

use crate::support::{decode_output, run_with_stdin};

pub trait CaptureOutput {
    /// Runs the command with `input` on stdin, and returns its output whether or not the command succeeds.
    fn capture_output_with_stdin(&mut self, input: &[u8]) -> CommandOutput;

    /// Runs the command with an empty stdin, and returns its output whether or not the command succeeds.
    #[track_caller]
    fn capture_output(&mut self) -> CommandOutput {
        self.capture_output_with_stdin(b"")
    }
}

impl CaptureOutput for Command {
    #[track_caller]
    fn capture_output_with_stdin(&mut self, input: &[u8]) -> CommandOutput {
        let output = run_with_stdin(self, input);
        let args: Vec<_> = self.get_args().collect();

        CommandOutput {
            exit_code: output.status.code(),
            stdout: decode_output(&output.stdout),
            stderr: decode_output(&output.stderr),
            command_line: format!("{:?} {args:?}", self.get_program()),
        }
    }
}

/// The result of a finished command. Trailing newlines are removed from `stdout` and `stderr`.
#[derive(Debug)]
#[must_use]
pub struct CommandOutput {
    /// `None` if a signal killed the command.
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    command_line: String,
}

impl CommandOutput {
    pub fn is_success(&self) -> bool {
        self.exit_code == Some(0)
    }

    /// Asserts that the command succeeded, and returns its stdout.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert!(self.is_success(), "{self}");
        self.stdout
    }

    /// Asserts that the command failed, and returns its stdout followed by its stderr.
    #[track_caller]
    pub fn expect_failure(self) -> String {
        assert!(!self.is_success(), "{self}");
        format!("{}\n{}", self.stdout, self.stderr)
    }
}

impl Display for CommandOutput {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let Self { exit_code, stdout, stderr, command_line } = self;
        write!(formatter, "{command_line} exited with code {exit_code:?}\n{stdout}\n{stderr}")
    }
}
