//! The operations that the setup and the refresh share: locking the run directory, writing files atomically, and
//! retrying a transfer.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use super::{
    context_file::{render_agents_md, render_claude_md},
    layout::{AGENTS_FILE, CLAUDE_FILE, RunDir, STATE_FILE},
    state::RunState,
};
use crate::{
    error::{Failure, FailureSubject, RetryPolicy},
    git::url_alias::UserRules,
    snapshot::{CachePolicy, OmittedPaths, Stream, WriteMode, unpack},
    util::{
        Name,
        fs::{remove_all, replace_atomically},
    },
};

/// Bounds the memory use of a setup or a refresh, independent of the number of imports.
pub const MAX_CONCURRENT_TREE_WRITES: usize = 6;
/// Includes the first attempt.
const MAX_TRANSFER_ATTEMPTS: usize = 3;

/// Sets up and refreshes a run directory with data from the [`super::Backend`] `B`.
pub struct RunDirWriter<B> {
    pub run_dir: RunDir,
    pub backend: B,
    /// The permissions of the imports, the context files and `run.json`.
    pub import_write_mode: WriteMode,
    /// True if this process runs as the workload's user on that user's machine, so that user's git configuration
    /// applies to the clone.
    pub uses_user_git_config: bool,
    /// The user's URL rewrite rules. Empty in a pod, where the sidecar cannot read the workload's git configuration.
    pub user_rules: UserRules,
    /// True if the volume outlives the node, so files must be synced before `run.json` or a journal refers to them.
    pub is_durable: bool,
}

impl<B> RunDirWriter<B> {
    /// Blocks until no other thread or process is modifying the run directory. The lock is released when the returned
    /// file is closed, including when the process is killed.
    pub(super) fn acquire_lock(&self) -> io::Result<File> {
        let private_dir = self.run_dir.get_private_dir();
        fs::create_dir_all(&private_dir)?;

        let lock_file = File::options().create(true).append(true).open(private_dir.join("lock"))?;
        lock_file.lock()?;
        Ok(lock_file)
    }

    /// Writes the context files and then `run.json`.
    pub(super) fn write_state_files(&self, state: &RunState) -> io::Result<()> {
        let root = self.run_dir.root();
        self.write_atomically(&root.join(AGENTS_FILE), render_agents_md(&self.run_dir, state).as_bytes())?;
        self.write_atomically(&root.join(CLAUDE_FILE), render_claude_md(&self.run_dir, state).as_bytes())?;

        let json = serde_json::to_string_pretty(state)? + "\n";
        self.write_atomically(&root.join(STATE_FILE), json.as_bytes())
    }

    /// Replaces `path` with a rename, unless it already contains `content`.
    /// The caller must hold the lock, because all calls use the same temporary file.
    pub(super) fn write_atomically(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        if fs::read(path).is_ok_and(|old_content| old_content == content) {
            return Ok(());
        }

        let temporary_path = self.run_dir.get_private_dir().join("next");
        remove_all(&temporary_path)?;
        let mode = self.import_write_mode.get_file_mode();
        replace_atomically(path, &temporary_path, |temporary_path| {
            let mut file = File::options().write(true).create_new(true).mode(mode).open(temporary_path)?;
            file.write_all(content)?;
            if self.is_durable {
                file.sync_all()?;
            }
            Ok(())
        })
    }

    /// Flushes the run directory's file system to disk. Does nothing unless `is_durable` is true.
    pub(super) fn sync_filesystem(&self) -> io::Result<()> {
        if self.is_durable {
            rustix::fs::syncfs(File::open(self.run_dir.root())?)?;
        }
        Ok(())
    }
}

/// Replaces anything at `path` with an empty directory.
pub fn recreate_dir(path: &Path, write_mode: WriteMode) -> io::Result<()> {
    remove_all(path)?;
    fs::DirBuilder::new().recursive(true).mode(write_mode.get_directory_mode()).create(path)
}

/// Calls `transfer`, and calls it again if it fails with [`RetryPolicy::Retry`], as it does for a truncated
/// or corrupt stream. A retry must bypass all caches.
pub fn retry_transfer<T>(transfer: impl Fn(CachePolicy) -> Result<T, Failure>) -> Result<T, Failure> {
    let mut attempt_count = 0;
    loop {
        let cache_policy = if attempt_count == 0 { CachePolicy::Use } else { CachePolicy::Bypass };
        attempt_count += 1;
        match transfer(cache_policy) {
            Err(failure) if failure.retry_policy == RetryPolicy::Retry && attempt_count < MAX_TRANSFER_ATTEMPTS => {}
            result => return result,
        }
    }
}

/// Writes the full snapshot of the import `name`, from the stream that `open_stream` returns.
pub fn write_import(
    run_dir: &RunDir,
    name: &Name,
    write_mode: WriteMode,
    open_stream: impl Fn(CachePolicy) -> Result<Stream, Failure>,
) -> Result<OmittedPaths, Failure> {
    let snapshot_dir = run_dir.get_snapshot_dir(name);
    let result = retry_transfer(|cache_policy| {
        recreate_dir(&snapshot_dir, write_mode)?;
        let mut stream = open_stream(cache_policy)?;
        Ok(unpack(&mut stream, &snapshot_dir, write_mode)?.omitted_paths)
    });
    result.map_err(|failure| failure.with_subject(FailureSubject::Import(name.clone())))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::error::Reason;

    /// Returns the `cache_policy` argument of each attempt, for a transfer that always fails with `reason`.
    fn record_attempts(reason: Reason) -> Vec<CachePolicy> {
        let attempts = RefCell::new(Vec::new());
        let result: Result<(), Failure> = retry_transfer(|cache_policy| {
            attempts.borrow_mut().push(cache_policy);
            Err(reason.with_message("failed"))
        });
        assert_eq!(result.unwrap_err().reason, reason);
        attempts.into_inner()
    }

    #[test]
    fn retry_transfer_makes_three_attempts_for_corrupt_stream() {
        assert_eq!(
            record_attempts(Reason::TransferFailed),
            [CachePolicy::Use, CachePolicy::Bypass, CachePolicy::Bypass]
        );
    }

    #[test]
    fn retry_transfer_does_not_retry_storage_failure() {
        assert_eq!(record_attempts(Reason::StorageFailed), [CachePolicy::Use]);
    }

    #[test]
    fn write_import_names_import_in_failure() {
        let root = tempfile::tempdir().unwrap();
        let run_dir = RunDir::from_root(root.path().into());
        let name: Name = "lib".parse().unwrap();

        let result = write_import(&run_dir, &name, WriteMode::OwnerWritable, |_| Ok(Box::new(io::empty())));

        assert_eq!(result.unwrap_err().subject, Some(FailureSubject::Import(name)));
    }
}
