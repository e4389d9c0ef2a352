//! Collects the unpushed work of a clone and of each repository that is nested in it.

use std::{collections::BTreeSet, io, path::Path, sync::Arc};

use gix::{ObjectId, objs::Kind};
use parking_lot::Mutex;

use super::{
    discovery::{find_git_dir, has_external_git_dir, list_submodules},
    repository::{Repository, RepositoryLocation},
    uncommitted::{ChangeCollector, ReadBudget},
};
use crate::{
    snapshot::join_path,
    unpushed::{
        git::{git_dir::GitDir, spool::Spool, tree::find_entry},
        manifest::{NestedRepository, SAVED_REPOSITORIES_DIR, WorkCounts},
        nofollow::CloneRoot,
        report::ScanReport,
    },
};

/// Each open repository holds two file descriptors. Further nested repositories are scanned as plain directories.
const MAX_REPOSITORIES: usize = 256;

pub struct Inventory {
    root: Arc<CloneRoot>,
    spool: Arc<Spool>,
    /// The clone itself is first.
    pub repositories: Vec<Repository>,
    /// Nested repositories that exist only as a bundle, which is in the spool.
    pub saved_repositories: Vec<NestedRepository>,
    pub report: ScanReport,
}

impl Inventory {
    /// Reads the commits of the clone at `work_dir` and of the submodules in its git directory. Reads no work tree.
    pub fn read_commits(work_dir: &Path, start_commit: Option<ObjectId>, scratch_dir: &Path) -> io::Result<Self> {
        let root = Arc::new(CloneRoot::open(work_dir)?);
        let spool = Arc::new(Spool::new(scratch_dir));
        let mut report = ScanReport::default();
        let location = RepositoryLocation { git_dir: b".git".into(), path: Vec::new(), is_checked_out: true };
        let clone = Repository::open(&root, location, start_commit, None, &spool, &mut report)?;

        let mut inventory = Self { root, spool, repositories: vec![clone], saved_repositories: Vec::new(), report };
        inventory.add_submodules(0);
        inventory.read_saved_repositories();
        Ok(inventory)
    }

    /// Adds the uncommitted changes of every work tree, and the repositories that are found in them.
    pub fn add_uncommitted_changes(&mut self, exclude_patterns: &[u8]) {
        let mut budget = ReadBudget::default();
        let mut index = 0;
        while index < self.repositories.len() {
            for work_tree_index in 0..self.repositories[index].work_trees.len() {
                self.scan_work_tree(index, work_tree_index, exclude_patterns, &mut budget);
            }
            index += 1;
        }
    }

    fn scan_work_tree(
        &mut self,
        index: usize,
        work_tree_index: usize,
        exclude_patterns: &[u8],
        budget: &mut ReadBudget,
    ) {
        let work_trees = self.repositories.iter().flat_map(|repository| &repository.work_trees);
        let known_paths: BTreeSet<_> = work_trees.filter_map(|work_tree| work_tree.path.clone()).collect();
        let git_dirs: BTreeSet<_> =
            self.repositories.iter().map(|repository| repository.git_dir.path.clone()).collect();
        let git_dirs = Mutex::new(git_dirs);
        let errors = Mutex::new(Vec::new());

        let root = &self.root;
        let is_new_repository = |path: &[u8]| {
            if has_external_git_dir(root, path) {
                errors.lock().push((join_path(path, b".git"), io::Error::other("it is a link, or is outside work/")));
            }
            let Some(git_dir) = find_git_dir(root, path) else { return false };
            let mut git_dirs = git_dirs.lock();
            let open_result = match git_dirs.len() {
                MAX_REPOSITORIES.. => Err(create_repository_limit_error()),
                _ => GitDir::open(&root.directory, &git_dir),
            };
            match open_result {
                Ok(_) => git_dirs.insert(git_dir),
                Err(error) => {
                    errors.lock().push((git_dir, error));
                    false
                }
            }
        };

        let repository = &self.repositories[index];
        let changes = ChangeCollector {
            root,
            repository,
            work_tree: &repository.work_trees[work_tree_index],
            exclude_patterns,
            is_separate_work_tree: &|path| known_paths.contains(path) || is_new_repository(path),
            budget,
            report: &mut self.report,
        }
        .collect_changes();

        for (git_dir, error) in errors.into_inner() {
            self.report.add_read_error(&git_dir, error);
        }
        self.repositories[index].change_sets.extend(changes.change_sets);
        self.repositories[index].counts += changes.counts;
        for path in changes.nested_work_trees.into_iter().filter(|path| !known_paths.contains(path)) {
            if let Some(git_dir) = find_git_dir(&self.root, &path) {
                self.add_repository(index, RepositoryLocation { git_dir, path, is_checked_out: true });
            }
        }
    }

    fn add_submodules(&mut self, parent_index: usize) {
        let parent = &self.repositories[parent_index];
        for location in list_submodules(&self.root, &parent.git_dir, &parent.path) {
            self.add_repository(parent_index, location);
        }
    }

    fn add_repository(&mut self, parent_index: usize, location: RepositoryLocation) {
        if self.repositories.len() >= MAX_REPOSITORIES {
            return self.report.add_read_error(&location.git_dir, create_repository_limit_error());
        }
        let git_dir = location.git_dir.clone();
        let start_commit = find_start_gitlink(&self.repositories[parent_index], &location.path);
        match Repository::open(
            &self.root,
            location,
            start_commit,
            self.repositories.first(),
            &self.spool,
            &mut self.report,
        ) {
            Ok(repository) => {
                self.repositories.push(repository);
                self.add_submodules(self.repositories.len() - 1);
            }
            Err(error) => self.report.add_read_error(&git_dir, error),
        }
    }

    /// Loads the bundles that a restore could not unpack.
    fn read_saved_repositories(&mut self) {
        let git_dir = &self.repositories[0].git_dir;
        for name in git_dir.list_names(SAVED_REPOSITORIES_DIR.as_bytes()) {
            let Some(stem) = name.strip_suffix(b".bundle") else { continue };
            let stem = join_path(SAVED_REPOSITORIES_DIR.as_bytes(), stem);
            let read_file = |extension: &[u8]| git_dir.read_file(&[&stem, extension].concat());
            let load_repository = || -> io::Result<NestedRepository> {
                let saved = serde_json::from_slice(&read_file(b".json"))?;
                let bundle = self.spool.insert_object(Kind::Blob, &read_file(b".bundle"))?;
                Ok(NestedRepository { bundle: bundle.into(), ..saved })
            };
            self.saved_repositories.extend(load_repository().inspect_err(|error| git_dir.record_error(&stem, error)));
        }
    }

    /// Moves the read errors of each git directory into `report`.
    pub fn collect_errors(&mut self) {
        for repository in &self.repositories {
            repository.git_dir.report_errors(&mut self.report);
        }
    }

    pub fn sum_counts(&self) -> WorkCounts {
        let mut total = WorkCounts::default();
        for repository in &self.repositories {
            total += repository.counts;
        }
        for saved in &self.saved_repositories {
            total += saved.counts;
        }
        total
    }
}

/// Returns the gitlink at `path` in the start commit of `parent`. Only that gitlink is known to be on a remote,
/// because a later gitlink may name a commit of the workload.
fn find_start_gitlink(parent: &Repository, path: &[u8]) -> Option<ObjectId> {
    let relative_path = path.strip_prefix(join_path(&parent.path, b"").as_slice())?;
    let start_tree = parent.store.read_commit(parent.start_commit?).ok()?.tree;
    let entry = find_entry(&parent.store, start_tree, relative_path)?;
    entry.is_gitlink().then_some(entry.id)
}

fn create_repository_limit_error() -> io::Error {
    io::Error::other(format!("more than {MAX_REPOSITORIES} nested repositories"))
}
