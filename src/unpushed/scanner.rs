//! Scans a clone for unpushed work, and packs the result into a bundle. This is the module's entry point.

use std::{io, path::Path};

use super::{
    pack::packer::{PackLimits, WorkBundle, pack_inventory},
    report::ScanReport,
    scan::{
        carry_over::carry_over_bundle,
        fingerprint::{hash_commits, hash_inventory},
        inventory::Inventory,
        previous_checkpoint::embed_previous_checkpoint,
    },
};
use crate::{
    api::{ConditionStatus, UnpushedWork},
    git::Commit,
    util::text,
};

pub struct Scanner<'a> {
    /// The clone. It is never written or locked, and may change during a scan.
    pub work_dir: &'a Path,
    /// The commit at which the clone started.
    pub start_commit: Option<Commit>,
    /// A directory for temporary files, to which the workload has no access.
    pub scratch_dir: &'a Path,
    /// The user's own patterns of files to ignore.
    pub exclude_patterns: &'a [u8],
}

pub struct ScanResult {
    pub summary: UnpushedWork,
    /// `None` if the git directory could not be opened.
    inventory: Option<Inventory>,
    fingerprint: String,
    commits_fingerprint: String,
    /// Set by `pack`, which is the first to read every object.
    damage_id: Option<String>,
}

impl Scanner<'_> {
    /// Scans commits and work trees. Anything that cannot be read is named in the summary.
    pub fn scan(&self) -> ScanResult {
        let scan_once = || self.scan_with(|inventory| inventory.add_uncommitted_changes(self.exclude_patterns));
        let result = scan_once();

        // A `git stash` between reading the refs and reading the files hides work from both.
        let current_fingerprint = self.read_commits().map(|inventory| hash_commits(&inventory));
        if current_fingerprint.is_ok_and(|fingerprint| fingerprint != result.commits_fingerprint) {
            drop(result);
            return scan_once();
        }
        result
    }

    /// Scans commits, refs and stashes, and reads no work tree. The uncommitted changes in `previous_bundle`, and the
    /// nested repositories that only a full scan can find, are carried over.
    pub fn scan_commits(&self, previous_bundle: Option<&[u8]>) -> ScanResult {
        self.scan_with(|inventory| {
            if let Some(bundle) = previous_bundle
                && let Err(error) = carry_over_bundle(inventory, bundle)
            {
                inventory.report.add_read_error(b"previous checkpoint", error);
            }
        })
    }

    fn read_commits(&self) -> io::Result<Inventory> {
        Inventory::read_commits(self.work_dir, self.start_commit.map(|commit| commit.0), self.scratch_dir)
    }

    fn scan_with(&self, add_changes: impl FnOnce(&mut Inventory)) -> ScanResult {
        let mut inventory = match self.read_commits() {
            Ok(inventory) => inventory,
            Err(error) => return ScanResult::from_error(&error),
        };
        let commits_fingerprint = hash_commits(&inventory);
        add_changes(&mut inventory);
        inventory.collect_errors();

        let counts = inventory.sum_counts();
        let to_i64 = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
        let mut summary = UnpushedWork {
            commits: to_i64(counts.commits),
            stashes: to_i64(counts.stashes),
            files: to_i64(counts.tracked_files.saturating_add(counts.untracked_files)),
            untracked_files: to_i64(counts.untracked_files),
            ..UnpushedWork::default()
        };
        inventory.report.write_summary(&mut summary);

        let fingerprint = hash_inventory(&inventory);
        ScanResult { summary, fingerprint, commits_fingerprint, inventory: Some(inventory), damage_id: None }
    }
}

impl ScanResult {
    fn from_error(error: &io::Error) -> Self {
        let mut report = ScanReport::default();
        report.add_read_error(b".git", error);
        let mut summary = UnpushedWork::default();
        report.write_summary(&mut summary);

        let fingerprint = summary.unread.concat();
        Self { summary, inventory: None, commits_fingerprint: fingerprint.clone(), fingerprint, damage_id: None }
    }

    /// Returns a value that is equal for two scans, in any process, if they found the same unpushed work.
    pub fn fingerprint(&self) -> String {
        self.fingerprint.clone()
    }

    /// Returns a fingerprint of only the commits, refs and stashes of the clone and of the submodules in its git
    /// directory. [`Scanner::scan`] and [`Scanner::scan_commits`] give the same value.
    pub fn commits_fingerprint(&self) -> String {
        self.commits_fingerprint.clone()
    }

    /// Returns true if [`Self::pack`] found damage, so that its bundle may lack work that an earlier one holds.
    pub fn is_damaged(&self) -> bool {
        self.damage_id.is_some()
    }

    /// Makes the next [`Self::pack`] include `previous_bundle`, if the clone is damaged.
    pub fn embed_previous_checkpoint(&mut self, previous_bundle: &[u8]) {
        if let Some(inventory) = &mut self.inventory
            && let Some(damage_id) = &self.damage_id
            && let Err(error) = embed_previous_checkpoint(inventory, previous_bundle, damage_id)
        {
            inventory.report.add_read_error(b"previous checkpoint", error);
        }
    }

    /// Bundles as much as `limits` allows, and names the rest in `summary`. It can be called again with other limits.
    /// Returns `None` if there is no unpushed work, or if none of it fits.
    pub fn pack(&mut self, limits: PackLimits) -> Option<WorkBundle> {
        if self.summary.get_condition_status() != ConditionStatus::True {
            return None;
        }
        match pack_inventory(self.inventory.as_ref()?, limits) {
            Ok(result) => {
                result.report.write_summary(&mut self.summary);
                self.damage_id = result.report.compute_damage_id();
                result.bundle
            }
            Err(error) => {
                let summary = &mut self.summary;
                summary.left_out =
                    vec![format!("everything (no bundle: {})", text::to_single_line(&error.to_string()))];
                summary.tracked_left_out =
                    summary.commits + summary.stashes > 0 || summary.files > summary.untracked_files;
                None
            }
        }
    }
}
