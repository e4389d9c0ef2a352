//! Mounts and unmounts overlay filesystems.

use std::{
    ffi::CString,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::{
    io::Errno,
    mount::{MountFlags, UnmountFlags},
};

/// The kernel reads one page of mount options, and silently truncates a longer list of layers.
const MAX_MOUNT_OPTIONS_BYTES: usize = 4095;

/// The directories that make an overlay writable.
pub struct UpperDirs {
    pub upper_dir: PathBuf,
    /// The kernel's scratch directory, which must be on the same filesystem as `upper_dir`.
    pub work_dir: PathBuf,
    pub usage: UpperDirUsage,
}

#[derive(Clone, Copy)]
pub enum UpperDirUsage {
    /// The upper directory stores a pod's writes.
    Volume,
    /// The upper directory will become a cached layer, so its files must not refer to data in the lower directories.
    Layer,
}

/// Mounts `lower_dirs`, which are ordered from top to bottom. Without `upper_dirs` the filesystem itself is read-only,
/// so no bind mount of it is writable either.
pub fn mount(lower_dirs: &[PathBuf], upper_dirs: Option<&UpperDirs>, target_path: &Path) -> io::Result<()> {
    let options = CString::new(format_mount_options(lower_dirs, upper_dirs)?)?;
    let flags = if upper_dirs.is_some() { MountFlags::NODEV } else { MountFlags::NODEV | MountFlags::RDONLY };

    rustix::mount::mount("vitrine", target_path, "overlay", flags, &*options)
        .map_err(|error| io::Error::other(format!("could not mount the overlay: {error}; see the node's dmesg")))
}

fn format_mount_options(lower_dirs: &[PathBuf], upper_dirs: Option<&UpperDirs>) -> io::Result<String> {
    let lower_paths: Vec<_> = lower_dirs.iter().map(|dir| dir.display().to_string()).collect();
    let mut options = format!("lowerdir={},xino=auto", lower_paths.join(":"));

    if let Some(UpperDirs { upper_dir, work_dir, usage }) = upper_dirs {
        options += &format!(",upperdir={},workdir={}", upper_dir.display(), work_dir.display());
        options += match usage {
            // Without `metacopy`, a whole pack would be copied up whenever git updates the pack's timestamp.
            UpperDirUsage::Volume => ",redirect_dir=on,metacopy=on",
            UpperDirUsage::Layer => ",redirect_dir=off,metacopy=off",
        };
        // Without `volatile`, an unmount would sync the whole underlying filesystem.
        options += ",index=off,volatile";
    }

    if options.len() > MAX_MOUNT_OPTIONS_BYTES {
        let layer_count = lower_dirs.len();
        return Err(io::Error::other(format!(
            "the mount options for {layer_count} layers exceed the limit of {MAX_MOUNT_OPTIONS_BYTES} bytes"
        )));
    }
    Ok(options)
}

/// Succeeds if `target_path` is not a mount point or does not exist.
pub fn unmount(target_path: &Path) -> io::Result<()> {
    match rustix::mount::unmount(target_path, UnmountFlags::NOFOLLOW) {
        Err(Errno::INVAL | Errno::NOENT) => Ok(()),
        result => Ok(result?),
    }
}

/// Returns true if `target_path` is on a different device than its parent.
pub fn is_mounted(target_path: &Path) -> io::Result<bool> {
    let target_device = match fs::symlink_metadata(target_path) {
        Ok(metadata) => metadata.dev(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        Err(error) => return Err(error),
    };
    let parent_device = fs::metadata(target_path.join(".."))?.dev();
    Ok(target_device != parent_device)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_writable_options(usage: UpperDirUsage) -> String {
        let upper_dirs = UpperDirs { upper_dir: "u".into(), work_dir: "w".into(), usage };
        format_mount_options(&["a".into()], Some(&upper_dirs)).unwrap()
    }

    #[test]
    fn read_only_mount_lists_lower_dirs_in_order() {
        assert_eq!(format_mount_options(&["a".into(), "b".into()], None).unwrap(), "lowerdir=a:b,xino=auto");
    }

    #[test]
    fn volume_mount_enables_metacopy() {
        let expected = "lowerdir=a,xino=auto,upperdir=u,workdir=w,redirect_dir=on,metacopy=on,index=off,volatile";
        assert_eq!(format_writable_options(UpperDirUsage::Volume), expected);
    }

    #[test]
    fn layer_mount_disables_metacopy() {
        let expected = "lowerdir=a,xino=auto,upperdir=u,workdir=w,redirect_dir=off,metacopy=off,index=off,volatile";
        assert_eq!(format_writable_options(UpperDirUsage::Layer), expected);
    }

    #[test]
    fn mount_options_longer_than_one_page_are_rejected() {
        format_mount_options(&vec!["layer".into(); 1000], None).unwrap_err();
    }
}
