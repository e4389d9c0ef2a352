//! Restores the last checkpoint into a new clone, for a Run that was resumed after losing its volume.

use std::{io::Read, path::Path};

use crate::{
    error::{Failure, Reason, RetryPolicy},
    git::Commit,
    protocol::{CheckpointPurpose, Client, requests},
    run_dir::{CloneSource, write_clone},
    snapshot::{OmittedPaths, WithStream},
    unpushed,
};

/// Returns the bundle of the Run's last checkpoint, or `None` if the Run has no checkpoint.
pub fn download_checkpoint(operator: &Client, purpose: CheckpointPurpose) -> Result<Option<Vec<u8>>, Failure> {
    let WithStream { response: size_bytes, mut stream } =
        operator.open_stream(requests::DownloadCheckpoint(purpose))?;
    let Some(size_bytes) = size_bytes else { return Ok(None) };

    let mut bundle = vec![0; size_bytes];
    stream.read_exact(&mut bundle).map_err(|error| {
        Reason::TransferFailed.with_message(format!("could not download the checkpoint: {error}")).with_source(error)
    })?;
    Ok(Some(bundle))
}

/// Writes the clone into `work_dir`, and restores `checkpoint` into the clone. A failed restore is permanent and keeps
/// the workload from starting, because the workload's first checkpoint would replace the only copy of the work.
pub fn write_restored_clone(
    work_dir: &Path,
    commit: Option<Commit>,
    source: &impl CloneSource,
    checkpoint: Option<&[u8]>,
) -> Result<OmittedPaths, Failure> {
    let omitted_paths = write_clone(work_dir, commit, source)?;

    if let Some(bundle) = checkpoint
        && let Err(error) = unpushed::restore_clone(work_dir, bundle)
    {
        let message = format!(
            "the volume was lost, and the last checkpoint could not be restored: {error}; download the checkpoint with \
             `vitrine fetch`"
        );
        return Err(Reason::SetupFailed.with_message(message).with_retry_policy(RetryPolicy::Stop));
    }
    Ok(omitted_paths)
}
