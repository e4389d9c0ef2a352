//! Stages all uncommitted changes in a copy of the index, so that a refusal leaves the real index unchanged.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use gix::ObjectId;
use tempfile::TempDir;

use super::{
    changes::{Change, list_changes, update_index},
    lfs::LfsChanges,
    status::Status,
    submodules,
};
use crate::{
    error::{Failure, Reason},
    git::Commit,
    util::text,
    workload::pull_request::work_tree::{WorkTree, run_to_completion, to_trimmed_text},
};

const STAGED_INDEX_FILE: &str = "staged";
const ORIGINAL_INDEX_FILE: &str = "original";

pub struct StagedChanges {
    /// The id of the tree that a commit of the changes has.
    pub tree: String,
    /// The difference from `HEAD` to `tree`.
    pub changes: Vec<Change>,
    /// Contains [`STAGED_INDEX_FILE`] and [`ORIGINAL_INDEX_FILE`].
    temp_dir: TempDir,
    real_index_path: PathBuf,
}

impl StagedChanges {
    /// `head` is `None` if the current branch has no commits.
    pub fn stage_all(
        work_tree: &WorkTree,
        head: Option<Commit>,
        status: &Status,
        print_note: &dyn Fn(&str),
    ) -> Result<Self, Failure> {
        let git_dir = work_tree.get_git_dir();
        let mut staged = Self {
            tree: String::new(),
            changes: Vec::new(),
            temp_dir: tempfile::Builder::new().prefix("vitrine-index-").tempdir_in(&git_dir)?,
            real_index_path: git_dir.join("index"),
        };
        staged.copy_real_index(STAGED_INDEX_FILE)?;
        let work_tree = staged.apply_to(work_tree);

        let mut add_command = work_tree.build_command(&["add", "--all", "--no-warn-embedded-repo"]);
        let warnings = run_to_completion(&mut add_command)?.stderr;
        if !warnings.is_empty() {
            print_note(text::escape_for_terminal(&warnings).trim_end());
        }
        staged.write_tree(&work_tree, head)?;

        let mut corrections = submodules::select_gitlinks(&work_tree, &status.submodules, print_note)?;
        corrections.extend(submodules::remove_linked_work_trees(&work_tree, &staged.changes));
        corrections.extend(LfsChanges::from_changes(&work_tree, &staged.changes)?.restore_pointers(&work_tree)?);
        if !corrections.is_empty() {
            update_index(&work_tree, &corrections)?;
            staged.write_tree(&work_tree, head)?;
        }
        Ok(staged)
    }

    /// Returns a view of `work_tree` in which the changes are staged.
    pub fn apply_to<'a>(&self, work_tree: &WorkTree<'a>) -> WorkTree<'a> {
        work_tree.with_index_file(self.temp_dir.path().join(STAGED_INDEX_FILE))
    }

    /// Stages the changes in the real index.
    pub fn install_index(&self) -> Result<(), Failure> {
        self.copy_real_index(ORIGINAL_INDEX_FILE)?;
        self.replace_real_index(STAGED_INDEX_FILE)
    }

    /// Undoes [`Self::install_index`].
    pub fn restore_index(&self) -> Result<(), Failure> {
        self.replace_real_index(ORIGINAL_INDEX_FILE)
    }

    fn write_tree(&mut self, work_tree: &WorkTree, head: Option<Commit>) -> Result<(), Failure> {
        let old_id = head.map_or(ObjectId::empty_tree(gix::hash::Kind::Sha1), |commit| commit.0);
        self.tree = to_trimmed_text(&work_tree.run_git(&["write-tree"])?);
        self.changes = list_changes(work_tree, &old_id.to_string(), &self.tree)?;
        Ok(())
    }

    /// Does nothing if there is no index, which git treats as an empty index.
    fn copy_real_index(&self, file_name: &str) -> io::Result<()> {
        if !self.real_index_path.exists() {
            return Ok(());
        }
        copy_with_mtime(&self.real_index_path, &self.temp_dir.path().join(file_name))
    }

    fn replace_real_index(&self, file_name: &str) -> Result<(), Failure> {
        let lock_path = self.real_index_path.with_extension("lock");
        File::create_new(&lock_path).map_err(|error| {
            let message = format!(
                "cannot create {}: {error}; if no other git process is running, delete the file",
                text::escape_path(&lock_path)
            );
            Reason::WorkloadFailed.with_message(message).with_source(error)
        })?;

        let result = fs::rename(self.temp_dir.path().join(file_name), &self.real_index_path);
        fs::remove_file(lock_path)?;
        Ok(result?)
    }
}

/// Git rereads each file that is not older than the index, so a newer index could hide a change.
fn copy_with_mtime(source: &Path, destination: &Path) -> io::Result<()> {
    let mut source = File::open(source)?;
    let mut destination = File::create(destination)?;
    io::copy(&mut source, &mut destination)?;
    destination.set_modified(source.metadata()?.modified()?)
}
