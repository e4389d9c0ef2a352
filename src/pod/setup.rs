//! The sidecar's setup of the run directory, with retries.

use std::{io, os::unix::process::CommandExt, process::Command, thread, time::Duration};

use super::{clone_delegation::CloneDelegate, restore, start_gate, status_files};
use crate::{
    error::{Failure, RetryPolicy},
    protocol::{CheckpointPurpose, Client},
    run_dir::{CloneRequest, ImportState, RunDirWriter, RunState},
    snapshot::OmittedPaths,
    util::backoff::Backoff,
};

const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

/// The container that writes the clone, and whose user therefore owns `work/`.
#[derive(Clone, Copy)]
pub enum CloneWriter {
    Sidecar,
    InitContainer,
}

/// Sets up the run directory and writes the result file. After a success, replaces the process with a new sidecar,
/// which frees the memory that the setup used. A failed setup returns `Ok`, because the init container or the
/// `postStart` hook reports the failure.
pub fn set_up_and_reexec(writer: &RunDirWriter<Client>, clone_writer: CloneWriter) -> io::Result<()> {
    let run_dir = &writer.run_dir;
    let delegate = match clone_writer {
        CloneWriter::Sidecar => None,
        CloneWriter::InitContainer => Some(CloneDelegate::bind(run_dir)?),
    };

    let result = set_up_with_retry(writer, delegate.as_ref());
    let result = result.map(|state| state.imports.iter().map(format_import_log_line).collect());
    if result.is_ok() {
        start_gate::open(run_dir)?;
    }
    status_files::write_setup_result(run_dir, &result)?;

    if let Err(failure) = result {
        eprintln!("the setup failed: {failure}");
        return Ok(());
    }
    let exec_error = Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec();
    Err(exec_error)
}

fn format_import_log_line(import: &ImportState) -> String {
    format!("import {}: {}", import.name, import.commit.map_or("empty".into(), String::from))
}

/// Retries until the setup succeeds or fails permanently. The operator stops the pod at the Run's start timeout.
fn set_up_with_retry(writer: &RunDirWriter<Client>, delegate: Option<&CloneDelegate>) -> Result<RunState, Failure> {
    let mut backoff = Backoff::new(INITIAL_BACKOFF, MAX_BACKOFF);
    loop {
        match writer.set_up_with(|request| write_or_delegate_clone(writer, delegate, request)) {
            Err(failure) if failure.retry_policy != RetryPolicy::Stop => eprintln!("retrying the setup: {failure}"),
            result => return result,
        }

        thread::sleep(backoff.next_delay());
    }
}

fn write_or_delegate_clone(
    writer: &RunDirWriter<Client>,
    delegate: Option<&CloneDelegate>,
    request: &CloneRequest<Client>,
) -> Result<OmittedPaths, Failure> {
    let checkpoint = if request.is_volume_lost {
        restore::download_checkpoint(&writer.backend, CheckpointPurpose::Restore)?
    } else {
        None
    };

    match delegate {
        Some(delegate) => delegate.delegate_clone(request, checkpoint.as_deref()),
        None => {
            let work_dir = writer.run_dir.get_work_dir();
            restore::write_restored_clone(&work_dir, request.commit, request, checkpoint.as_deref())
        }
    }
}
