//! The failure reason and message that Vitrine reports for a server's nonstandard errors.

use std::{fs, process::Command};

use serde_json::json;
use tempfile::TempDir;

use crate::{
    fixtures::commit_on_pull_request_ref,
    harness::{HostRunner, PrivateApp},
    support::{
        Daemon, LOOPBACK, ReservedPort, SshKey, Sshd, StubResponse, StubTrigger, assert_contains, assert_not_contains,
        run_checked,
    },
};

/// Creates `ca.crt`, the server key `key`, and two certificates that the CA signs: `without-san` and `version-1`.
/// OpenSSL before 3.2 has no `-x509v1`, and creates a version 1 certificate when it is given no extension.
const CREATE_CERTIFICATES_SCRIPT: &str = "
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -keyout ca.key -out ca.crt
    openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout key -out request
    echo basicConstraints=CA:FALSE >extension
    openssl x509 -req -in request -CA ca.crt -CAkey ca.key -extfile extension -out without-san
    openssl req -x509v1 -in request -CA ca.crt -CAkey ca.key -config /dev/null -out version-1 ||
        openssl x509 -req -in request -CA ca.crt -CAkey ca.key -out version-1";

#[test]
fn http_410_or_sign_in_page_is_credential_rejected() {
    let app = PrivateApp::start();
    let sign_in_redirect = StubResponse::new(302, StubTrigger::Always)
        .with_header("location", "https://sso.invalid/login?next=/info/refs");

    for (response, expected_cause) in [
        (StubResponse::new(410, StubTrigger::Always), "rejected Secret app-git (HTTP 410"),
        (StubResponse::new(203, StubTrigger::Always), "sign-in page"),
        (sign_in_redirect, "redirects to https://sso.invalid/login, as if to a sign-in page"),
    ] {
        app.server.update_config(|config| config.stub_response = Some(response));

        let stderr = app.runner.run_expecting_refusal();

        assert_contains(&stderr, &["CredentialRejected", "Infra", expected_cause]);
        assert_not_contains(&stderr, &["no git repository"]);
    }
}

#[test]
fn http_503_during_fetch_by_commit_id_is_remote_error() {
    let mut app = PrivateApp::start();
    // With a warm mirror, the only pack request is the one for the commit of `--ref`.
    app.runner.run_workload("true").expect_success();
    let commit = commit_on_pull_request_ref(&app.upstream, 1, "a", "a");
    app.runner.add_flag(&format!("--ref={commit}"));

    app.server.update_config(|config| config.stub_response = Some(StubResponse::new(503, StubTrigger::OnPackRequest)));
    assert_contains(&app.runner.run_expecting_refusal(), &["RemoteError", "Infra", "HTTP 503"]);

    app.server.update_config(|config| config.stub_response = None);
    assert_eq!(app.runner.run_workload("git rev-parse HEAD").expect_success(), commit);
}

/// Azure DevOps accepts the SSH connection, and then reports authentication errors on stderr.
#[test]
fn ssh_stderr_is_credential_rejected_only_for_azure_auth_errors() {
    let runner = HostRunner::new();
    let sshd = Sshd::start(LOOPBACK);
    let key = SshKey::generate("");
    sshd.authorize_key(&key);
    let secret = json!({"identity": key.private_key, "known_hosts": sshd.get_known_hosts()});
    runner.write_private_repo("app", &sshd.get_repo_url("app"), secret);

    for message in [
        "remote: Public key authentication failed.",
        "remote: TF401019: The Git repository with name or identifier app does not exist or you do not have permissions",
        "remote: Authentication failed: your SSH key has expired.",
    ] {
        sshd.set_rejection_message(message);
        assert_contains(&runner.run_expecting_refusal(), &["CredentialRejected", "Infra", message]);
    }

    sshd.set_rejection_message("sh: git-upload-pack: command not found");
    assert_contains(&runner.run_expecting_refusal(), &["RemoteError", "command not found"]);
}

#[test]
fn invalid_server_certificate_error_reports_cause_instead_of_ca() {
    let directory = TempDir::new().unwrap();
    run_checked(Command::new("sh").args(["-ec", CREATE_CERTIFICATES_SCRIPT]).current_dir(&directory), b"");
    let ca_pem = fs::read_to_string(directory.path().join("ca.crt")).unwrap();

    for (certificate, expected_cause) in [("without-san", "has no subjectAltName"), ("version-1", "X.509 version 1")] {
        let runner = HostRunner::new();
        let address = ReservedPort::reserve_ephemeral(LOOPBACK).address();
        let mut command = Command::new("openssl");
        command.args(["s_server", "-www", "-key", "key", "-cert", certificate, "-accept", &address.to_string()]);
        let _server = Daemon::start(command.current_dir(&directory), directory.path(), address);

        let url = format!("https://localhost:{}/app.git", address.port());
        runner.write_private_repo("app", &url, json!({"ca.crt": ca_pem}));

        let stderr = runner.run_expecting_refusal();

        assert_contains(&stderr, &[expected_cause]);
        assert_not_contains(&stderr, &["ca.crt"]);
    }
}
