//! SSH remotes, on a real sshd: private key formats, host keys, repository paths and timeouts.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::fixture::{TOKEN, assert_fetch_and_push_succeed, run_expecting_refusal};
use crate::{
    harness::HostRunner,
    support::{LOOPBACK, SshKey, Sshd, assert_contains},
};

/// The scenarios share one sshd.
#[test]
fn ssh_key_secrets_are_accepted_in_common_formats() {
    let sshd = Sshd::start(LOOPBACK);

    let key = SshKey::generate("");
    sshd.authorize_key(&key);
    assert_key_without_final_newline_is_accepted(&sshd, &key);
    assert_key_with_crlf_is_accepted(&sshd, &key);

    let encrypted_key = SshKey::generate(TOKEN);
    assert_unauthorized_key_is_rejected(&sshd, &encrypted_key);

    sshd.authorize_key(&encrypted_key);
    assert_passphrase_with_trailing_newline_is_accepted(&sshd, &encrypted_key);
    assert_wrong_passphrase_is_refused(&sshd, &encrypted_key);
}

#[track_caller]
fn assert_secret_is_accepted(sshd: &Sshd, secret: Value) {
    let upstream = sshd.get_or_create_repo("app");
    assert_fetch_and_push_succeed(&HostRunner::new(), &upstream, &sshd.get_repo_url("app"), secret);
}

fn build_secret_with_passphrase(sshd: &Sshd, key: &SshKey, passphrase: &str) -> Value {
    json!({"identity": key.private_key, "password": passphrase, "known_hosts": sshd.get_known_hosts()})
}

fn assert_key_without_final_newline_is_accepted(sshd: &Sshd, key: &SshKey) {
    let secret = json!({"ssh-privatekey": key.private_key.trim_end(), "known_hosts": sshd.get_known_hosts()});
    assert_secret_is_accepted(sshd, secret);
}

fn assert_key_with_crlf_is_accepted(sshd: &Sshd, key: &SshKey) {
    let private_key = key.private_key.replace('\n', "\r\n");
    let known_hosts = sshd.get_known_hosts().replace('\n', "\r\n");
    assert_secret_is_accepted(sshd, json!({"sshPrivateKey": private_key, "known_hosts": known_hosts}));
}

fn assert_unauthorized_key_is_rejected(sshd: &Sshd, key: &SshKey) {
    let secret = build_secret_with_passphrase(sshd, key, TOKEN);
    assert_contains(&run_expecting_refusal(&sshd.get_repo_url("app"), secret), &["rejected Secret app-git"]);
}

fn assert_passphrase_with_trailing_newline_is_accepted(sshd: &Sshd, key: &SshKey) {
    assert_secret_is_accepted(sshd, build_secret_with_passphrase(sshd, key, &format!("{TOKEN}\n")));
}

fn assert_wrong_passphrase_is_refused(sshd: &Sshd, key: &SshKey) {
    let secret = build_secret_with_passphrase(sshd, key, "wrong");
    assert_contains(&run_expecting_refusal(&sshd.get_repo_url("app"), secret), &["Secret app-git", "Infra"]);
}

#[test]
fn unknown_or_changed_host_key_is_refused_with_known_hosts_hint() {
    let sshd = Sshd::start(LOOPBACK);
    let key = SshKey::generate("");
    sshd.authorize_key(&key);

    let known_hosts = sshd.get_known_hosts();
    let (host_pattern, _) = known_hosts.split_once(' ').unwrap();
    let expected_hint = format!("`{host_pattern} ssh-ed25519 AAAA...`");
    let wrong_known_hosts = sshd.format_known_hosts(&key);

    for (secret, expected_cause) in [
        (json!({"identity": key.private_key}), "is not known"),
        (json!({"identity": key.private_key, "known_hosts": wrong_known_hosts}), "has changed"),
    ] {
        let stderr = run_expecting_refusal(&sshd.get_repo_url("app"), secret);
        assert_contains(&stderr, &[expected_cause, &expected_hint]);
    }
}

#[test]
fn ssh_path_with_shell_metacharacters_is_not_executed() {
    let sshd = Sshd::start(LOOPBACK);
    let key = SshKey::generate("");
    sshd.authorize_key(&key);

    let name = "it's;$(id)`id`!";
    let secret = json!({"identity": key.private_key, "known_hosts": sshd.get_known_hosts()});

    assert_fetch_and_push_succeed(&HostRunner::new(), &sshd.get_or_create_repo(name), &sshd.get_repo_url(name), secret);
}

#[test]
fn unresponsive_ssh_remote_times_out() {
    let mut runner = HostRunner::new();
    let listener = TcpListener::bind((LOOPBACK, 0)).unwrap();
    runner.add_import_from_url("lib", &format!("ssh://git@{}/lib.git", listener.local_addr().unwrap()));
    runner.add_flag("--remote-timeout=1");

    assert_contains(&runner.run_expecting_refusal(), &["import lib: the remote sent no data for 1 s"]);
}
