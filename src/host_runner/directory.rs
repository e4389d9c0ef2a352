//! Creates, locks and removes a run directory on the local machine. The directory is private to the user, and one
//! runner uses it at a time. Unpushed work is never removed.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use crate::{
    api::{ConditionStatus, UnpushedWork},
    error::{Failure, Reason},
    run_dir::{GIT_REMOTE_HELPER_NAME, RunDir},
    unpushed::Scanner,
    util::fs::remove_all,
    workload,
};

const PRIVATE_DIR_MODE: u32 = 0o700;
/// World-writable with the sticky bit, like `/var/tmp`.
const SHARED_DIR_MODE: u32 = 0o1777;
const ROOT_UID: u32 = 0;

pub struct LockedRunDir {
    run_dir: RunDir,
    _lock: File,
}

#[derive(Clone, Copy, PartialEq)]
enum WorkDirPolicy {
    Remove,
    Retain,
}

impl LockedRunDir {
    /// Creates and locks `run_dir`, and removes the files of an earlier Run with the same name.
    pub fn acquire(run_dir: RunDir) -> Result<Self, Failure> {
        let root = run_dir.root();
        create_root_dir(root)
            .map_err(|error| Failure::from(error).context(format!("could not use {}", root.display())))?;
        let lock = lock_root_dir(root)?;

        check_safe_to_clear(&run_dir)?;
        clear_run_dir(&run_dir, WorkDirPolicy::Remove)?;
        fs::set_permissions(root, Permissions::from_mode(PRIVATE_DIR_MODE))?;
        create_tools_dir(&run_dir)?;

        Ok(Self { run_dir, _lock: lock })
    }

    /// Removes the whole run directory.
    pub fn remove(self) -> io::Result<()> {
        clear_run_dir(&self.run_dir, WorkDirPolicy::Remove)?;
        fs::remove_dir(self.run_dir.root())
    }

    /// Removes the run directory. If `work/` may contain unpushed work, retains `work/` and returns a summary of the
    /// work.
    pub fn remove_except_unpushed_work(self) -> io::Result<Option<UnpushedWork>> {
        let Some(unpushed_work) = scan_unpushed_work(&self.run_dir) else {
            self.remove()?;
            return Ok(None);
        };

        workload::remove_relay_config(&self.run_dir);
        clear_run_dir(&self.run_dir, WorkDirPolicy::Retain)?;
        Ok(Some(unpushed_work))
    }
}

/// Creates `root` if necessary, after its two parents: the state directory and the namespace's directory.
fn create_root_dir(root: &Path) -> io::Result<()> {
    let parent_dirs: Vec<&Path> = root.ancestors().skip(1).take(2).collect();
    for parent_dir in parent_dirs.into_iter().rev() {
        ensure_trusted_parent_dir(parent_dir)?;
    }

    match fs::DirBuilder::new().mode(PRIVATE_DIR_MODE).create(root) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// Creates `path` if necessary. A new directory is shared with all users only if its parent is. Fails unless the
/// current user or root owns `path`, because the owner could replace the run directories inside it.
fn ensure_trusted_parent_dir(path: &Path) -> io::Result<()> {
    if !path.exists() {
        fs::create_dir_all(path)?;

        let parent_mode = fs::metadata(path.join(".."))?.mode();
        if parent_mode & SHARED_DIR_MODE == SHARED_DIR_MODE {
            fs::set_permissions(path, Permissions::from_mode(SHARED_DIR_MODE))?;
        }
    }

    // If `path` is a symlink, both the link and its target are checked.
    if has_trusted_owner(&fs::symlink_metadata(path)?) && has_trusted_owner(&fs::metadata(path)?) {
        return Ok(());
    }
    Err(io::Error::other(format!("{} belongs to another user; pass --state-dir", path.display())))
}

fn has_trusted_owner(metadata: &fs::Metadata) -> bool {
    metadata.uid() == ROOT_UID || is_owned_by_current_user(metadata)
}

fn is_owned_by_current_user(metadata: &fs::Metadata) -> bool {
    metadata.uid() == rustix::process::geteuid().as_raw()
}

/// Returns a file that holds an exclusive lock on `root` until it is closed.
fn lock_root_dir(root: &Path) -> Result<File, Failure> {
    let metadata = fs::symlink_metadata(root)?;
    if !metadata.is_dir() || !is_owned_by_current_user(&metadata) {
        return Err(build_name_taken_failure(
            root,
            "is not a directory that you own; choose another --name or --state-dir",
        ));
    }

    let lock = File::open(root)?;
    if lock.try_lock().is_err() {
        return Err(build_name_taken_failure(root, "belongs to a Run that is still running; choose another --name"));
    }
    Ok(lock)
}

/// Fails if `run_dir` contains unpushed work, or files that no Run wrote. An earlier Run may have retained `work/`, and
/// a runner that was killed leaves all of its files.
fn check_safe_to_clear(run_dir: &RunDir) -> Result<(), Failure> {
    let root = run_dir.root();
    let paths: Vec<PathBuf> = fs::read_dir(root)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;

    let has_tools_dir = run_dir.get_tools_dir().exists();
    if !has_tools_dir && paths.iter().any(|path| *path != run_dir.get_work_dir()) {
        let problem = "contains files that do not belong to a Run; choose another --name or --state-dir";
        return Err(build_name_taken_failure(root, problem));
    }

    // After an incomplete setup no workload has run, so a partial clone cannot contain work.
    let is_setup_incomplete = has_tools_dir && matches!(run_dir.read_state(), Ok(None));
    if !is_setup_incomplete && scan_unpushed_work(run_dir).is_some() {
        let problem = "contains unpushed work of an earlier Run; push or remove the work, or choose another --name";
        return Err(build_name_taken_failure(root, problem));
    }
    Ok(())
}

fn build_name_taken_failure(root: &Path, problem: &str) -> Failure {
    Reason::NameTaken.with_message(format!("{} {problem}", root.display()))
}

/// Creates the tools directory, with symlinks to the current executable.
fn create_tools_dir(run_dir: &RunDir) -> io::Result<()> {
    let tools_dir = run_dir.get_tools_dir();
    fs::create_dir(&tools_dir)?;

    let executable_path = std::env::current_exe()?;
    for link_name in ["vitrine", GIT_REMOTE_HELPER_NAME] {
        symlink(&executable_path, tools_dir.join(link_name))?;
    }
    Ok(())
}

/// Returns `None` only if `work/` certainly contains no unpushed work.
fn scan_unpushed_work(run_dir: &RunDir) -> Option<UnpushedWork> {
    let work_dir = run_dir.get_work_dir();
    if !work_dir.exists() {
        return None;
    }

    let scanner = Scanner {
        work_dir: &work_dir,
        start_commit: run_dir.read_state().ok().flatten().and_then(|state| state.work.commit),
        scratch_dir: &std::env::temp_dir(),
        exclude_patterns: &workload::read_global_excludes(),
    };
    let summary = scanner.scan().summary.into_sanitized();

    if summary.get_condition_status() == ConditionStatus::False { None } else { Some(summary) }
}

/// Removes the contents of `run_dir`. The tools directory is removed last, because it marks the other files as a Run's.
fn clear_run_dir(run_dir: &RunDir, work_dir_policy: WorkDirPolicy) -> io::Result<()> {
    let tools_dir = run_dir.get_tools_dir();

    for entry in fs::read_dir(run_dir.root())? {
        let path = entry?.path();
        let is_retained = work_dir_policy == WorkDirPolicy::Retain && path == run_dir.get_work_dir();
        if path != tools_dir && !is_retained {
            remove_all(&path)?;
        }
    }
    remove_all(&tools_dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_run_dir(state_dir: &tempfile::TempDir) -> RunDir {
        RunDir::new(state_dir.path(), "team", "run")
    }

    fn get_acquire_failure_reason(run_dir: &RunDir) -> Option<Reason> {
        LockedRunDir::acquire(run_dir.clone()).err().map(|failure| failure.reason)
    }

    #[test]
    fn acquire_fails_while_directory_is_locked() {
        let state_dir = tempfile::tempdir().unwrap();
        let run_dir = create_run_dir(&state_dir);
        let _locked_dir = LockedRunDir::acquire(run_dir.clone()).unwrap();

        assert_eq!(get_acquire_failure_reason(&run_dir), Some(Reason::NameTaken));
    }

    #[test]
    fn acquire_fails_for_directory_with_unrelated_files() {
        let state_dir = tempfile::tempdir().unwrap();
        let run_dir = create_run_dir(&state_dir);
        fs::create_dir_all(run_dir.root().join("documents")).unwrap();

        assert_eq!(get_acquire_failure_reason(&run_dir), Some(Reason::NameTaken));
        assert!(run_dir.root().join("documents").exists());
    }

    #[test]
    fn acquire_removes_files_of_incomplete_setup() {
        let state_dir = tempfile::tempdir().unwrap();
        let run_dir = create_run_dir(&state_dir);
        fs::create_dir_all(run_dir.get_tools_dir()).unwrap();
        fs::create_dir_all(run_dir.get_work_dir()).unwrap();

        assert_eq!(get_acquire_failure_reason(&run_dir), None);
        assert!(!run_dir.get_work_dir().exists());
    }

    #[test]
    fn directory_without_work_is_removed_entirely() {
        let state_dir = tempfile::tempdir().unwrap();
        let run_dir = create_run_dir(&state_dir);
        let locked_dir = LockedRunDir::acquire(run_dir.clone()).unwrap();

        assert_eq!(locked_dir.remove_except_unpushed_work().unwrap(), None);
        assert!(!run_dir.root().exists());
    }
}
