//! Writes a volume's `work/.git`. Each git pack is cached as a layer, and is hard-linked into the volumes that need it.

use std::{fs, io, path::Path, sync::Arc};

use super::{
    impersonation::run_as_owner,
    layer_fetcher::LayerFetcher,
    layer_store::{Layer, LayerMetadata},
};
use crate::{
    error::{Failure, Reason},
    git::Commit,
    protocol::{TreeDescriptor, requests},
    run_dir::{recreate_dir, retry_transfer},
    snapshot::{self, CachePolicy, Stream, WithStream, WriteMode},
};

/// Keeps the list of cached packs within the size limit of a request.
const MAX_CACHED_PACK_NAMES: usize = 2000;

/// The operator's response to a history request.
struct HistoryDownload {
    /// The contents of the git directory, without `cached_packs`.
    stream: Stream,
    /// The packs that the clone needs and that the cache already has.
    cached_packs: Vec<Arc<Layer>>,
    /// The packs that `stream` contains.
    missing_pack_names: Vec<String>,
}

struct HistoryFetcher<'a> {
    layer_fetcher: &'a LayerFetcher<'a>,
    lineage_key: String,
    commit: Option<Commit>,
}

/// Writes `git_dir` with the history of `tree`, and returns the layers of its packs.
pub fn write_git_dir(
    layer_fetcher: &LayerFetcher,
    tree: &TreeDescriptor,
    git_dir: &Path,
) -> Result<Vec<Arc<Layer>>, Failure> {
    let lineage_key = layer_fetcher.format_lineage_key(&format!("{}/packs", tree.repo_uid));
    let history_fetcher = HistoryFetcher { layer_fetcher, lineage_key, commit: tree.commit };

    retry_transfer(|cache_policy| history_fetcher.fetch_history(git_dir, cache_policy))
}

impl HistoryFetcher<'_> {
    fn fetch_history(&self, git_dir: &Path, cache_policy: CachePolicy) -> Result<Vec<Arc<Layer>>, Failure> {
        let cache = self.layer_fetcher.cache;
        let mut download = self.request_history(cache_policy)?;

        let has_missing_packs = !download.missing_pack_names.is_empty();
        let _fetch_guard = if has_missing_packs { Some(cache.fetch_locks.lock(&self.lineage_key)) } else { None };

        // Another mount may have cached some of the packs while this mount waited for the lock.
        let is_cached = |name: &String| cache.layers.find_base_layer(&self.lineage_key, name).is_some();
        if download.missing_pack_names.iter().any(is_cached) {
            download = self.request_history(cache_policy)?;
        }

        run_as_owner(self.layer_fetcher.owner, || {
            recreate_dir(git_dir, WriteMode::OwnerWritable)?;
            snapshot::unpack(&mut download.stream, git_dir, WriteMode::OwnerWritable)
        })?;

        let pack_dir = git_dir.join("objects/pack");
        let mut packs = download.cached_packs;
        for pack in &packs {
            link_pack(&pack.metadata.name, &cache.layers.get_layer_dir(pack.id), &pack_dir)?;
        }
        for name in download.missing_pack_names {
            packs.push(self.create_pack_layer(name, &pack_dir)?);
        }
        Ok(packs)
    }

    fn request_history(&self, cache_policy: CachePolicy) -> Result<HistoryDownload, Failure> {
        let cache = self.layer_fetcher.cache;
        let lineage = cache.layers.list_lineage(&self.lineage_key);
        let mut cached_packs: Vec<_> = lineage.into_iter().rev().take(MAX_CACHED_PACK_NAMES).collect();
        let cached_pack_names: Vec<_> = cached_packs.iter().map(|pack| pack.metadata.name.clone()).collect();

        let request = requests::DownloadHistory { cached_pack_names: cached_pack_names.clone(), cache_policy };
        let WithStream { response: history, stream } = self.layer_fetcher.open_stream(request)?;
        if history.commit != self.commit {
            return Err(Reason::CommitLost.with_message("the Run's commit was resolved again during the mount"));
        }

        cached_packs.retain(|pack| history.packs.contains(&pack.metadata.name));
        let missing_pack_names: Vec<_> =
            history.packs.into_iter().filter(|name| !cached_pack_names.contains(name)).collect();

        // If every pack is cached, the stream has only a few small files, and is exempt from the free space check.
        // Failing the mount would use more space, because the Run would then write its own copy of everything.
        let stream = if missing_pack_names.is_empty() { stream } else { cache.min_free.guard_stream(stream) };
        Ok(HistoryDownload { stream, cached_packs, missing_pack_names })
    }

    /// Adds the pack `name` in `pack_dir` to the cache.
    fn create_pack_layer(&self, name: String, pack_dir: &Path) -> io::Result<Arc<Layer>> {
        let layers = &self.layer_fetcher.cache.layers;
        let pending_layer = layers.create_pending_layer()?;

        link_pack(&name, pack_dir, &pending_layer.dir)?;
        layers.commit_layer(pending_layer, LayerMetadata::new(self.lineage_key.clone(), name), None)
    }
}

pub fn get_pack_file_names(pack_name: &str) -> [String; 2] {
    ["pack", "idx"].map(|extension| format!("{pack_name}.{extension}"))
}

fn link_pack(pack_name: &str, source_dir: &Path, destination_dir: &Path) -> io::Result<()> {
    for file_name in get_pack_file_names(pack_name) {
        fs::hard_link(source_dir.join(&file_name), destination_dir.join(&file_name))?;
    }
    Ok(())
}
