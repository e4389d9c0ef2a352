//! Runs commands to completion and captures their output.

use std::io::Write;
use std::process::{Command, Output, Stdio};

/// Runs `command` with `input` on stdin, and returns its output regardless of the exit status.
#[track_caller]
pub fn run_with_stdin(command: &mut Command, input: &[u8]) -> Output {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let mut stdin = child.stdin.take().unwrap();

    std::thread::scope(|scope| {
        // A write error is ignored, because the command may exit before it has read all of `input`.
        scope.spawn(move || stdin.write_all(input).ok());
        child.wait_with_output().unwrap()
    })
}

/// Runs `command` with `input` on stdin, and returns its stdout. Panics if the command fails.
#[track_caller]
pub fn run_checked(command: &mut Command, input: &[u8]) -> Vec<u8> {
    let Output { status, stdout, stderr } = run_with_stdin(command, input);
    assert!(
        status.success(),
        "{command:?} failed with {status}\nstdout: {}\nstderr: {}",
        decode_output(&stdout),
        decode_output(&stderr)
    );
    stdout
}

/// Decodes `bytes` as UTF-8, replacing invalid sequences, and removes trailing newlines.
pub fn decode_output(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned()
}

/// Returns a command that runs `program` with the environment and working directory of `command`. The arguments of
/// `command` are not copied.
pub fn build_wrapper_command(command: &Command, program: &str) -> Command {
    let mut wrapper = Command::new(program);
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => wrapper.env(name, value),
            None => wrapper.env_remove(name),
        };
    }

    wrapper.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
    wrapper
}
