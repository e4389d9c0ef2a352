//! Catches termination signals and forwards them to the workload. The runner itself keeps running, so that it can clean
//! up the run directory.

use std::{io, sync::Arc, thread};

use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Pid, Signal};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM},
    iterator::{SignalsInfo, exfiltrator::WithOrigin},
    low_level::siginfo::Origin,
};
use tokio::sync::watch;

use crate::error::{Failure, Reason};

#[derive(Clone, Default)]
pub struct SignalForwarder {
    last_signal: watch::Sender<Option<u8>>,
    workload_pid: Arc<Mutex<Option<Pid>>>,
}

impl SignalForwarder {
    /// Registers the signal handlers, and starts the thread that forwards the signals.
    pub fn install() -> io::Result<Self> {
        let mut signals = SignalsInfo::<WithOrigin>::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT])?;
        let forwarder = Self::default();

        let thread_forwarder = forwarder.clone();
        thread::spawn(move || {
            for origin in &mut signals {
                thread_forwarder.handle_signal(&origin);
            }
        });
        Ok(forwarder)
    }

    fn handle_signal(&self, origin: &Origin) {
        self.last_signal.send_replace(u8::try_from(origin.signal).ok());

        // The terminal sends a keyboard signal to the workload too. Many programs treat a second Ctrl-C as a forced
        // exit.
        let is_from_keyboard = origin.process.is_none() && origin.signal != SIGHUP;
        if is_from_keyboard {
            return;
        }

        // The lock is held during the `kill`, so the workload cannot be reaped and its PID reused in between.
        let workload_pid = self.lock_workload_pid();
        if let Some(pid) = *workload_pid
            && let Some(signal) = Signal::from_named_raw(origin.signal)
        {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// Locks the PID to which signals are forwarded. No signal is forwarded while the lock is held.
    pub fn lock_workload_pid(&self) -> MutexGuard<'_, Option<Pid>> {
        self.workload_pid.lock()
    }

    pub fn get_last_signal(&self) -> Option<u8> {
        *self.last_signal.borrow()
    }

    /// Fails if the runner has received a signal.
    pub fn check_not_interrupted(&self) -> Result<(), Failure> {
        match self.get_last_signal() {
            Some(_) => Err(build_interrupted_failure()),
            None => Ok(()),
        }
    }

    /// Awaits `future`, but cancels it and fails if the runner receives a signal.
    pub async fn run_until_interrupted<T>(
        &self,
        future: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let mut last_signal = self.last_signal.subscribe();
        tokio::select! {
            result = future => result,
            _ = last_signal.wait_for(Option::is_some) => Err(build_interrupted_failure()),
        }
    }
}

fn build_interrupted_failure() -> Failure {
    Reason::SetupFailed.with_message("interrupted")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn run_until_interrupted_fails_after_signal() {
        let forwarder = SignalForwarder::default();
        forwarder.last_signal.send_replace(Some(2));

        let result = forwarder.run_until_interrupted(std::future::pending::<Result<(), Failure>>()).await;
        assert_eq!(result.unwrap_err().reason, Reason::SetupFailed);
    }
}
