//! Prevents the kubelet from starting the workload before the setup is complete, in a pod with no init container.
//!
//! The kubelet waits for the sidecar's `postStart` hook, but not after a restart of the kubelet. So each container also
//! mounts a `subPath` below the gate's path. The kubelet cannot create that `subPath` while the gate is a regular file.

use std::{fs, io, path::PathBuf};

use crate::run_dir::RunDir;

/// Creates the gate file, unless its path already exists.
pub fn close(run_dir: &RunDir) -> io::Result<()> {
    match fs::File::create_new(get_gate_path(run_dir)) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// Removes the gate file. A directory that the kubelet has created at its path stays.
pub fn open(run_dir: &RunDir) -> io::Result<()> {
    let gate_path = get_gate_path(run_dir);
    if gate_path.is_file() { fs::remove_file(gate_path) } else { Ok(()) }
}

fn get_gate_path(run_dir: &RunDir) -> PathBuf {
    run_dir.get_tools_dir().join(RunDir::START_GATE_FILE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_run_dir(temp_dir: &tempfile::TempDir) -> RunDir {
        let run_dir = RunDir::from_root(temp_dir.path().into());
        fs::create_dir(run_dir.get_tools_dir()).unwrap();
        run_dir
    }

    #[test]
    fn sub_path_can_be_created_only_after_gate_is_opened() {
        let temp_dir = tempfile::tempdir().unwrap();
        let run_dir = create_run_dir(&temp_dir);
        let sub_path = get_gate_path(&run_dir).join("sub-path");

        close(&run_dir).unwrap();
        fs::create_dir_all(&sub_path).unwrap_err();

        open(&run_dir).unwrap();
        fs::create_dir_all(&sub_path).unwrap();
    }

    #[test]
    fn close_and_open_preserve_existing_directory() {
        let temp_dir = tempfile::tempdir().unwrap();
        let run_dir = create_run_dir(&temp_dir);
        fs::create_dir(get_gate_path(&run_dir)).unwrap();

        close(&run_dir).unwrap();
        open(&run_dir).unwrap();
        assert!(get_gate_path(&run_dir).is_dir());
    }
}
