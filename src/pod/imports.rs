//! The init container that downloads a Repo's imports into a volume, for a pod that does not belong to a Run.

use super::status_files;
use crate::{
    error::{Failure, Reason},
    protocol::{Client, TreeRequest, TreeToken, VolumeContents, requests},
    run_dir::{ImportState, MAX_CONCURRENT_TREE_WRITES, RunDir, recreate_dir, write_import},
    snapshot::WriteMode,
    util::{Name, parallel::map_parallel},
};

/// Writes the imports of `repo` into `run_dir`. A failure is also written to the container's termination message.
pub fn download_imports(operator: &Client, repo: Name, run_dir: &RunDir) -> Result<(), Failure> {
    write_imports(operator, repo, run_dir).inspect_err(status_files::write_termination_failure)
}

fn write_imports(operator: &Client, repo: Name, run_dir: &RunDir) -> Result<(), Failure> {
    let manifest = operator.send_request(requests::LaunchImports(repo))?;
    let VolumeContents::Imports(mut state) = manifest.contents else {
        return Err(
            Reason::ProtocolError.with_message("the operator sent a Run's manifest in response to an imports request")
        );
    };

    recreate_dir(&run_dir.get_imports_dir(), WriteMode::OwnerWritable)?;
    let downloads = state.imports.iter_mut().zip(manifest.tree_tokens);
    let results = map_parallel(MAX_CONCURRENT_TREE_WRITES, downloads, |(import, tree_token)| {
        download_import(operator, run_dir, import, &tree_token)
    });
    if let Some(failure) = Failure::join(results.iter().filter_map(|result| result.as_ref().err())) {
        return Err(failure);
    }

    Ok(state.write_state_files(run_dir)?)
}

/// Writes one import, and records its omitted paths in `import`.
fn download_import(
    operator: &Client,
    run_dir: &RunDir,
    import: &mut ImportState,
    tree_token: &TreeToken,
) -> Result<(), Failure> {
    import.omitted_paths = write_import(run_dir, &import.name, WriteMode::OwnerWritable, |cache_policy| {
        let request = TreeRequest { to: tree_token.clone(), from: None, cache_policy };
        let stream = operator.open_stream(requests::DownloadTree(request))?.stream;
        Ok(stream)
    })?;
    Ok(())
}
