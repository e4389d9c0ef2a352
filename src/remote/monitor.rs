//! Enforces the timeouts and size limits of one connection, and redacts credentials from the remote's output.
//!
//! gix wraps transport errors so that their type is lost. The monitor therefore also stores the connection's first
//! failure, for the caller to read after gix returns.

use std::{
    io,
    time::{Duration, Instant},
};

use gix::bstr::ByteSlice;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

use super::task::TaskContext;
use crate::{
    error::{Failure, Reason},
    util::{fair_semaphore::Permit, text},
};

/// Enough for about half a million refs.
const MAX_REF_LIST_BYTES: u64 = 64 << 20;
/// A ref listing is held in memory, so a listing above this size needs a permit from `Quotas::large_ref_lists`.
const MAX_SMALL_REF_LIST_BYTES: u64 = 512 << 10;
const TIMEOUT_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct TransferMonitor {
    pub task: TaskContext,
    state: Mutex<TransferState>,
}

#[derive(Clone, Copy, PartialEq)]
enum TransferPhase {
    RefList,
    /// The transfer of a pack, an LFS object or a log.
    Content,
}

struct TransferState {
    phase: TransferPhase,
    /// The start of the current phase.
    started_at: Instant,
    /// The bytes received in the current phase.
    received_bytes: u64,
    is_idle_timeout_disabled: bool,
    large_ref_list_permit: Option<Permit>,
    first_failure: Option<Failure>,
    /// The text with which the remote or ssh reported the current failure.
    error_text: Option<String>,
    secrets: Vec<SecretString>,
    is_request_rejected: bool,
    has_login_failed: bool,
}

impl TransferMonitor {
    pub(super) fn new(task: &TaskContext) -> Self {
        let state = TransferState {
            phase: TransferPhase::RefList,
            started_at: Instant::now(),
            received_bytes: 0,
            is_idle_timeout_disabled: false,
            large_ref_list_permit: None,
            first_failure: None,
            error_text: None,
            secrets: Vec::new(),
            is_request_rejected: false,
            has_login_failed: false,
        };

        Self { task: task.clone(), state: Mutex::new(state) }
    }

    /// Starts the transfer of a pack, an LFS object or a log. Restarts the fetch timeout and the byte count.
    pub(super) fn start_content_transfer(&self) {
        let mut state = self.state.lock();
        state.phase = TransferPhase::Content;
        state.started_at = Instant::now();
        state.received_bytes = 0;
        state.large_ref_list_permit = None;

        // A recorded failure applies to later transfers too, so it keeps its text.
        if state.first_failure.is_none() {
            state.error_text = None;
        }
    }

    /// Disables the idle timeout. A remote that counts objects or runs a hook may send nothing, and a proxy
    /// may buffer its output. The fetch timeout still applies, and keepalives detect a dead connection.
    pub fn disable_idle_timeout(&self) {
        self.state.lock().is_idle_timeout_disabled = true;
    }

    pub fn enable_idle_timeout(&self) {
        self.state.lock().is_idle_timeout_disabled = false;
    }

    pub fn received_bytes(&self) -> u64 {
        self.state.lock().received_bytes
    }

    /// Adds `byte_count` to the received bytes, and checks the size limit, the fetch timeout and cancellation. Blocks
    /// if a ref listing has become large and no permit for large listings is available.
    pub(super) fn record_received_bytes(&self, byte_count: usize) -> io::Result<()> {
        let mut state = self.state.lock();
        state.received_bytes += byte_count as u64;
        let TransferState { phase, received_bytes, .. } = *state;
        let has_permit = state.large_ref_list_permit.is_some();
        drop(state);

        self.check_size_limit(phase, received_bytes).map_err(|failure| self.record_failure(failure))?;

        if phase == TransferPhase::RefList && received_bytes > MAX_SMALL_REF_LIST_BYTES && !has_permit {
            let pending_permit = self.task.remote_context.quotas.large_ref_lists.acquire(&self.task.tenant, 1);
            let permit = self.task.block_on(pending_permit).map_err(|failure| self.record_failure(failure))?;
            self.state.lock().large_ref_list_permit = Some(permit);
        }

        self.check_timeouts(Duration::ZERO).map_err(|failure| self.record_failure(failure))
    }

    fn check_size_limit(&self, phase: TransferPhase, received_bytes: u64) -> Result<(), Failure> {
        let max_fetch_bytes = self.task.remote_context.settings.max_fetch_bytes;
        let message = match phase {
            TransferPhase::RefList if received_bytes > MAX_REF_LIST_BYTES => {
                format!("the remote's ref listing exceeds the limit of {MAX_REF_LIST_BYTES} bytes")
            }
            TransferPhase::Content if received_bytes > max_fetch_bytes => format!(
                "the remote sent more than the limit of {max_fetch_bytes} bytes in one fetch (limits.fetchBytes, \
                 --max-fetch-bytes)"
            ),
            _ => return Ok(()),
        };

        Err(Reason::LimitExceeded.with_message(message))
    }

    /// Fails if the task is cancelled, `idle_time` has reached the idle timeout, or the fetch timeout has passed.
    pub(super) fn check_timeouts(&self, idle_time: Duration) -> Result<(), Failure> {
        self.task.check_cancelled()?;

        let settings = &self.task.remote_context.settings;
        let state = self.state.lock();

        if idle_time >= settings.idle_timeout && !state.is_idle_timeout_disabled {
            let seconds = settings.idle_timeout.as_secs();
            return Err(Reason::RemoteTimeout.with_message(format!("the remote sent no data for {seconds} s")));
        }
        if state.started_at.elapsed() > settings.fetch_timeout {
            let seconds = settings.fetch_timeout.as_secs();
            return Err(Reason::RemoteTimeout.with_message(format!(
                "the remote did not finish in {seconds} s (remotes.fetchTimeoutSeconds, --fetch-timeout)"
            )));
        }

        Ok(())
    }

    /// Awaits `future`, failing after `idle_timeout` of inactivity or `fetch_timeout` in total.
    pub(super) async fn await_with_timeouts<T>(&self, future: impl Future<Output = T>) -> Result<T, Failure> {
        let mut future = std::pin::pin!(future);
        let idle_since = Instant::now();

        loop {
            match tokio::time::timeout(TIMEOUT_POLL_INTERVAL, &mut future).await {
                Ok(output) => return Ok(output),
                Err(_) => self.check_timeouts(idle_since.elapsed())?,
            }
        }
    }

    /// Stores `failure` unless a failure is already stored, and returns the stored failure as an I/O error.
    pub(super) fn record_failure(&self, failure: Failure) -> io::Error {
        self.state.lock().first_failure.get_or_insert(failure).clone().into()
    }

    pub(super) fn first_failure(&self) -> Option<Failure> {
        self.state.lock().first_failure.clone()
    }

    /// Stores the sanitized error text of the remote or of ssh, unless a failure is already stored. Git and ssh have no
    /// error codes, so callers recognize some errors by this text.
    pub(super) fn record_error_text(&self, error_text: &str) {
        let mut state = self.state.lock();
        if state.first_failure.is_none() {
            state.error_text = Some(error_text.into());
        }
    }

    pub(super) fn error_text(&self) -> Option<String> {
        self.state.lock().error_text.clone()
    }

    /// Records that the remote responded with a 4xx status, and so did not act on the request.
    pub(super) fn record_request_rejection(&self) {
        self.state.lock().is_request_rejected = true;
    }

    pub fn is_request_rejected(&self) -> bool {
        self.state.lock().is_request_rejected
    }

    /// Records that the remote did not recognize the credential. Hosts count these failures toward an account lockout.
    pub(super) fn record_login_failure(&self) {
        self.state.lock().has_login_failed = true;
    }

    pub(super) fn has_login_failed(&self) -> bool {
        self.state.lock().has_login_failed
    }

    /// Adds `secret` to the values that are redacted, since a remote may echo what it received.
    pub(super) fn register_secret(&self, secret: &SecretString) {
        let secrets = &mut self.state.lock().secrets;
        if secrets.iter().all(|registered| registered.expose_secret() != secret.expose_secret()) {
            secrets.push(secret.clone());
        }
    }

    /// Replaces each registered secret in `output` with `(hidden)`.
    pub fn redact_secrets(&self, output: &[u8]) -> Vec<u8> {
        let mut redacted = output.to_vec();
        for secret in &self.state.lock().secrets {
            redacted = redacted.replace(secret.expose_secret(), "(hidden)");
        }

        redacted
    }

    /// Returns a `message` from the remote as one short, printable line without secrets.
    pub fn sanitize_message(&self, message: &str) -> String {
        let redacted = self.redact_secrets(message.as_bytes());
        text::to_single_line(&String::from_utf8_lossy(&redacted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::test_fixtures::create_task;

    fn create_monitor() -> TransferMonitor {
        TransferMonitor::new(&create_task())
    }

    #[tokio::test]
    async fn content_transfer_fails_above_max_fetch_bytes() {
        let monitor = create_monitor();
        monitor.start_content_transfer();

        assert!(monitor.record_received_bytes(1000).is_ok());
        assert!(monitor.record_received_bytes(1).is_err());
        assert_eq!(monitor.first_failure().unwrap().reason, Reason::LimitExceeded);
    }

    #[tokio::test]
    async fn ref_listing_does_not_count_against_max_fetch_bytes() {
        let monitor = create_monitor();
        monitor.record_received_bytes(2000).unwrap();
        monitor.start_content_transfer();

        assert!(monitor.record_received_bytes(1000).is_ok());
    }

    #[tokio::test]
    async fn check_timeouts_fails_at_idle_timeout() {
        let failure = create_monitor().check_timeouts(Duration::from_secs(30)).unwrap_err();
        assert_eq!(failure.reason, Reason::RemoteTimeout);
    }

    #[tokio::test]
    async fn check_timeouts_ignores_disabled_idle_timeout() {
        let monitor = create_monitor();
        monitor.disable_idle_timeout();

        assert!(monitor.check_timeouts(Duration::from_secs(30)).is_ok());
    }

    #[tokio::test]
    async fn first_failure_keeps_its_reason_and_error_text() {
        let monitor = create_monitor();
        for (reason, error_text) in [(Reason::RemoteError, "first"), (Reason::RemoteTimeout, "second")] {
            monitor.record_error_text(error_text);
            monitor.record_failure(reason.with_message(error_text));
        }

        assert_eq!(monitor.first_failure().unwrap().reason, Reason::RemoteError);
        assert_eq!(monitor.error_text().as_deref(), Some("first"));
    }

    #[tokio::test]
    async fn new_transfer_clears_previous_error_text() {
        let monitor = create_monitor();
        monitor.record_error_text("not our ref");
        monitor.start_content_transfer();

        assert_eq!(monitor.error_text(), None);
    }

    #[tokio::test]
    async fn sanitize_message_redacts_registered_secret() {
        let monitor = create_monitor();
        monitor.register_secret(&"hunter2".into());

        assert_eq!(monitor.sanitize_message("bad token\nhunter2"), "bad token (hidden)");
    }
}
