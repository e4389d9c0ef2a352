//! The single-threaded async runtime of a command, and its signal handling.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

// A shell reports 128 plus the signal's number.
const EXIT_CODE_SIGHUP: u8 = 129;
const EXIT_CODE_SIGINT: u8 = 130;
const EXIT_CODE_SIGTERM: u8 = 143;

pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(future)
}

/// Installs handlers for SIGINT, SIGTERM and SIGHUP, which from then on no longer terminate the process.
/// The returned future resolves to the exit code for the first signal received.
pub fn listen_for_signals() -> Result<impl Future<Output = u8>> {
    let mut sigint = signal(SignalKind::interrupt())?;
    let mut sigterm = signal(SignalKind::terminate())?;
    let mut sighup = signal(SignalKind::hangup())?;

    Ok(async move {
        tokio::select! {
            _ = sigint.recv() => EXIT_CODE_SIGINT,
            _ = sigterm.recv() => EXIT_CODE_SIGTERM,
            _ = sighup.recv() => EXIT_CODE_SIGHUP,
        }
    })
}
