//! Writes the git index of a new clone, with stat data and the cache tree, so that the first `git status` reads no file
//! and no tree object.

use std::{fs, io::Write, path::Path};

use gix::{
    ObjectId,
    bstr::ByteSlice,
    index::{self, write::Extensions},
    objs::FindExt,
};

use super::clone_failure::build_clone_failure;
use crate::{
    error::Failure,
    git::Commit,
    snapshot::{NAME_VALIDATION_OPTIONS, ObjectDatabase, bytes_to_path},
};

const SHA1: gix::hash::Kind = gix::hash::Kind::Sha1;

/// Writes the index of `work_dir`, in which `commit` is checked out. The objects are read from `git_dir`.
///
/// If `work_dir` has the index of an earlier commit, its stat data is reused for the files that both commits share.
/// Those files must not have been touched since.
pub fn write_index(git_dir: &Path, commit: Option<Commit>, work_dir: &Path) -> Result<(), Failure> {
    let objects = ObjectDatabase::open(git_dir)?;
    let root_id = objects.get_root_tree_id(commit)?;
    let mut new_index = build_index_from_tree(&objects, root_id)?;
    let old_index = read_index(work_dir)?;
    if new_index.entries().is_empty() && old_index.entries().is_empty() {
        return Ok(());
    }

    for (entry, path) in new_index.entries_mut_with_paths() {
        entry.stat = match old_index.entry_by_path(path) {
            Some(old_entry) if old_entry.id == entry.id && old_entry.mode == entry.mode => old_entry.stat,
            _ => read_stat(work_dir, path)?,
        };
    }

    let encoded_bytes = encode_index(&new_index, &objects, root_id)?;
    Ok(fs::write(old_index.path(), encoded_bytes)?)
}

fn build_index_from_tree(objects: &ObjectDatabase, root_id: ObjectId) -> Result<index::State, Failure> {
    if root_id.is_empty_tree() {
        return Ok(index::State::new(SHA1));
    }

    let mut index =
        index::State::from_tree(&root_id, objects.store(), NAME_VALIDATION_OPTIONS).map_err(build_clone_failure)?;
    // Some libraries write unsorted trees, and git requires a sorted index.
    index.sort_entries();
    Ok(index)
}

/// gix can preserve a `TREE` extension but cannot create one, so this function appends the extension and the checksum.
fn encode_index(index: &index::State, objects: &ObjectDatabase, root_id: ObjectId) -> Result<Vec<u8>, Failure> {
    let mut output = gix::hash::io::Write::new(Vec::new(), SHA1);
    index.write_to(&mut output, build_write_options(Extensions::None)).map_err(build_clone_failure)?;

    if !root_id.is_empty_tree() {
        let extension = encode_cache_tree(objects, b"", root_id)?.encoded_bytes;
        let length = u32::try_from(extension.len()).map_err(build_clone_failure)?;
        output.write_all(&[b"TREE", &length.to_be_bytes()[..], &extension].concat())?;
    }

    let checksum = output.hash.try_finalize().map_err(build_clone_failure)?;
    let mut encoded_bytes = output.inner;
    encoded_bytes.extend(checksum.as_slice());
    Ok(encoded_bytes)
}

/// One directory's part of the index's `TREE` extension, from which git learns that no change is staged there.
struct CacheTree {
    /// The number of index entries in the directory and its subdirectories.
    entry_count: usize,
    /// The directory's record, followed by those of its subdirectories.
    encoded_bytes: Vec<u8>,
}

fn encode_cache_tree(objects: &ObjectDatabase, name: &[u8], tree_id: ObjectId) -> Result<CacheTree, Failure> {
    let mut entry_count = 0;
    let mut subtree_count = 0;
    let mut subtree_records = Vec::new();
    for entry in objects.store().find_tree_iter(&tree_id, &mut Vec::new()).map_err(build_clone_failure)? {
        let entry = entry.map_err(build_clone_failure)?;
        if !entry.mode.is_tree() {
            entry_count += 1;
        } else if !entry.oid.is_empty_tree() {
            let subtree = encode_cache_tree(objects, entry.filename, entry.oid.into())?;
            entry_count += subtree.entry_count;
            subtree_count += 1;
            subtree_records.extend(subtree.encoded_bytes);
        }
    }

    let counts = format!("\0{entry_count} {subtree_count}\n");
    let encoded_bytes = [name, counts.as_bytes(), tree_id.as_slice(), &subtree_records].concat();
    Ok(CacheTree { entry_count, encoded_bytes })
}

/// Updates the stat data of `paths` after the checkout filters have rewritten them, so that git sees them as
/// unmodified.
pub fn refresh_entry_stats(work_dir: &Path, paths: &[Vec<u8>]) -> Result<(), Failure> {
    let mut index = read_index(work_dir)?;
    for path in paths {
        if let Some(entry) = index.entry_mut_by_path_and_stage(path.as_bstr(), Default::default()) {
            entry.stat = read_stat(work_dir, path)?;
        }
    }

    let options = build_write_options(Extensions::AllUnconditionally);
    index.write(options, Default::default(), None).map_err(build_clone_failure)
}

fn build_write_options(extensions: Extensions) -> index::write::Options {
    index::write::Options { extensions, ..Default::default() }
}

/// Returns an empty index if `work_dir` has none.
fn read_index(work_dir: &Path) -> Result<index::File, Failure> {
    let skip_checksum = true;
    index::File::at_or_default(work_dir.join(".git/index"), SHA1, skip_checksum, Default::default())
        .map_err(build_clone_failure)
}

fn read_stat(work_dir: &Path, path: &[u8]) -> Result<index::entry::Stat, Failure> {
    let metadata = index::fs::Metadata::from_path_no_follow(&work_dir.join(bytes_to_path(path)))?;
    index::entry::Stat::from_fs(&metadata).map_err(build_clone_failure)
}

#[cfg(test)]
mod tests {
    use gix::objs::{Kind, Write as _};

    use super::*;

    #[test]
    fn cache_tree_counts_nested_files_and_lists_parent_first() {
        let git_dir = tempfile::tempdir().unwrap();
        fs::create_dir(git_dir.path().join("objects")).unwrap();
        let objects = ObjectDatabase::open(git_dir.path()).unwrap();
        let write_tree = |parts: &[&[u8]]| objects.store().write_buf(Kind::Tree, &parts.concat()).unwrap();
        let subtree_id = write_tree(&[b"100644 file\0", &[1; 20]]);
        let root_id = write_tree(&[b"40000 dir\0", subtree_id.as_slice(), b"100644 file\0", &[1; 20]]);

        let cache_tree = encode_cache_tree(&objects, b"", root_id).unwrap();

        let expected: [&[u8]; 4] = [b"\x002 1\n", root_id.as_slice(), b"dir\x001 0\n", subtree_id.as_slice()];
        assert_eq!(cache_tree.encoded_bytes, expected.concat());
    }
}
