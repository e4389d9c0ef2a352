//! The exit code and output of a finished command, with assertions on them.

use std::process::{Command, Output};

use serde_json::Value;

use crate::support::{decode_output, run_with_stdin};

/// `stdout` and `stderr` have no trailing newline.
pub struct CommandOutput {
    /// The value is -1 if a signal killed the command.
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        Self {
            exit_code: output.status.code().unwrap_or(-1),
            stdout: decode_output(&output.stdout),
            stderr: decode_output(&output.stderr),
        }
    }
}

impl CommandOutput {
    /// Runs `command` with an empty stdin, and waits for it to exit.
    #[track_caller]
    pub fn capture(command: &mut Command) -> Self {
        Self::capture_with_stdin(command, "")
    }

    #[track_caller]
    pub fn capture_with_stdin(command: &mut Command, stdin: &str) -> Self {
        run_with_stdin(command, stdin.as_bytes()).into()
    }

    /// Asserts that the exit code is 0, and returns stdout.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert_eq!(self.exit_code, 0, "{}", self.join_streams());
        self.stdout
    }

    /// Asserts that the exit code is 0, and parses stdout as JSON.
    #[track_caller]
    pub fn expect_json(self) -> Value {
        assert_eq!(self.exit_code, 0, "{}", self.join_streams());
        self.parse_json()
    }

    /// Asserts that the exit code is not 0, and returns stdout and stderr.
    #[track_caller]
    pub fn expect_failure(self) -> String {
        assert_ne!(self.exit_code, 0, "{}", self.join_streams());
        self.join_streams()
    }

    /// Asserts that the exit code is `expected`, and returns stdout and stderr.
    #[track_caller]
    pub fn expect_exit_code(self, expected: i32) -> String {
        assert_eq!(self.exit_code, expected, "{}", self.join_streams());
        self.join_streams()
    }

    /// Parses stdout as JSON, regardless of the exit code.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("stdout is not JSON: {error}\n{}", self.join_streams()),
        }
    }

    /// Returns stdout and stderr, separated by a newline.
    pub fn join_streams(&self) -> String {
        format!("{}\n{}", self.stdout, self.stderr)
    }
}
