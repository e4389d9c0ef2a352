//! Reads the commits and trees of a push, within limits that apply to the whole check.

use std::{
    cell::{Cell, RefCell},
    path::Path,
    rc::Rc,
};

use gix::{ObjectId, bstr::ByteSlice, hashtable::HashMap};

use crate::{
    error::{Failure, Reason},
    git::Commit,
    mirror::MemoryLimitedGit,
    remote::TaskContext,
    snapshot::{EntryType, ObjectDatabase, Tree, TreeEntry},
};

const MAX_TREE_READ_COUNT: u32 = 4_000_000;
const MAX_GIT_COMMAND_COUNT: u32 = 500;

/// The tree cache is cleared when it exceeds either limit.
const MAX_CACHED_TREES: usize = 64;
const MAX_CACHED_ENTRIES: usize = 20_000;

pub struct BoundedRepository<'a> {
    pub objects: &'a ObjectDatabase,
    task: &'a TaskContext,
    git_dir: &'a Path,
    /// Consecutive commits share most of their trees.
    tree_cache: RefCell<HashMap<ObjectId, Rc<Tree>>>,
    tree_read_count: Cell<u32>,
    git_command_count: Cell<u32>,
}

impl<'a> BoundedRepository<'a> {
    pub fn new(task: &'a TaskContext, git_dir: &'a Path, objects: &'a ObjectDatabase) -> Self {
        Self {
            objects,
            task,
            git_dir,
            tree_cache: RefCell::default(),
            tree_read_count: Cell::new(0),
            git_command_count: Cell::new(0),
        }
    }

    /// Fails if `commit` or any of its parents is missing.
    pub fn read_parents(&self, commit: Commit) -> Result<Vec<Commit>, Failure> {
        match self.objects.read_parents(commit.0) {
            Some(parents) if parents.iter().all(|parent| self.objects.contains(*parent)) => {
                Ok(parents.into_iter().map(Commit).collect())
            }
            _ => Err(Reason::RemoteError
                .with_message(format!("commit {commit} or its parent is in neither the push nor the remote"))),
        }
    }

    /// Returns the tree of `commit`, or the empty tree for `None`.
    pub fn read_root(&self, commit: Option<Commit>) -> Result<TreeEntry, Failure> {
        Ok(TreeEntry { kind: EntryType::Directory, id: self.objects.get_root_tree_id(commit)? })
    }

    /// Returns an empty tree if `entry` is not a directory.
    pub fn load_tree(&self, entry: Option<TreeEntry>) -> Result<Rc<Tree>, Failure> {
        let Some(TreeEntry { kind: EntryType::Directory, id }) = entry else { return Ok(Rc::default()) };

        self.task.check_cancelled()?;
        self.tree_read_count.update(|count| count + 1);
        if self.tree_read_count.get() > MAX_TREE_READ_COUNT {
            return Err(build_limit_failure(&format!("more than {MAX_TREE_READ_COUNT} directory reads")));
        }

        let mut tree_cache = self.tree_cache.borrow_mut();
        if let Some(tree) = tree_cache.get(&id) {
            return Ok(tree.clone());
        }

        let cached_entry_count: usize = tree_cache.values().map(|tree| tree.len() + 1).sum();
        if cached_entry_count > MAX_CACHED_ENTRIES || tree_cache.len() > MAX_CACHED_TREES {
            tree_cache.clear();
        }

        let tree = Rc::new(self.objects.read_tree(id)?);
        tree_cache.insert(id, tree.clone());
        Ok(tree)
    }

    /// Returns the entry at `path` below `root`, or `None` if it is missing or a directory.
    pub fn find_file(&self, root: TreeEntry, path: &[u8]) -> Result<Option<TreeEntry>, Failure> {
        let mut entry = Some(root);
        for name in path.split_str("/") {
            entry = self.load_tree(entry)?.get(name).copied();
        }
        Ok(ignore_directory(entry))
    }

    /// Runs git and returns its stdout, even if git exits with an error of its own, as it does for a merge conflict.
    pub fn run_git(&self, arguments: &[&str]) -> Result<Vec<u8>, Failure> {
        self.git_command_count.update(|count| count + 1);
        if self.git_command_count.get() > MAX_GIT_COMMAND_COUNT {
            return Err(build_limit_failure(&format!("more than {MAX_GIT_COMMAND_COUNT} git commands for its merges")));
        }

        let mut stdout = Vec::new();
        let result = MemoryLimitedGit::run_with_default_limit(self.task, |git| {
            stdout.clear();
            let mut command = git.build_command(self.git_dir);
            git.run(command.args(arguments), &mut stdout, |stderr| Reason::InvalidTree.with_message(stderr))
        });

        match result {
            Err(failure) if failure.reason != Reason::InvalidTree => Err(failure),
            Ok(()) | Err(_) => Ok(stdout),
        }
    }
}

pub fn ignore_directory(entry: Option<TreeEntry>) -> Option<TreeEntry> {
    entry.filter(|entry| entry.kind != EntryType::Directory)
}

fn build_limit_failure(requirement: &str) -> Failure {
    Reason::LimitExceeded
        .with_message(format!("checking the push for protected paths needs {requirement}; push fewer commits at once"))
}
