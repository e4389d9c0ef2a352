//! The writable part of a Run's overlay. It is in the pod's emptyDir, so the kubelet accounts for it and deletes it.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use super::{
    history_fetcher::get_pack_file_names,
    layer_store::Layer,
    overlay::{UpperDirUsage, UpperDirs},
};
use crate::{api::WRITES_VOLUME, run_dir::RunDir};

/// The maximum wait for the emptyDir, which the kubelet creates concurrently with the CSI volume.
const EMPTY_DIR_TIMEOUT: Duration = Duration::from_secs(5);
const EMPTY_DIR_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Creates the upper and work directories for the overlay at `target_path`. No container of the pod is running, and
/// their parent has a new random name, so files that an earlier container left in the emptyDir cannot interfere.
pub fn create_upper_dirs(target_path: &Path) -> io::Result<UpperDirs> {
    let empty_dir = get_empty_dir_path(target_path);
    let deadline = Instant::now() + EMPTY_DIR_TIMEOUT;
    while !empty_dir.exists() && Instant::now() < deadline {
        thread::sleep(EMPTY_DIR_POLL_INTERVAL);
    }

    let parent_dir = empty_dir.join(format!("{:016x}", rand::random::<u64>()));
    fs::DirBuilder::new().mode(0o700).create(&parent_dir).map_err(|error| {
        io::Error::new(error.kind(), format!("could not write to the pod's emptyDir {WRITES_VOLUME}: {error}"))
    })?;

    let upper_dir = parent_dir.join("files");
    let work_dir = parent_dir.join("work");
    fs::create_dir(&upper_dir)?;
    fs::create_dir(&work_dir)?;

    // This is the mode of an emptyDir. The init container and the sidecar may run as different users.
    fs::set_permissions(&upper_dir, Permissions::from_mode(0o777))?;
    Ok(UpperDirs { upper_dir, work_dir, usage: UpperDirUsage::Volume })
}

/// `target_path` has the form `pods/UID/volumes/kubernetes.io~csi/NAME/mount`.
fn get_empty_dir_path(target_path: &Path) -> PathBuf {
    let pod_volumes_dir = target_path.ancestors().nth(3).unwrap_or(target_path);
    pod_volumes_dir.join("kubernetes.io~empty-dir").join(WRITES_VOLUME)
}

/// Copies the metadata of each pack to the upper directory of the overlay at `target_path`. The data stays in the
/// cache.
///
/// A volume's packs are hard links, and overlayfs changes the inode number of a hard link when it copies the file up. A
/// local `git clone` triggers that by linking the pack, and then fails because the inode number has changed.
pub fn copy_up_packs(packs: &[Arc<Layer>], target_path: &Path) -> io::Result<()> {
    let pack_dir = RunDir::from_root(target_path.into()).get_work_dir().join(".git/objects/pack");

    for file_name in packs.iter().flat_map(|pack| get_pack_file_names(&pack.metadata.name)) {
        let path = pack_dir.join(file_name);
        fs::set_permissions(&path, fs::metadata(&path)?.permissions())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn create_upper_dirs_uses_new_directory_in_pod_empty_dir() {
        let volumes_dir = tempfile::tempdir().unwrap();
        let empty_dir = volumes_dir.path().join("kubernetes.io~empty-dir").join(WRITES_VOLUME);
        fs::create_dir_all(&empty_dir).unwrap();
        let target_path = volumes_dir.path().join("kubernetes.io~csi/run/mount");

        let first = create_upper_dirs(&target_path).unwrap();
        let second = create_upper_dirs(&target_path).unwrap();

        assert!(first.upper_dir.starts_with(&empty_dir) && first.work_dir.starts_with(&empty_dir));
        assert_ne!(first.upper_dir, second.upper_dir);
    }
}
