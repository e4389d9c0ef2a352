//! Converts an error from gix or from a transport into a [`Failure`] with a specific reason.

use std::{error::Error, sync::Arc};

use super::{error_chain::format_root_cause, monitor::TransferMonitor, process::TransportProcess, repo::Remote, ssh};
use crate::{
    error::{Failure, Reason},
    git::RemoteUrl,
};

/// Phrases with which git servers report that a repository does not exist.
const NOT_FOUND_PATTERNS: [&str; 4] =
    ["does not appear to be a git repository", "not found", "could not be found", "does not exist"];

pub struct ErrorClassifier {
    pub monitor: Arc<TransferMonitor>,
    pub(super) remote: Arc<Remote>,
    /// The ssh or git child process. `None` for an HTTP remote.
    process: Option<TransportProcess>,
}

impl ErrorClassifier {
    pub(super) fn new(monitor: &Arc<TransferMonitor>, remote: &Arc<Remote>, process: Option<TransportProcess>) -> Self {
        Self { monitor: monitor.clone(), remote: remote.clone(), process }
    }

    /// Returns the failure that the monitor recorded, or else classifies the child's stderr or the message of `error`.
    pub fn classify(&mut self, error: &(dyn Error + 'static)) -> Failure {
        if let Some(failure) = self.monitor.first_failure() {
            return failure;
        }

        let raw_text = self.read_stderr().unwrap_or_else(|| format_root_cause(error));
        let sanitized_text = self.monitor.sanitize_message(&raw_text);
        self.monitor.record_error_text(&sanitized_text);

        if let RemoteUrl::Ssh(url) = &self.remote.url
            && let Some(failure) = ssh::classify_error(&self.monitor, &self.remote, url, &raw_text)
        {
            return failure;
        }
        if is_repository_not_found(&raw_text) {
            return self.remote.build_not_found_error(&sanitized_text);
        }

        Reason::RemoteError.with_message(format!("the request to the remote failed: {sanitized_text}"))
    }

    /// Returns the stderr of the child process, unless there is no child or it printed only whitespace.
    fn read_stderr(&mut self) -> Option<String> {
        let stderr = self.process.as_mut()?.read_stderr();
        if stderr.trim().is_empty() { None } else { Some(stderr) }
    }
}

fn is_repository_not_found(error_text: &str) -> bool {
    NOT_FOUND_PATTERNS.iter().any(|pattern| error_text.contains(pattern)) && !error_text.contains("command not found")
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;
    use crate::remote::test_fixtures::{create_remote, create_task};

    fn create_classifier() -> ErrorClassifier {
        let monitor = Arc::new(TransferMonitor::new(&create_task()));
        ErrorClassifier::new(&monitor, &Arc::new(create_remote("https://git.example.com/app")), None)
    }

    #[tokio::test]
    async fn classify_prefers_recorded_failure() {
        let mut classifier = create_classifier();
        classifier.monitor.record_failure(Reason::RemoteTimeout.with_message("timed out"));

        assert_eq!(classifier.classify(&io::Error::other("Repository not found")).reason, Reason::RemoteTimeout);
    }

    #[tokio::test]
    async fn classify_reports_missing_repository_as_remote_not_found() {
        let failure = create_classifier().classify(&io::Error::other("Repository not found"));
        assert_eq!(failure.reason, Reason::RemoteNotFound);
    }

    #[tokio::test]
    async fn classify_reports_missing_command_as_remote_error() {
        let failure = create_classifier().classify(&io::Error::other("sh: git-upload-pack: command not found"));
        assert_eq!(failure.reason, Reason::RemoteError);
    }

    #[tokio::test]
    async fn classify_records_error_text() {
        let mut classifier = create_classifier();
        classifier.classify(&io::Error::other("not our ref\n"));

        assert_eq!(classifier.monitor.error_text().as_deref(), Some("not our ref"));
    }
}
