//! Builds the response to a `fetch` command by running `git upload-pack` on the mirror.

use std::io::Write;

use super::request::UploadPackRequest;
use crate::{
    error::{Failure, Reason},
    mirror::{MemoryLimitedGit, Mirror},
    remote::{Quotas, Spool},
};

/// Runs `git upload-pack` for `request`, and returns its spooled output. Clears the history store if it is corrupt.
pub fn run_upload_pack(mirror: &Mirror, request: UploadPackRequest) -> Result<Spool, Failure> {
    let task = &mirror.task;
    let store = &mirror.history_store;
    let estimated_bytes = if request.is_full_clone() {
        estimate_clone_memory(store.read_snapshot()?.layers.count_objects())
    } else {
        Quotas::MAX_SMALL_JOB_BYTES
    };

    // Release the request's memory and its permit before waiting for git.
    let mut spooled_request = Spool::new(task)?;
    spooled_request.write_all(&request.bytes)?;
    drop(request);

    let mut has_reported_corruption = false;
    let result = MemoryLimitedGit::run_with_memory_limit(task, estimated_bytes, |git| {
        let mut response = Spool::new(task)?;
        let mut command = git.build_command(&store.dir);
        command.args(["upload-pack", "--strict", "--stateless-rpc"]).arg(&store.dir);
        command.stdin(spooled_request.clone_rewound_file()?);
        command.env_remove("GIT_DIR").env("GIT_PROTOCOL", "version=2");

        let result = git.run(&mut command, &mut response, |stderr| {
            Reason::TransferFailed.with_message(format!("git upload-pack failed: {stderr}"))
        });
        has_reported_corruption = git.has_reported_corruption();
        result.map(|()| response)
    });

    // Verifying the checksums reads every pack, so it is done only after git has reported corruption.
    if has_reported_corruption && store.is_corrupt() {
        return Err(clear_corrupt_mirror(mirror));
    }
    result
}

/// Returns the approximate number of bytes that git needs to pack `object_count` objects.
fn estimate_clone_memory(object_count: u64) -> u64 {
    const MIN_LARGE_JOB_OBJECTS: u64 = 100_000;
    const BASE_BYTES: u64 = 160 << 20;
    const BYTES_PER_OBJECT: u64 = 300;

    if object_count < MIN_LARGE_JOB_OBJECTS {
        return Quotas::MAX_SMALL_JOB_BYTES;
    }
    BASE_BYTES + BYTES_PER_OBJECT * object_count
}

/// Clears the history store, and returns the failure to report to the client.
pub fn clear_corrupt_mirror(mirror: &Mirror) -> Failure {
    match mirror.history_store.lock(&mirror.task).and_then(|guard| Ok(guard.clear()?)) {
        Ok(()) => Reason::MirrorDamaged.with_message("the mirror was corrupt and has been cleared; try again"),
        Err(failure) => failure,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_estimate_for_few_objects_is_small_job_limit() {
        assert_eq!(estimate_clone_memory(99_999), Quotas::MAX_SMALL_JOB_BYTES);
    }

    #[test]
    fn memory_estimate_for_many_objects_grows_with_count() {
        assert_eq!(estimate_clone_memory(1_000_000), (160 << 20) + 300_000_000);
    }
}
