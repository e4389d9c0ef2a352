//! The files through which the injected containers report status: the setup result, which the init container polls, and
//! the termination message, which the operator reads. File locks are not an option, because gVisor does not share them
//! between containers.

use std::{fs, io};

use serde::Serialize;

use crate::{
    error::Failure,
    run_dir::RunDir,
    util::{fs::write_atomically, text},
};

/// This file is in the tools volume, which is deleted with the pod, so a resumed Run starts without it.
const SETUP_RESULT_FILE: &str = "set-up";

/// The kubelet copies the first 4 KiB of this file into the pod's status.
const TERMINATION_MESSAGE_PATH: &str = "/dev/termination-log";
/// Keeps a failure's JSON within the kubelet's limit.
const MAX_FAILURE_MESSAGE_BYTES: usize = 1000;

/// One log line for each import, with the import's commit.
pub type SetupLog = Vec<String>;

/// Returns `None` while the setup is in progress.
pub fn read_setup_result(run_dir: &RunDir) -> Option<Result<SetupLog, Failure>> {
    let json = fs::read(run_dir.get_tools_dir().join(SETUP_RESULT_FILE)).ok()?;
    serde_json::from_slice(&json).ok()
}

pub fn write_setup_result(run_dir: &RunDir, result: &Result<SetupLog, Failure>) -> io::Result<()> {
    let path = run_dir.get_tools_dir().join(SETUP_RESULT_FILE);
    write_atomically(&path, &serde_json::to_vec(result)?)
}

pub fn write_termination_failure(failure: &Failure) {
    let message = text::truncate(failure.message.clone(), MAX_FAILURE_MESSAGE_BYTES);
    write_termination_message(&Failure { message, ..failure.clone() });
}

/// Writes `message` as JSON. Errors are ignored.
pub fn write_termination_message(message: &impl Serialize) {
    let _ = fs::write(TERMINATION_MESSAGE_PATH, serde_json::to_vec(message).unwrap_or_default());
}
