//! Writes `work/` with the same result as `git clone`.
//!
//! This code runs as the user who will own the files, possibly in the workload's image, and starts no subprocess.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::{Duration, SystemTime},
};

use rustix::fs::OFlags;

use super::{backend::SnapshotKind, checkout_filters::FilteredFiles, index, writer::recreate_dir};
use crate::{
    error::Failure,
    git::Commit,
    snapshot::{self, OmittedPaths, Stream, UnpackResult, WriteMode, bytes_to_path},
    unpushed,
    util::{fs::remove_all, parallel::map_parallel},
};

/// Supplies the data for [`write_clone`].
pub trait CloneSource: Sync {
    fn open_stream(&self, kind: SnapshotKind) -> Result<Stream, Failure>;

    /// Returns the files that git would convert on checkout. Called after the clone's index is written.
    /// `has_conversion_attributes` is true if a `.gitattributes` file in the clone may request a conversion.
    fn run_checkout_filters(&self, has_conversion_attributes: bool) -> Result<FilteredFiles, Failure>;
}

/// Replaces the content of `work_dir` with a clone that has `commit` checked out.
pub fn write_clone(
    work_dir: &Path,
    commit: Option<Commit>,
    source: &impl CloneSource,
) -> Result<OmittedPaths, Failure> {
    // `work_dir` itself is never replaced, because a container may have it mounted.
    for entry in fs::read_dir(work_dir).into_iter().flatten() {
        remove_all(&entry?.path())?;
    }
    let git_dir = work_dir.join(".git");
    recreate_dir(&git_dir, WriteMode::WorldWritable)?;

    let mtime = get_checkout_mtime();
    let unpacked = unpack_history_and_files(source, &git_dir, work_dir, mtime)?;
    index::write_index(&git_dir, commit, work_dir)?;

    let filtered_files = source.run_checkout_filters(unpacked.has_checkout_filters)?;
    finalize_clone(work_dir, commit, filtered_files, mtime)?;
    Ok(unpacked.omitted_paths)
}

/// Unpacks the two streams of a clone in parallel, and returns the result for the checked-out files.
/// If both fail, the failure of the history is returned.
fn unpack_history_and_files(
    source: &impl CloneSource,
    git_dir: &Path,
    work_dir: &Path,
    mtime: SystemTime,
) -> Result<UnpackResult, Failure> {
    let streams = [(SnapshotKind::WorkHistory, git_dir, None), (SnapshotKind::WorkTree, work_dir, Some(mtime))];
    let results = map_parallel(streams.len(), streams, |(kind, destination, mtime)| {
        snapshot::unpack_with_mtime(&mut source.open_stream(kind)?, destination, WriteMode::WorldWritable, mtime)
    });

    let [history_result, files_result] = results.try_into().expect("each of the two streams has a result");
    history_result?;
    files_result
}

/// Returns the modification time for the files of a clone.
///
/// All files get the same time, so that a build tool sees no generated file as older than its source. The time is one
/// second ago, because git rereads every file that is not older than the index.
pub fn get_checkout_mtime() -> SystemTime {
    SystemTime::now() - Duration::from_secs(1)
}

/// Copies `filtered_files` into a clone that has its files and its index, and records the clone's initial refs.
pub(super) fn finalize_clone(
    work_dir: &Path,
    commit: Option<Commit>,
    filtered_files: FilteredFiles,
    mtime: SystemTime,
) -> Result<(), Failure> {
    if !filtered_files.paths.is_empty() {
        for path in &filtered_files.paths {
            let path = bytes_to_path(path);
            overwrite_file(&filtered_files.directory.join(path), &work_dir.join(path), mtime)?;
        }
        index::refresh_entry_stats(work_dir, &filtered_files.paths)?;
    }
    Ok(unpushed::record_clone(&work_dir.join(".git"), commit)?)
}

/// Replaces the content of the existing regular file `destination`, which keeps its owner and mode.
fn overwrite_file(source: &Path, destination: &Path, mtime: SystemTime) -> io::Result<()> {
    let no_follow = OFlags::NOFOLLOW.bits() as i32;
    let mut file = File::options().write(true).truncate(true).custom_flags(no_follow).open(destination)?;
    io::copy(&mut File::open(source)?, &mut file)?;
    file.set_modified(mtime)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overwrite_file_does_not_follow_symlink() {
        let root = tempfile::tempdir().unwrap();
        let [source, link, target] = ["source", "link", "target"].map(|name| root.path().join(name));
        fs::write(&source, "new").unwrap();
        fs::write(&target, "old").unwrap();
        std::os::unix::fs::symlink(&target, &link).unwrap();

        assert!(overwrite_file(&source, &link, SystemTime::now()).is_err());
        assert_eq!(fs::read_to_string(target).unwrap(), "old");
    }
}
