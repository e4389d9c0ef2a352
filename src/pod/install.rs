//! Copies the `vitrine` binary into the pod's tools volume, for the init container and the workload.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
};

use crate::{run_dir::RunDir, util::fs::replace_atomically};

/// Does nothing if the copy exists, as after a restart of the sidecar, because the workload may be executing the copy.
pub fn install_binary(run_dir: &RunDir) -> io::Result<()> {
    let binary_path = run_dir.get_tools_dir().join("vitrine");
    if binary_path.exists() {
        return Ok(());
    }

    replace_atomically(&binary_path, &binary_path.with_extension("next"), |temporary_path| {
        fs::copy(std::env::current_exe()?, temporary_path)?;
        fs::set_permissions(temporary_path, Permissions::from_mode(0o755))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn install_binary_does_not_replace_existing_copy() {
        let temp_dir = tempfile::tempdir().unwrap();
        let run_dir = RunDir::from_root(temp_dir.path().into());
        let binary_path = run_dir.get_tools_dir().join("vitrine");
        fs::create_dir(run_dir.get_tools_dir()).unwrap();
        fs::write(&binary_path, "existing").unwrap();

        install_binary(&run_dir).unwrap();
        assert!(fs::read(binary_path).unwrap() == b"existing");
    }
}
