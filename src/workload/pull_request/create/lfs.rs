//! Keeps the content of Git LFS files out of a pull request's commits, and uploads their objects.
//!
//! With the Repo's `lfs: true`, the work tree has the content even if git has no LFS filter. Git would then replace the
//! pointer of any file whose modification time has changed.

use std::{collections::HashMap, fs::File, io};

use gix::{
    ObjectId,
    objs::{FindExt, FindHeader},
};

use super::changes::{Change, Entry, IndexUpdate};
use crate::{
    error::{Failure, Reason},
    git::{LfsPointer, VerifyingWriter},
    snapshot::ObjectDatabase,
    unpushed::get_lfs_path,
    util::text,
    workload::pull_request::work_tree::{WorkTree, split_fields},
};

/// What a tree has at a path with the attribute `filter=lfs`.
enum LfsBlob {
    /// `None` if the pointer uses an extension.
    Pointer(Option<LfsPointer>),
    Content {
        size_bytes: u64,
    },
    /// No regular file, or an empty one, which Git LFS does not convert.
    Nothing,
}

struct LfsChange<'a> {
    change: &'a Change,
    old_blob: LfsBlob,
    new_blob: LfsBlob,
}

/// The changes to the paths that have the attribute `filter=lfs`.
pub struct LfsChanges<'a>(Vec<LfsChange<'a>>);

impl<'a> LfsChanges<'a> {
    /// Selects from `changes`, with the attributes in the index of `work_tree`.
    pub fn from_changes(work_tree: &WorkTree, changes: &'a [Change]) -> Result<Self, Failure> {
        let input: Vec<u8> = changes.iter().flat_map(|change| [&change.path, &b"\0"[..]].concat()).collect();
        let stdout = work_tree.run_git_with_input(&["check-attr", "--cached", "--stdin", "-z", "filter"], &input)?;

        // Git prints the path, the attribute and the value, in the order of the input.
        let filters = split_fields(&stdout).skip(2).step_by(3);
        let mut selected = changes.iter().zip(filters).filter(|(_, filter)| *filter == b"lfs").peekable();
        if selected.peek().is_none() {
            return Ok(Self(Vec::new()));
        }

        let objects = ObjectDatabase::open(&work_tree.get_common_dir())?;
        let lfs_changes = selected.map(|(change, _)| {
            Ok(LfsChange {
                change,
                old_blob: read_blob(&objects, change.old)?,
                new_blob: read_blob(&objects, change.new)?,
            })
        });
        Ok(Self(lfs_changes.collect::<Result<_, Failure>>()?))
    }

    /// Returns the updates that put back the pointer of each file that was only touched or renamed.
    pub fn restore_pointers(&self, work_tree: &WorkTree) -> Result<Vec<IndexUpdate>, Failure> {
        let mut pointers_by_size = HashMap::<u64, Vec<(&LfsPointer, ObjectId)>>::new();
        for LfsChange { change, old_blob, .. } in &self.0 {
            if let LfsBlob::Pointer(Some(pointer)) = old_blob {
                pointers_by_size.entry(pointer.size).or_default().push((pointer, change.old.id));
            }
        }

        let mut updates = Vec::new();
        for LfsChange { change, new_blob, .. } in &self.0 {
            let LfsBlob::Content { size_bytes } = new_blob else { continue };
            let Some(pointers) = pointers_by_size.get(size_bytes) else { continue };

            let mut verifier = VerifyingWriter::new(io::sink());
            io::copy(&mut File::open(work_tree.get_path(&change.path))?, &mut verifier)?;
            if let Some(&(_, id)) = pointers.iter().find(|(pointer, _)| verifier.matches_pointer(pointer)) {
                updates.push(IndexUpdate { path: change.path.clone(), entry: Entry { id, ..change.new } });
            }
        }
        Ok(updates)
    }

    /// Fails if a file has its content instead of a pointer, unless the repository already stored it that way.
    pub fn check_pointers(&self) -> Result<(), Failure> {
        let has_content = |blob: &LfsBlob| matches!(blob, LfsBlob::Content { .. });
        let paths: Vec<_> = self
            .0
            .iter()
            .filter(|lfs_change| has_content(&lfs_change.new_blob) && !has_content(&lfs_change.old_blob))
            .map(|lfs_change| &lfs_change.change.path)
            .collect();
        if paths.is_empty() {
            return Ok(());
        }

        Err(Reason::WorkloadFailed.with_message(format!(
            "the pull request would have the content of {} instead of a Git LFS pointer; \
             install git-lfs, run `git lfs install`, and add the files again with `git add --renormalize`",
            text::format_paths(&paths)
        )))
    }

    /// Returns true if the clone has the object of a new pointer, which the remote may lack.
    pub fn has_local_objects(&self, work_tree: &WorkTree) -> bool {
        self.0.iter().any(|lfs_change| match &lfs_change.new_blob {
            LfsBlob::Pointer(Some(pointer)) => work_tree.get_common_dir().join(get_lfs_path(pointer)).exists(),
            _ => false,
        })
    }
}

fn read_blob(objects: &ObjectDatabase, entry: Entry) -> Result<LfsBlob, Failure> {
    if !entry.is_regular_file() {
        return Ok(LfsBlob::Nothing);
    }
    let build_failure = || Reason::WorkloadFailed.with_message(format!("blob {} of the clone is unreadable", entry.id));

    let size_bytes = objects.store().try_header(&entry.id).ok().flatten().ok_or_else(build_failure)?.size;
    if size_bytes == 0 {
        return Ok(LfsBlob::Nothing);
    }
    if size_bytes > LfsPointer::MAX_BYTES {
        return Ok(LfsBlob::Content { size_bytes });
    }

    let mut buffer = Vec::new();
    let content = objects.store().find_blob(&entry.id, &mut buffer).map_err(|_| build_failure())?.data;
    if LfsPointer::is_pointer_file(content) {
        return Ok(LfsBlob::Pointer(LfsPointer::parse(content)));
    }
    Ok(LfsBlob::Content { size_bytes })
}
