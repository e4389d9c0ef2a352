//! Divides a bundle's space among all repositories of an inventory.
//!
//! Commits and changes to tracked files come first, and untracked files get the remaining space, smallest first. If the
//! first group does not fit, the files of each tip's final tree go ahead of large commits, also smallest first, and
//! the history that does not fit is squashed.

use std::io;

use gix::objs::Kind;

use super::{
    budget::SizeBudget,
    patch::{create_patch, find_patch_base},
    repository_bundle::{RepositoryBundle, build_bundle, estimate_overhead},
    selection::Selection,
};
use crate::{
    api::MAX_BUNDLE_BYTES,
    git::Commit,
    snapshot::join_path,
    unpushed::{
        manifest::{EncodedBytes, NestedRepository},
        report::{OmissionCause, ScanReport, Tracking},
        scan::inventory::Inventory,
    },
};

/// After this many files in a row did not fit, the larger ones are not tried.
const MAX_CONSECUTIVE_FAILURES: usize = 200;
/// The size of generated trees is estimated, so a bundle can exceed the limit and be packed again with a margin.
const MAX_ATTEMPTS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PackLimits {
    /// Maximum size of the bundle.
    pub total_bytes: usize,
    /// Maximum part of `total_bytes` that untracked files may use.
    pub untracked_bytes: usize,
}

impl Default for PackLimits {
    fn default() -> Self {
        Self { total_bytes: MAX_BUNDLE_BYTES, untracked_bytes: MAX_BUNDLE_BYTES }
    }
}

#[derive(Default)]
pub struct WorkBundle {
    pub bundle: Vec<u8>,
    /// The main ref's changes, LZ4-compressed after their length. Empty if the patch is too large.
    pub patch: Vec<u8>,
    /// The commit to which the patch applies.
    pub base: Option<Commit>,
}

pub struct BundleResult {
    /// `None` if nothing fits.
    pub bundle: Option<WorkBundle>,
    /// The inventory's report, with what was left out while packing.
    pub report: ScanReport,
}

#[derive(Clone, Copy, PartialEq)]
enum PackStrategy {
    /// Adds whole commits in order. Abandoned as soon as tracked work does not fit.
    CommitsFirst,
    /// Adds small commits, then files by size, and then the remaining commits.
    SmallestFirst,
}

/// A unit that can be added to a pack independently of the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PackItem {
    Change {
        selection_index: usize,
        list_index: usize,
        change_index: usize,
    },
    LfsObject {
        selection_index: usize,
        pointer_index: usize,
    },
    /// An index into the inventory's saved repositories.
    SavedRepository(usize),
}

pub fn pack_inventory(inventory: &Inventory, limits: PackLimits) -> io::Result<BundleResult> {
    let mut strategy = PackStrategy::CommitsFirst;
    let mut margin_bytes = 0;
    for _ in 0..MAX_ATTEMPTS {
        let budget = SizeBudget::new(limits.total_bytes.saturating_sub(margin_bytes));
        let mut packer = Packer::new(inventory, &budget);
        let has_omissions = packer.select_tracked_work(strategy);
        if has_omissions && strategy == PackStrategy::CommitsFirst {
            strategy = PackStrategy::SmallestFirst;
            continue;
        }
        budget.with_limit(limits.untracked_bytes, || packer.add_items(Tracking::Untracked));

        let Some(bundle) = packer.build_bundles()? else {
            return Ok(BundleResult { bundle: None, report: packer.report });
        };
        if bundle.bytes.len() <= limits.total_bytes {
            let clone = &inventory.repositories[0];
            let base = bundle.main_ref.as_ref().and_then(|main| find_patch_base(clone, main.source?));
            let patch = create_patch(&clone.store, base, bundle.main_ref.map(|main| main.commit)).unwrap_or_default();
            let bundle = WorkBundle { bundle: bundle.bytes, patch, base: base.map(Commit) };
            return Ok(BundleResult { bundle: Some(bundle), report: packer.report });
        }
        margin_bytes += packer.unused_bytes + 2 * (bundle.bytes.len() - limits.total_bytes);
    }
    Err(io::Error::other(format!("the refs and trees exceed the limit of {} bytes", limits.total_bytes)))
}

struct Packer<'a> {
    inventory: &'a Inventory,
    budget: &'a SizeBudget,
    /// One for each repository. The clone's selection is first.
    selections: Vec<Selection<'a>>,
    selected_saved_repositories: Vec<NestedRepository>,
    report: ScanReport,
    /// What remained of the budget after the selection.
    unused_bytes: usize,
}

impl<'a> Packer<'a> {
    fn new(inventory: &'a Inventory, budget: &'a SizeBudget) -> Self {
        let repositories = inventory.repositories.iter().enumerate();
        let repositories = repositories.filter(|(index, repository)| *index == 0 || !repository.counts.is_empty());
        let selections: Vec<_> = repositories.map(|(_, repository)| Selection::new(repository, budget)).collect();
        let overhead_bytes: usize = selections.iter().map(estimate_overhead).sum();
        let _ = budget.reserve_bytes(overhead_bytes.min(budget.remaining_bytes()));
        Self {
            inventory,
            budget,
            selections,
            selected_saved_repositories: Vec::new(),
            report: inventory.report.clone(),
            unused_bytes: 0,
        }
    }

    /// Returns true if something was left out for its size.
    fn select_tracked_work(&mut self, strategy: PackStrategy) -> bool {
        if strategy == PackStrategy::SmallestFirst {
            let small_commits_bytes = self.budget.remaining_bytes() / 4;
            self.budget
                .with_limit(small_commits_bytes, || self.selections.iter_mut().for_each(Selection::add_small_commits));
            // This pass only puts blobs in the pack. The pass below finds them there, and reports the rest.
            self.list_changes();
            self.add_items(Tracking::Tracked);
            self.selected_saved_repositories.clear();
            self.report = self.inventory.report.clone();
        }

        self.selections.iter_mut().for_each(Selection::add_commits);
        let mut causes = self.selections.iter().flat_map(|selection| selection.omitted_commits.values());
        let has_omitted_commits = causes.any(|cause| *cause == OmissionCause::SizeLimit);
        if has_omitted_commits && strategy == PackStrategy::CommitsFirst {
            return true;
        }
        for selection in &self.selections {
            selection.report_commits(&mut self.report);
        }
        self.list_changes();
        self.add_items(Tracking::Tracked) || has_omitted_commits
    }

    fn list_changes(&mut self) {
        for selection in &mut self.selections {
            selection.list_changes(&mut self.report);
        }
    }

    /// Returns the tracked or the untracked items with their sizes, smallest first.
    fn list_items(&self, tracking: Tracking) -> Vec<(u64, PackItem)> {
        let mut items = Vec::new();
        for (selection_index, selection) in self.selections.iter().enumerate() {
            let lists = selection.change_lists.iter().enumerate().filter(|(_, list)| list.tracking == tracking);
            for (list_index, list) in lists {
                for (change_index, change) in list.changes.iter().enumerate() {
                    let item = PackItem::Change { selection_index, list_index, change_index };
                    items.push((selection.get_change_size(change), item));
                }
            }

            if tracking == Tracking::Tracked {
                for (pointer_index, file) in selection.objects.lfs_pointer_files.iter().enumerate() {
                    items.push((file.pointer.size, PackItem::LfsObject { selection_index, pointer_index }));
                }
            }
        }

        if tracking == Tracking::Tracked {
            for (index, saved) in self.inventory.saved_repositories.iter().enumerate() {
                let size =
                    self.inventory.repositories[0].store.read_header(saved.bundle.0).map_or(0, |header| header.size);
                items.push((size, PackItem::SavedRepository(index)));
            }
        }
        items.sort_unstable();
        items
    }

    /// Adds the tracked or the untracked items, smallest first. Returns true if an item was left out for its size.
    fn add_items(&mut self, tracking: Tracking) -> bool {
        let mut has_omissions = false;
        let mut failure_count = 0;
        for (_, item) in self.list_items(tracking) {
            let should_try = failure_count < MAX_CONSECUTIVE_FAILURES || self.is_in_pack(item);
            let result = if should_try { self.add_item(item) } else { Err(OmissionCause::SizeLimit) };
            match result {
                Ok(()) => failure_count = 0,
                Err(cause) => {
                    if cause == OmissionCause::SizeLimit {
                        has_omissions = true;
                        failure_count += 1;
                    }
                    self.report_item(item, cause);
                }
            }
        }
        has_omissions
    }

    fn is_in_pack(&self, item: PackItem) -> bool {
        match item {
            PackItem::Change { selection_index, list_index, change_index } => {
                let selection = &self.selections[selection_index];
                let new = selection.change_lists[list_index].changes[change_index].new;
                new.is_some_and(|entry| selection.objects.writer.contains(entry.id))
            }
            PackItem::LfsObject { .. } | PackItem::SavedRepository(_) => false,
        }
    }

    fn add_item(&mut self, item: PackItem) -> Result<(), OmissionCause> {
        match item {
            PackItem::Change { selection_index, list_index, change_index } => {
                self.selections[selection_index].select_change(list_index, change_index)
            }
            PackItem::LfsObject { selection_index, pointer_index } => {
                let objects = &mut self.selections[selection_index].objects;
                let file = objects.lfs_pointer_files[pointer_index].clone();
                objects.add_lfs_object(&file.pointer, &file.path)
            }
            PackItem::SavedRepository(index) => {
                let saved = &self.inventory.saved_repositories[index];
                self.selections[0].objects.add_object(saved.bundle.0, None)?;
                self.selected_saved_repositories.push(saved.clone());
                Ok(())
            }
        }
    }

    fn report_item(&mut self, item: PackItem, cause: OmissionCause) {
        match item {
            PackItem::Change { selection_index, list_index, change_index } => {
                self.selections[selection_index].report_change(list_index, change_index, cause, &mut self.report);
            }
            PackItem::LfsObject { selection_index, pointer_index } => {
                let Selection { repository, objects, .. } = &self.selections[selection_index];
                let path = join_path(&repository.path, &objects.lfs_pointer_files[pointer_index].path);
                self.report.omit_file(cause, Tracking::Tracked, path);
            }
            PackItem::SavedRepository(index) => {
                self.report.omit_history(cause, self.inventory.saved_repositories[index].describe());
            }
        }
    }

    /// Builds the bundle of each nested repository, and then the clone's, which contains them.
    fn build_bundles(&mut self) -> io::Result<Option<RepositoryBundle>> {
        self.unused_bytes = self.budget.remaining_bytes();
        // The generated objects must all be added. `pack_inventory` checks the final size.
        self.budget.release_bytes(usize::MAX);

        let mut nested = std::mem::take(&mut self.selected_saved_repositories);
        for selection in &mut self.selections[1..] {
            let repository = selection.repository;
            let Some(bundle) = build_bundle(selection, Vec::new())? else { continue };
            nested.push(NestedRepository {
                path: EncodedBytes(repository.path.clone()),
                git_dir: EncodedBytes(repository.git_dir.path.clone()),
                bundle: repository.store.spool().insert_object(Kind::Blob, &bundle.bytes)?.into(),
                counts: repository.counts,
                damage_id: None,
            });
        }
        build_bundle(&mut self.selections[0], nested)
    }
}
