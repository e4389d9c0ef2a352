//! `vitrine diff`: prints a Run's unpushed work as a patch.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use gix::ObjectId;

use super::{
    download::{DownloadedWork, download_work},
    local_clone::LocalClone,
    patch::{format_stat, lacks_binary_content, strip_binary_content},
};
use crate::{
    api::MAX_PATCH_BYTES,
    cli::{
        binary_name::get_binary_name,
        global_args::GlobalArgs,
        output::{self, print_note},
    },
    unpushed::{Bundle, DIFF_ARGUMENTS, NestedRepository},
    util::{Name, text},
};

/// Limits the allocation for a stored patch, whose declared size comes from the Run's pod.
const MAX_DECOMPRESSED_PATCH_BYTES: usize = 16 * MAX_PATCH_BYTES;

/// Print a Run's unpushed work as a patch
///
/// The patch combines commits and uncommitted changes, and is based on the last commit that the remote had. For a
/// running Run, the patch shows the last checkpoint.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  vitrine diff fix-42
  vitrine diff fix-42 --stat
  vitrine diff fix-42 --binary | git apply")]
pub struct DiffArgs {
    /// Name of the Run
    run: Name,
    /// Print the number of changed lines in each file instead of the patch
    #[arg(long, conflicts_with = "binary")]
    stat: bool,
    /// Include the content of binary files, so that `git apply` can apply the patch
    #[arg(long)]
    binary: bool,
}

impl DiffArgs {
    pub fn run(self, global_args: &GlobalArgs) -> Result<()> {
        let Some(work) = download_work(global_args, &self.run)? else { return Ok(()) };
        let bundle = Bundle::parse(&work.bundle)?;

        let patch = match decompress_patch(&work.patch)? {
            Some(patch) if !(self.binary && lacks_binary_content(&patch)) => patch,
            _ => create_patch_in_clone(&work, &bundle)
                .context("the patch was too large to store, so this command must run in a clone of the Repo")?,
        };
        self.print_patch(patch)?;

        let other_work = list_work_outside_patch(&bundle);
        if !other_work.is_empty() {
            let list = text::format_list(other_work, 10);
            print_note(format_args!("also kept: {list}; get them with `{} fetch {}`", get_binary_name(), self.run));
        }
        Ok(())
    }

    fn print_patch(&self, mut patch: Vec<u8>) -> Result<()> {
        if self.stat {
            patch = format_stat(&patch).into();
        } else if !self.binary {
            patch = strip_binary_content(&patch);
        }
        if io::stdout().is_terminal() {
            patch = text::escape_for_terminal(&patch).into();
        }
        output::write_stdout(patch)
    }
}

/// Describes the refs, nested repositories and LFS objects in `bundle` that the patch does not cover.
fn list_work_outside_patch(bundle: &Bundle) -> Vec<String> {
    let mut descriptions: Vec<_> = bundle.refs.iter().filter_map(|bundle_ref| bundle_ref.label.clone()).collect();
    if let Some(manifest) = &bundle.manifest {
        descriptions.extend(manifest.repositories.iter().map(NestedRepository::describe));
        if !manifest.lfs_objects.is_empty() {
            descriptions.push("the content of LFS files".into());
        }
    }
    descriptions
}

/// Returns `None` if no patch was stored.
fn decompress_patch(stored: &[u8]) -> Result<Option<Vec<u8>>> {
    if stored.is_empty() {
        return Ok(None);
    }
    let (length, compressed) = lz4_flex::block::uncompressed_size(stored)?;
    Ok(Some(lz4_flex::block::decompress(compressed, length.min(MAX_DECOMPRESSED_PATCH_BYTES))?))
}

/// Recreates the patch with git, in the clone that contains the current directory.
fn create_patch_in_clone(work: &DownloadedWork, bundle: &Bundle) -> Result<Vec<u8>> {
    let Some(main_ref) = bundle.refs.first() else { return Ok(Vec::new()) };
    let clone = LocalClone::open_current()?;
    clone.unbundle(&work.bundle, "origin")?;

    let base = work.base.map_or(ObjectId::empty_tree(gix::hash::Kind::Sha1), |base| base.0).to_string();
    let tip = main_ref.commit.to_string();
    let mut arguments = DIFF_ARGUMENTS.to_vec();
    arguments.extend([base.as_str(), tip.as_str()]);
    clone.run_git(&arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decompress_patch_returns_none_for_empty_input() {
        assert_eq!(decompress_patch(&[]).unwrap(), None);
    }

    #[test]
    fn decompress_patch_reads_size_prefixed_lz4() {
        let stored = lz4_flex::block::compress_prepend_size(b"+line\n");
        assert_eq!(decompress_patch(&stored).unwrap().unwrap(), b"+line\n");
    }
}
