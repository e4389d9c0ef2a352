//! Writes the index of a restored clone.

use std::{
    collections::{HashMap, HashSet},
    fs,
    io::{self, BufWriter, Write},
    path::Path,
};

use gix::{
    ObjectId,
    bstr::ByteSlice,
    index::{
        self,
        entry::{Flags, Stage, Stat},
    },
};

use crate::{
    snapshot::{NAME_VALIDATION_OPTIONS, ObjectDatabase, bytes_to_path},
    unpushed::git::{
        object_store::SHA1,
        tree::{FileChange, TreeEntry},
    },
};

pub struct Conflict {
    pub stage: Stage,
    pub path: Vec<u8>,
    pub entry: TreeEntry,
}

/// Replaces the index with one for `tree` and `conflicts`. `written_files` are the changes to the work tree since
/// the current index was written. An entry gets stat data only if the file is known to match it.
pub fn write_index(
    work_dir: &Path,
    tree: ObjectId,
    conflicts: &[Conflict],
    written_files: &[FileChange],
) -> io::Result<()> {
    let git_dir = work_dir.join(".git");
    let index_path = git_dir.join("index");
    let old_index =
        index::File::at_or_default(&index_path, SHA1, true, Default::default()).map_err(io::Error::other)?;
    let mut state = index::State::new(SHA1);
    if !tree.is_empty_tree() {
        state = index::State::from_tree(&tree, ObjectDatabase::open(&git_dir)?.store(), NAME_VALIDATION_OPTIONS)
            .map_err(io::Error::other)?;
    }

    let written_files: HashMap<_, _> = written_files.iter().map(|change| (change.path.as_bstr(), change.new)).collect();
    for (entry, path) in state.entries_mut_with_paths() {
        match written_files.get(path) {
            Some(Some(file)) if file.id == entry.id => entry.stat = read_stat(&work_dir.join(bytes_to_path(path)))?,
            Some(_) => {}
            None => {
                let old_entry = old_index.entry_by_path(path).filter(|old| old.id == entry.id);
                entry.stat = old_entry.map_or_default(|old| old.stat);
            }
        }
    }

    let conflict_paths: HashSet<_> = conflicts.iter().map(|conflict| conflict.path.as_bstr()).collect();
    state.remove_entries(|_, path, _| conflict_paths.contains(path));
    for Conflict { stage, path, entry } in conflicts {
        let mode = gix::objs::tree::EntryMode::from(entry.kind).into();
        state.dangerously_push_entry(Stat::default(), entry.id, Flags::from_stage(*stage), mode, path.as_bstr());
    }
    state.sort_entries();

    let temporary_path = git_dir.join("vitrine/index.tmp");
    let mut output = BufWriter::new(fs::File::create(&temporary_path)?);
    let options = index::write::Options { extensions: index::write::Extensions::None, ..Default::default() };
    index::File::from_state(state, &index_path).write_to(&mut output, options).map_err(io::Error::other)?;
    output.flush()?;
    fs::rename(temporary_path, index_path)
}

fn read_stat(path: &Path) -> io::Result<Stat> {
    Stat::from_fs(&index::fs::Metadata::from_path_no_follow(path)?).map_err(io::Error::other)
}
