//! Classifies the stderr of ssh. ssh exits with status 255 for all of its errors, so only the text identifies them.

use super::known_hosts;
use crate::{
    error::{Failure, Reason},
    git::SshUrl,
    remote::{monitor::TransferMonitor, repo::Remote},
};

/// Phrases with which a server reports that it does not know the key.
const LOGIN_FAILED_PATTERNS: [&str; 2] = ["permission denied (", "public key authentication failed"];
/// Phrases with which a server reports that a known key has no access. The last three are from Azure DevOps.
const ACCESS_DENIED_PATTERNS: [&str; 8] =
    ["denied", "read only", "read-only", "not allowed", "not authorized", "tf401027", "tf401019", "expired"];
const CONNECT_FAILED_PATTERNS: [&str; 2] = ["connect to host", "could not resolve"];
/// Phrases that ssh prints when sshd has too many unauthenticated connections.
const HANDSHAKE_DROPPED_PATTERNS: [&str; 3] =
    ["kex_exchange_identification", "banner exchange", "connection closed by"];

/// Returns the failure that `stderr` describes, or `None` if it matches no known error. Records a failed login in
/// `monitor`.
pub fn classify_error(monitor: &TransferMonitor, remote: &Remote, url: &SshUrl, stderr: &str) -> Option<Failure> {
    let detail = monitor.sanitize_message(stderr);

    if contains_any(stderr, &["host key verification failed"]) {
        let host = known_hosts::format_host(url);
        let problem = if contains_any(stderr, &["has changed"]) { "has changed" } else { "is not known" };
        return Some(Reason::HostKeyRejected.with_message(format!(
            "the host key of {host} {problem}; verify the key, then add a line of the form \
             `{host} ssh-ed25519 AAAA...` to the Secret's known_hosts"
        )));
    }

    if contains_any(stderr, &["load key"]) {
        return Some(Reason::InvalidSecret.with_message(format!(
            "ssh could not load the identity in Secret {}; check the key and its password ({detail})",
            remote.secret_name()
        )));
    }

    if contains_any(stderr, &LOGIN_FAILED_PATTERNS) {
        monitor.record_login_failure();
        return Some(remote.build_rejection_error(&detail));
    }

    if contains_any(stderr, &ACCESS_DENIED_PATTERNS) {
        return Some(remote.build_rejection_error(&detail));
    }

    if contains_any(stderr, &CONNECT_FAILED_PATTERNS) || is_handshake_dropped(stderr) {
        return Some(Reason::RemoteUnreachable.with_message(detail));
    }

    None
}

/// Returns true if `stderr` shows that the server closed the connection before authentication.
pub fn is_handshake_dropped(stderr: &str) -> bool {
    contains_any(stderr, &HANDSHAKE_DROPPED_PATTERNS)
}

/// Searches `stderr` case-insensitively. `patterns` must be lowercase.
fn contains_any(stderr: &str, patterns: &[&str]) -> bool {
    let lowercase_stderr = stderr.to_lowercase();
    patterns.iter().any(|pattern| lowercase_stderr.contains(pattern))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        git::RemoteUrl,
        remote::test_fixtures::{create_repo, create_task},
    };

    const UNKNOWN_KEY_STDERR: &str = "git@git.example.com: Permission denied (publickey).";
    const READ_ONLY_KEY_STDERR: &str = "ERROR: The key you are authenticating with has been marked as read only.";

    fn classify_stderr(monitor: &TransferMonitor, stderr: &str) -> Option<Reason> {
        let remote = Remote::new(&create_repo("team", "git@git.example.com:app.git"), None).unwrap();
        let RemoteUrl::Ssh(url) = &remote.url else { panic!("expected an SSH URL") };

        classify_error(monitor, &remote, url, stderr).map(|failure| failure.reason)
    }

    #[tokio::test]
    async fn classify_error_maps_stderr_to_reason() {
        for (stderr, expected) in [
            ("Host key verification failed.", Some(Reason::HostKeyRejected)),
            ("Load key: invalid format\nPermission denied (publickey).", Some(Reason::InvalidSecret)),
            (UNKNOWN_KEY_STDERR, Some(Reason::CredentialRejected)),
            (READ_ONLY_KEY_STDERR, Some(Reason::CredentialRejected)),
            ("ssh: connect to host git.example.com port 22: Connection refused", Some(Reason::RemoteUnreachable)),
            ("kex_exchange_identification: read: Connection reset by peer", Some(Reason::RemoteUnreachable)),
            ("fatal: protocol error", None),
        ] {
            assert_eq!(classify_stderr(&TransferMonitor::new(&create_task()), stderr), expected, "{stderr}");
        }
    }

    #[tokio::test]
    async fn only_unknown_key_counts_as_login_failure() {
        for (stderr, expected) in [(UNKNOWN_KEY_STDERR, true), (READ_ONLY_KEY_STDERR, false)] {
            let monitor = TransferMonitor::new(&create_task());
            classify_stderr(&monitor, stderr);

            assert_eq!(monitor.has_login_failed(), expected, "{stderr}");
        }
    }
}
