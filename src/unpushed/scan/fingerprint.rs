//! Hashes an inventory, so that a caller can detect that the unpushed work has changed.
//!
//! The hash input is `Debug` output, which can differ between releases. A mismatch only causes one more upload.

use std::fmt::{Debug, Write};

use aws_lc_rs::digest::{Context, SHA256};

use super::{inventory::Inventory, repository::Repository};
use crate::util::hash::encode_hex;

struct Hasher(Context);

impl Write for Hasher {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.update(text.as_bytes());
        Ok(())
    }
}

impl Hasher {
    fn new() -> Self {
        Self(Context::new(&SHA256))
    }

    fn add_value(&mut self, value: impl Debug) {
        let _ = writeln!(self, "{value:?}");
    }

    fn add_commits(&mut self, repository: &Repository) {
        let local_refs = repository.local_refs.iter().filter(|local_ref| !local_ref.name.starts_with(b"refs/remotes/"));
        self.add_value((&repository.path, repository.head(), &repository.tips));
        for local_ref in local_refs {
            self.add_value(local_ref);
        }

        let unpushed_commits = repository.graph.list_ancestors(repository.list_roots());
        self.add_value(repository.graph.list_bases(&unpushed_commits));
    }

    fn into_hex(self) -> String {
        encode_hex(self.0.finish().as_ref())
    }
}

/// Hashes the refs and stashes of each repository that has unpushed commits.
pub fn hash_commits(inventory: &Inventory) -> String {
    let mut hasher = Hasher::new();
    for repository in inventory.repositories.iter().filter(|repository| !repository.tips.is_empty()) {
        hasher.add_commits(repository);
    }
    hasher.into_hex()
}

/// Hashes everything that a bundle and its summary are made from. A file that is left out contributes only its path.
pub fn hash_inventory(inventory: &Inventory) -> String {
    let mut hasher = Hasher::new();
    hasher.add_value((&inventory.report, &inventory.saved_repositories));
    if inventory.sum_counts().is_empty() {
        return hasher.into_hex();
    }
    for (index, repository) in inventory.repositories.iter().enumerate() {
        // A bundle always records the clone's own `HEAD` and refs.
        if index == 0 || !repository.counts.is_empty() {
            hasher.add_commits(repository);
            hasher.add_value(&repository.change_sets);
        }
    }
    hasher.into_hex()
}
