//! Runs the git binary under a memory limit.
//!
//! The limit is `RLIMIT_DATA`, so an allocation fails and git exits with an error. Git is never OOM-killed, which on
//! cgroup v2 would kill the operator too.

use std::{
    cell::Cell,
    io::{self, Read, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Child, ChildStdout, Command, ExitStatus, Stdio},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec},
    process::{Pid, Resource, Rlimit, Signal},
};

use crate::{
    error::{Failure, Reason},
    git::command::build_isolated_command,
    remote::{Quotas, StderrCapture, TaskContext},
    snapshot::is_transient_error_message,
    util::{quantity::format_mebibytes, text},
};

/// What git prints when it reaches the memory limit.
const OUT_OF_MEMORY_MESSAGES: [&str; 5] =
    ["Out of memory", "out of memory", "Cannot allocate memory", "unable to create thread", "over limit"];

/// How much of the end of stdout is searched for error messages.
const STDOUT_TAIL_BYTES: usize = 512;
const BUFFER_BYTES: usize = 64 << 10;

/// How often cancellation is checked while git prints nothing.
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

pub struct MemoryLimitedGit<'a> {
    task: &'a TaskContext,
    memory_limit_bytes: u64,
    is_out_of_memory: Cell<bool>,
    has_reported_corruption: Cell<bool>,
}

impl MemoryLimitedGit<'_> {
    /// Calls [`Self::run_with_memory_limit`] for a `job` that is expected to need little memory.
    pub fn run_with_default_limit<T>(
        task: &TaskContext,
        job: impl FnMut(&MemoryLimitedGit) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        Self::run_with_memory_limit(task, Quotas::MAX_SMALL_JOB_BYTES, job)
    }

    /// Runs `job` with `estimated_bytes` from the memory quota. If git runs out of memory, runs `job` again with the
    /// largest amount that the quota allows.
    pub fn run_with_memory_limit<T>(
        task: &TaskContext,
        estimated_bytes: u64,
        mut job: impl FnMut(&MemoryLimitedGit) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let quotas = &task.remote_context.quotas;
        let mut requested_bytes = estimated_bytes.max(Quotas::MAX_SMALL_JOB_BYTES);

        loop {
            let permit = task.block_on(quotas.acquire_memory(&task.tenant, requested_bytes))?;
            let git = MemoryLimitedGit {
                task,
                memory_limit_bytes: permit.amount(),
                is_out_of_memory: Cell::new(false),
                has_reported_corruption: Cell::new(false),
            };

            match job(&git) {
                Err(_) if git.is_out_of_memory.get() && requested_bytes < quotas.get_max_memory_bytes() => {
                    requested_bytes = quotas.get_max_memory_bytes();
                }
                result => return result,
            }
        }
    }

    /// Builds a git command for the repository at `git_dir`, with threads and caches that fit the memory limit.
    pub fn build_command(&self, git_dir: &Path) -> Command {
        let is_large_job = self.memory_limit_bytes > Quotas::MAX_SMALL_JOB_BYTES;
        let thread_count = if is_large_job { 2 } else { 1 };
        let cache_size = if is_large_job { "32m" } else { "16m" };

        let mut command = build_isolated_command(git_dir);
        // `RLIMIT_DATA` is set only after git has started. `GIT_ALLOC_LIMIT` applies until then.
        command.env("GIT_ALLOC_LIMIT", self.memory_limit_bytes.to_string());
        command.args(["-c", &format!("pack.threads={thread_count}")]);
        for setting in ["core.deltaBaseCacheLimit", "pack.windowMemory", "pack.deltaCacheSize"] {
            command.args(["-c", &format!("{setting}={cache_size}")]);
        }
        command
    }

    /// Runs `command` and copies its stdout to `output`. If git fails for a reason other than memory, I/O or a signal,
    /// `stderr_to_failure` builds the failure.
    pub fn run(
        &self,
        command: &mut Command,
        output: &mut dyn Write,
        stderr_to_failure: impl FnOnce(String) -> Failure,
    ) -> Result<(), Failure> {
        let mut stderr = StderrCapture::attach(command)?;
        let mut child = command.process_group(0).stdout(Stdio::piped()).spawn()?;
        self.apply_memory_limit(&child);

        let copy_result = self.copy_stdout(&mut child, output);
        if copy_result.is_err() {
            let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
        }

        let status = child.wait()?;
        let stdout_tail = copy_result?;
        if status.success() {
            return Ok(());
        }
        Err(self.classify_failure(status, &stderr.read_text(), &stdout_tail, stderr_to_failure))
    }

    /// Returns true if a command failed and git's stderr mentioned repository corruption.
    pub fn has_reported_corruption(&self) -> bool {
        self.has_reported_corruption.get()
    }

    fn apply_memory_limit(&self, child: &Child) {
        let limit = Rlimit { current: Some(self.memory_limit_bytes), maximum: Some(self.memory_limit_bytes) };
        // `prlimit` fails only if the child has already exited.
        let _ = rustix::process::prlimit(Some(Pid::from_child(child)), Resource::Data, limit);
    }

    /// Copies the stdout of `child` to `output`, and returns the last [`STDOUT_TAIL_BYTES`] of it.
    fn copy_stdout(&self, child: &mut Child, output: &mut dyn Write) -> Result<Vec<u8>, Failure> {
        let mut stdout = child.stdout.take().ok_or_else(|| io::Error::other("git's stdout is not a pipe"))?;
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut tail = Vec::new();

        loop {
            self.task.check_cancelled()?;
            if !poll_readable(&stdout) {
                continue;
            }

            let length = stdout.read(&mut buffer)?;
            if length == 0 {
                return Ok(tail);
            }
            output.write_all(&buffer[..length])?;
            append_to_tail(&mut tail, &buffer[..length]);
        }
    }

    fn classify_failure(
        &self,
        status: ExitStatus,
        stderr: &str,
        stdout_tail: &[u8],
        stderr_to_failure: impl FnOnce(String) -> Failure,
    ) -> Failure {
        // `git upload-pack` writes the errors of its `pack-objects` child to stdout.
        let all_output = format!("{stderr}{}", String::from_utf8_lossy(stdout_tail));
        if indicates_out_of_memory(&all_output) {
            self.is_out_of_memory.set(true);
            let limit = format_mebibytes(self.memory_limit_bytes);
            return Reason::LimitExceeded.with_message(format!(
                "git needs more than {limit} of memory; raise the operator's resources.limits.memory"
            ));
        }

        let is_io_error = is_transient_error_message(&all_output);
        if !is_io_error && let Some(signal) = status.signal() {
            return Reason::StorageFailed.with_message(format!("git was terminated by signal {signal}"));
        }

        let stderr = text::to_single_line(stderr);
        self.has_reported_corruption.set(stderr.contains("corrupt"));
        if is_io_error {
            return Reason::StorageFailed.with_message(format!("git failed: {stderr}"));
        }
        stderr_to_failure(stderr)
    }
}

fn indicates_out_of_memory(git_output: &str) -> bool {
    OUT_OF_MEMORY_MESSAGES.iter().any(|message| git_output.contains(message))
}

/// Appends `chunk` to `tail`, and keeps only the last [`STDOUT_TAIL_BYTES`].
fn append_to_tail(tail: &mut Vec<u8>, chunk: &[u8]) {
    tail.extend(&chunk[chunk.len().saturating_sub(STDOUT_TAIL_BYTES)..]);
    tail.drain(..tail.len().saturating_sub(STDOUT_TAIL_BYTES));
}

/// Waits up to [`POLL_INTERVAL`], and returns true if a read from `stdout` would not block.
fn poll_readable(stdout: &ChildStdout) -> bool {
    let mut poll_fds = [PollFd::new(stdout, PollFlags::IN)];
    rustix::event::poll(&mut poll_fds, Some(&POLL_INTERVAL)).is_ok_and(|ready_count| ready_count > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alloc_limit_error_indicates_out_of_memory() {
        assert!(indicates_out_of_memory("fatal: attempting to allocate 9000 over limit 4096"));
    }

    #[test]
    fn bad_object_error_does_not_indicate_out_of_memory() {
        assert!(!indicates_out_of_memory("fatal: bad object HEAD"));
    }

    #[test]
    fn append_to_tail_drops_oldest_bytes() {
        let mut tail = vec![b'a'; STDOUT_TAIL_BYTES];
        append_to_tail(&mut tail, b"end");

        assert_eq!(tail.len(), STDOUT_TAIL_BYTES);
        assert!(tail.ends_with(b"aend"));
    }
}
