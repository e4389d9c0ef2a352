//! `vitrine fetch`: imports a Run's unpushed work into the user's clone, as local branches.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use gix::{ObjectId, bstr::ByteSlice};

use super::{download::download_work, local_clone::LocalClone};
use crate::{
    cli::{
        global_args::GlobalArgs,
        output::{self, print_note},
    },
    unpushed::{Bundle, GENERATED_AUTHOR, NestedRepository, sanitize_label},
    util::{Name, text},
};

/// A bundle is untrusted and can embed other bundles, so the number that are imported is limited.
const MAX_PREVIOUS_CHECKPOINTS: usize = 32;

/// Fetch a Run's unpushed work into the local branch vitrine/RUN
///
/// Run this command in a clone of the Run's Repo. Uncommitted changes become a final commit, and each other branch, tag
/// or stash of the Run becomes the branch vitrine/RUN+NAME. Work in a submodule becomes branches of the same names in
/// that submodule. For a running Run, the last checkpoint is fetched.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  vitrine fetch fix-42 && git switch vitrine/fix-42")]
pub struct FetchArgs {
    /// Name of the Run
    run: Name,
    /// Update existing vitrine/RUN branches even if that drops some of their commits
    #[arg(short, long)]
    force: bool,
    /// Remote from which to fetch the commits that the work is based on, if this clone lacks them
    #[arg(long, value_name = "NAME", default_value = "origin")]
    remote: String,
}

impl FetchArgs {
    pub fn run(self, global_args: &GlobalArgs) -> Result<()> {
        let clone = LocalClone::open_current().context("run this in a clone of the Run's Repo")?;
        let Some(work) = download_work(global_args, &self.run)? else { return Ok(()) };

        let prefix = format!("vitrine/{}", self.run);
        let mut previous_checkpoints = VecDeque::from(self.import_checkpoint(&clone, &work.bundle, &prefix)?);
        for number in 1..=MAX_PREVIOUS_CHECKPOINTS {
            let Some(blob) = previous_checkpoints.pop_front() else { break };
            let prefix = format!("{prefix}+before-damage-{number}");
            let bundle = clone.read_blob(blob)?;
            previous_checkpoints.extend(self.import_checkpoint(&clone, &bundle, &prefix)?);
        }

        if !previous_checkpoints.is_empty() {
            print_note(format_args!("not fetched: checkpoints before the latest {MAX_PREVIOUS_CHECKPOINTS}"));
        }
        Ok(())
    }

    /// Creates the branches of the clone and of its nested repositories. Returns the blobs that hold the earlier
    /// checkpoints in `bundle`.
    fn import_checkpoint(&self, clone: &LocalClone, bundle: &[u8], prefix: &str) -> Result<Vec<ObjectId>> {
        for branch in self.import_bundle(clone, bundle, &self.remote, prefix)? {
            output::print_line(branch)?;
        }

        let embedded = Bundle::parse(bundle)?.manifest.map_or_default(|manifest| manifest.repositories);
        let (previous_checkpoints, repositories): (Vec<_>, Vec<_>) =
            embedded.into_iter().partition(NestedRepository::is_previous_checkpoint);
        for (index, repository) in repositories.iter().enumerate() {
            // A restored Run can hold an earlier bundle for a path as well as a current one.
            let is_duplicate = repositories[index + 1..].iter().any(|later| later.path == repository.path);
            let prefix = if is_duplicate { format!("{prefix}+earlier-{index}") } else { prefix.into() };
            self.import_nested_repository(clone, repository, &prefix)
                .with_context(|| format!("cannot fetch the work in `{}`", text::escape(&repository.path.0)))?;
        }
        Ok(previous_checkpoints.iter().map(|checkpoint| checkpoint.bundle.0).collect())
    }

    /// Imports into the checkout at the repository's path or, if there is none and the bundle has no prerequisites,
    /// into `clone` itself.
    fn import_nested_repository(&self, clone: &LocalClone, repository: &NestedRepository, prefix: &str) -> Result<()> {
        let bundle = clone.read_blob(repository.bundle.0)?;
        let path = text::escape(&repository.path.0);

        if let Some(nested) = clone.find_nested_repository(&repository.path.0) {
            for branch in self.import_bundle(&nested, &bundle, "origin", prefix)? {
                output::print_line(format_args!("{branch} (in {path})"))?;
            }
        } else if Bundle::parse(&bundle)?.prerequisites.is_empty() {
            let prefix = format!("{prefix}+repository-{}", sanitize_label(&repository.path.0.to_str_lossy()));
            for branch in self.import_bundle(clone, &bundle, &self.remote, &prefix)? {
                output::print_line(branch)?;
            }
        } else {
            print_note(format_args!(
                "not fetched: the work in `{path}` needs that repository's history; check it out there with \
                 `git submodule update --init` or `git clone`, and fetch again"
            ));
        }
        Ok(())
    }

    /// Creates the branch `prefix` for the main ref of the bundle, and `prefix+LABEL` for the others.
    /// Returns the branch names.
    fn import_bundle(&self, clone: &LocalClone, bytes: &[u8], remote: &str, prefix: &str) -> Result<Vec<String>> {
        clone.unbundle(bytes, remote)?;
        let bundle = Bundle::parse(bytes)?;
        for object in bundle.manifest.iter().flat_map(|manifest| &manifest.lfs_objects) {
            clone.store_lfs_object(&object.pointer, object.blob.0)?;
        }

        // All branches are checked before any branch is updated.
        let mut branches = Vec::new();
        let mut updates = Vec::new();
        for bundle_ref in &bundle.refs {
            let branch = format_branch_name(prefix, bundle_ref.label.as_deref());
            let current = clone.resolve_branch(&branch);
            if current != Some(bundle_ref.commit) {
                let is_allowed =
                    self.force || current.is_none_or(|current| is_superseded(clone, current, bundle_ref.commit));
                ensure!(
                    is_allowed,
                    "branch {branch} has commits that are not in the Run's work; rename the branch, or pass --force"
                );
                updates.push((branch.clone(), bundle_ref.commit));
            }
            branches.push(branch);
        }

        for (branch, commit) in updates {
            clone.run_git(&["branch", "--force", "--no-track", "--", &branch, &commit.to_string()])?;
        }
        Ok(branches)
    }
}

fn format_branch_name(prefix: &str, label: Option<&str>) -> String {
    let suffix = label.map_or_default(|label| format!("+{label}"));
    // A Run's name can end in `.lock`, which git does not allow in a branch name.
    format!("{prefix}{suffix}").replace(".lock", "-lock")
}

/// Returns true if `new_tip` has every commit of `old_tip`, except an earlier checkpoint's commit of uncommitted
/// changes.
fn is_superseded(clone: &LocalClone, old_tip: ObjectId, new_tip: ObjectId) -> bool {
    let range = format!("{new_tip}..{old_tip}");
    let Ok(output) = clone.run_git(&["rev-list", "--format=%cn <%ce> %s", &range, "--"]) else { return false };

    // `rev-list` prints a header line before the formatted line of each commit.
    let mut dropped_commits = output.lines().skip(1).step_by(2);
    let generated_commit = format!("{GENERATED_AUTHOR} Uncommitted changes");
    dropped_commits.all(|commit| commit == generated_commit.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branch_name_appends_label() {
        assert_eq!(format_branch_name("vitrine/fix", Some("staged")), "vitrine/fix+staged");
    }

    #[test]
    fn branch_name_replaces_lock_suffix() {
        assert_eq!(format_branch_name("vitrine/cargo.lock", None), "vitrine/cargo-lock");
    }
}
