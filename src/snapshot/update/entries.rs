//! Lists, stats and compares directory entries without following symlinks.

use std::{
    fs::{self, File, Metadata},
    io::{self, BufRead, BufReader, Read},
    os::unix::{ffi::OsStringExt, fs::PermissionsExt},
    path::Path,
};

const COMPARISON_BUFFER_BYTES: usize = 64 << 10;

pub fn list_entry_names(directory: &Path) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>> + use<>> {
    Ok(fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().into_vec())))
}

/// Returns `None` if `path` does not exist.
pub fn read_metadata(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::symlink_metadata(path) {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Returns true if two files or symlinks have the same type, executable bit and content.
pub fn are_files_equal(
    old_path: &Path,
    old_metadata: &Metadata,
    new_path: &Path,
    new_metadata: &Metadata,
) -> io::Result<bool> {
    if old_metadata.file_type() != new_metadata.file_type()
        || old_metadata.len() != new_metadata.len()
        || is_executable(old_metadata) != is_executable(new_metadata)
    {
        return Ok(false);
    }

    if old_metadata.is_symlink() {
        // Compare bytes, because `Path` equality ignores repeated and trailing slashes.
        return Ok(fs::read_link(old_path)?.as_os_str() == fs::read_link(new_path)?.as_os_str());
    }
    are_contents_equal(old_path, new_path)
}

fn is_executable(metadata: &Metadata) -> bool {
    metadata.permissions().mode() & 0o100 != 0
}

/// Both files must have the same length.
fn are_contents_equal(old_path: &Path, new_path: &Path) -> io::Result<bool> {
    let mut old_file = BufReader::with_capacity(COMPARISON_BUFFER_BYTES, File::open(old_path)?);
    let mut new_file = File::open(new_path)?;
    let mut new_chunk = Vec::new();
    loop {
        let old_chunk = old_file.fill_buf()?;
        if old_chunk.is_empty() {
            return Ok(true);
        }

        new_chunk.resize(old_chunk.len(), 0);
        new_file.read_exact(&mut new_chunk)?;
        if old_chunk != new_chunk {
            return Ok(false);
        }
        old_file.consume(new_chunk.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compares the entries `old` and `new` of `directory`.
    fn compare_entries(directory: &Path) -> bool {
        let [old_path, new_path] = ["old", "new"].map(|name| directory.join(name));
        let old_metadata = fs::symlink_metadata(&old_path).unwrap();
        let new_metadata = fs::symlink_metadata(&new_path).unwrap();
        are_files_equal(&old_path, &old_metadata, &new_path, &new_metadata).unwrap()
    }

    #[test]
    fn files_that_differ_after_first_buffer_are_not_equal() {
        let directory = tempfile::tempdir().unwrap();
        let common_prefix = "x".repeat(COMPARISON_BUFFER_BYTES);
        fs::write(directory.path().join("old"), format!("{common_prefix}1")).unwrap();
        fs::write(directory.path().join("new"), format!("{common_prefix}2")).unwrap();

        assert!(!compare_entries(directory.path()));
    }

    #[test]
    fn files_that_differ_only_in_executable_bit_are_not_equal() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("old"), "same").unwrap();
        fs::write(directory.path().join("new"), "same").unwrap();
        assert!(compare_entries(directory.path()));

        fs::set_permissions(directory.path().join("new"), fs::Permissions::from_mode(0o755)).unwrap();

        assert!(!compare_entries(directory.path()));
    }
}
