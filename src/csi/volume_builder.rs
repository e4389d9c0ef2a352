//! Builds the contents of one volume from its manifest: the cached layers, and the metadata files in its top layer.

use std::{
    fs, io,
    sync::{Arc, LazyLock},
    thread,
};

use super::{
    history_fetcher::write_git_dir,
    layer_fetcher::{GitDirProvider, LayerFetcher},
    layer_store::Layer,
};
use crate::{
    error::{Failure, FailureSubject},
    protocol::{TreeToken, VolumeContents, VolumeManifest},
    run_dir::{MAX_CONCURRENT_TREE_WRITES, MountInfo, RunDir, SnapshotKind},
    util::parallel::map_parallel,
};

pub struct VolumeLayers {
    /// One layer for each tree token, in the same order.
    pub trees: Vec<Arc<Layer>>,
    /// The layers of the git packs that are hard-linked into the volume's top layer.
    pub packs: Vec<Arc<Layer>>,
}

/// Fetches all trees in parallel. If one of them is `work/`, concurrently writes `work/.git` into `top_layer`.
pub fn fetch_volume_layers(
    fetcher: &LayerFetcher,
    tree_tokens: &[TreeToken],
    top_layer: &RunDir,
) -> Result<VolumeLayers, Failure> {
    let work_token = tree_tokens.iter().find(|tree_token| tree_token.tree.kind == SnapshotKind::WorkTree);
    let git_dir = top_layer.get_work_dir().join(".git");

    // The first thread that dereferences `packs` writes `git_dir`, and any other thread waits for the result.
    let packs = LazyLock::new(|| match work_token {
        Some(work_token) => write_git_dir(fetcher, &work_token.tree, &git_dir),
        None => Ok(Vec::new()),
    });
    let wait_for_git_dir = || match &*packs {
        Ok(_) => Ok(git_dir.clone()),
        Err(failure) => Err(failure.clone()),
    };

    let tree_results = thread::scope(|scope| {
        if work_token.is_some() {
            scope.spawn(wait_for_git_dir);
        }
        map_parallel(MAX_CONCURRENT_TREE_WRITES, tree_tokens, |tree_token| {
            fetch_tree_layer(fetcher, tree_token, &wait_for_git_dir)
        })
    });

    if let Some(failure) = Failure::join(tree_results.iter().filter_map(|result| result.as_ref().err())) {
        return Err(failure);
    }
    Ok(VolumeLayers { trees: tree_results.into_iter().flatten().collect(), packs: (*packs).clone()? })
}

/// A failure names the import or the Repo. The layer of `work/` also fails if `work/.git` could not be written.
fn fetch_tree_layer(
    fetcher: &LayerFetcher,
    tree_token: &TreeToken,
    wait_for_git_dir: GitDirProvider,
) -> Result<Arc<Layer>, Failure> {
    let result = fetcher.get_or_fetch_tree(tree_token, wait_for_git_dir);

    let tree = &tree_token.tree;
    if let SnapshotKind::Import(name) = &tree.kind {
        return result.map_err(|failure| failure.with_subject(FailureSubject::Import(name.clone())));
    }
    result
        .and_then(|layer| wait_for_git_dir().map(|_| layer))
        .map_err(|failure| failure.with_subject(FailureSubject::Repo(tree.repo.clone())))
}

/// Writes the files that describe the volume's contents. `trees` has the layer of each import, followed by the layer of
/// `work/` if the volume contains it.
pub fn write_volume_metadata(manifest: &VolumeManifest, trees: &[Arc<Layer>], top_layer: &RunDir) -> io::Result<()> {
    let mut contents = manifest.contents.clone();
    let imports = match &mut contents {
        VolumeContents::Run(state) => &mut state.imports,
        VolumeContents::Imports(state) => &mut state.imports,
    };

    let work_metadata = trees.get(imports.len()).map(|layer| &layer.metadata);
    for (import, layer) in imports.iter_mut().zip(trees) {
        import.omitted_paths = layer.metadata.omitted_paths.clone();
    }

    fs::create_dir(top_layer.get_imports_dir())?;
    match contents {
        VolumeContents::Imports(state) => state.write_state_files(top_layer),
        VolumeContents::Run(mut state) => {
            state.work.omitted_paths = work_metadata.map_or_default(|metadata| metadata.omitted_paths.clone());
            let mount_info = MountInfo {
                state: *state,
                has_work: work_metadata.is_some(),
                has_checkout_filters: work_metadata.is_some_and(|metadata| metadata.has_checkout_filters),
            };
            mount_info.write(top_layer)
        }
    }
}
