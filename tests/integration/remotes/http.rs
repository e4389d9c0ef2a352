//! HTTP and HTTPS remotes: tokens, CA and client certificates, proxies, redirects and timeouts.

use std::fs;

use serde_json::{Value, json};

use super::fixture::{HttpsRemote, TOKEN, assert_fetch_and_push_succeed, run_expecting_refusal};
use crate::{
    harness::HostRunner,
    support::{Auth, BlockMode, CertificateAuthority, GitServer, LOOPBACK, Proxy, assert_contains},
};

#[test]
fn basic_auth_secret_with_trailing_newlines_and_crlf_is_accepted() {
    let remote = HttpsRemote::start(Auth::basic("bot", TOKEN));
    let ca_with_crlf = remote.ca_pem.replace('\n', "\r\n");
    let secret = json!({"username": "bot\n", "password": format!("{TOKEN}\r\n"), "caFile": ca_with_crlf});

    assert_fetch_and_push_succeed(&HostRunner::new(), &remote.upstream, &remote.url, secret);
}

#[test]
fn username_is_taken_from_url_if_secret_has_none() {
    let remote = HttpsRemote::start(Auth::basic("bot", TOKEN));
    let url = remote.url.replace("://", "://bot@");
    let secret = json!({"password": TOKEN, "ca.crt": remote.ca_pem});

    assert_fetch_and_push_succeed(&HostRunner::new(), &remote.upstream, &url, secret);
}

#[test]
fn rejected_credential_error_names_secret_and_http_status() {
    let remote = HttpsRemote::start(Auth::basic("bot", TOKEN));

    let stderr = run_expecting_refusal(&remote.url, json!({"password": TOKEN, "ca.crt": remote.ca_pem}));

    assert_contains(&stderr, &["rejected Secret app-git", "401", "Infra"]);
}

#[test]
fn secret_without_known_key_is_refused_with_supported_keys() {
    let remote = HttpsRemote::start(Auth::basic("bot", TOKEN));

    let stderr = run_expecting_refusal(&remote.url, json!({"token": TOKEN}));

    assert_contains(&stderr, &["Secret app-git has no key", "bearerToken"]);
}

#[test]
fn url_with_password_is_refused() {
    let remote = HttpsRemote::start(Auth::basic("bot", TOKEN));
    let url = remote.url.replace("://", &format!("://bot:{TOKEN}@"));

    assert_contains(&run_expecting_refusal(&url, json!({})), &["must not hold a password"]);
}

#[test]
fn bearer_token_with_trailing_newline_is_accepted() {
    let remote = HttpsRemote::start(Auth::Bearer(TOKEN.into()));
    let secret = json!({"bearerToken": format!("{TOKEN}\n"), "ca.crt": remote.ca_pem});

    assert_fetch_and_push_succeed(&HostRunner::new(), &remote.upstream, &remote.url, secret);
}

#[test]
fn bearer_token_with_embedded_line_break_is_refused() {
    let remote = HttpsRemote::start(Auth::Bearer(TOKEN.into()));
    let secret = json!({"bearerToken": format!("{TOKEN}\r\nHost: x"), "ca.crt": remote.ca_pem});

    assert_contains(&run_expecting_refusal(&remote.url, secret), &["line breaks"]);
}

#[test]
fn protocol_v0_only_server_supports_fetch_and_push() {
    let remote = HttpsRemote::start(Auth::Anonymous);
    remote.server.update_config(|config| config.is_protocol_v0_only = true);
    let runner = HostRunner::new();

    // The first Run creates the mirrors, and the second updates them.
    for _ in 0..2 {
        assert_fetch_and_push_succeed(&runner, &remote.upstream, &remote.url, json!({"ca.crt": remote.ca_pem}));
    }
}

#[test]
fn server_certificate_from_untrusted_ca_is_refused_before_any_request() {
    let remote = HttpsRemote::start(Auth::basic("x-access-token", TOKEN));
    let unrelated_ca_pem = CertificateAuthority::generate().to_pem();

    for secret in [json!({"password": TOKEN}), json!({"password": TOKEN, "ca.crt": unrelated_ca_pem})] {
        assert_contains(&run_expecting_refusal(&remote.url, secret), &["TLS with 127.0.0.1 failed", "ca.crt"]);
    }

    assert!(remote.server.list_requests().is_empty());
}

#[test]
fn invalid_ca_certificate_is_refused_before_any_request() {
    let remote = HttpsRemote::start(Auth::Anonymous);

    let stderr = run_expecting_refusal(&remote.url, json!({"ca.crt": "not PEM"}));

    assert_contains(&stderr, &["no valid PEM in ca.crt"]);
    assert!(remote.server.list_requests().is_empty());
}

#[test]
fn ca_file_flag_trusts_every_certificate_in_bundle() {
    let remote = HttpsRemote::start(Auth::basic("x-access-token", TOKEN));
    let mut runner = HostRunner::new();
    let bundle_path = runner.get_path("ca");
    fs::write(&bundle_path, CertificateAuthority::generate().to_pem() + &remote.ca_pem).unwrap();
    runner.add_flag(&format!("--ca-file={}", bundle_path.display()));

    assert_fetch_and_push_succeed(&runner, &remote.upstream, &remote.url, json!({"password": TOKEN}));
}

#[test]
fn missing_client_certificate_refuses_run() {
    let remote = HttpsRemote::start(Auth::Anonymous);
    remote.server.require_client_certificate();

    assert_contains(&run_expecting_refusal(&remote.url, json!({"ca.crt": remote.ca_pem})), &["Infra"]);
}

#[test]
fn client_certificate_is_accepted_under_both_secret_key_names() {
    let remote = HttpsRemote::start(Auth::Anonymous);
    let identity = remote.server.require_client_certificate();

    for secret in [
        json!({"ca.crt": remote.ca_pem, "tls.crt": identity.certificate, "tls.key": identity.key}),
        json!({"ca.crt": remote.ca_pem, "tlsClientCertData": identity.certificate, "tlsClientCertKey": identity.key}),
    ] {
        assert_fetch_and_push_succeed(&HostRunner::new(), &remote.upstream, &remote.url, secret);
    }
}

#[test]
fn fetch_and_push_use_https_proxy() {
    let remote = HttpsRemote::start(Auth::Anonymous);
    let proxy = Proxy::start(LOOPBACK);
    let mut runner = HostRunner::new();
    runner.env.push(("HTTPS_PROXY", proxy.get_url()));

    assert_fetch_and_push_succeed(&runner, &remote.upstream, &remote.url, json!({"ca.crt": remote.ca_pem}));
    assert!(proxy.count_requests_to(remote.server.address()) > 0);

    // Vitrine must not fall back to a direct connection.
    drop(proxy);
    assert_contains(&runner.run_expecting_refusal(), &["could not connect"]);
}

/// Starts a plain HTTP server that requires `TOKEN`, and registers its repository as the Repo `app`.
fn start_plain_http_server(runner: &HostRunner) -> GitServer {
    let server = GitServer::start_http(LOOPBACK);
    server.update_config(|config| config.auth = Auth::Bearer(TOKEN.into()));
    server.get_or_create_repo("app").commit_files(&[("a", "1")]);

    runner.write_private_repo("app", &server.get_repo_url("app"), json!({"bearerToken": TOKEN}));
    server
}

#[test]
fn credential_over_plain_http_is_refused_before_any_request() {
    let runner = HostRunner::new();
    let server = start_plain_http_server(&runner);

    assert_contains(&runner.run_expecting_refusal(), &["plain HTTP", "insecureHTTP"]);
    assert!(server.list_requests().is_empty());
}

#[test]
fn credential_over_plain_http_is_sent_with_insecure_http() {
    let runner = HostRunner::new();
    let server = start_plain_http_server(&runner);

    let spec = json!({"url": server.get_repo_url("app"), "secretRef": {"name": "app-git"}, "insecureHTTP": true});
    runner.write_repo_manifest("app", spec);

    assert_eq!(runner.run_workload("cat a").expect_success(), "1");
}

/// `origin` requires `TOKEN`, and is the server that redirects. `secret` trusts both servers.
struct RedirectFixture {
    origin: HttpsRemote,
    other: HttpsRemote,
    secret: Value,
}

impl RedirectFixture {
    fn start() -> Self {
        let origin = HttpsRemote::start(Auth::Bearer(TOKEN.into()));
        let other = HttpsRemote::start(Auth::Anonymous);
        let secret = json!({"bearerToken": TOKEN, "ca.crt": origin.ca_pem.clone() + &other.ca_pem});
        Self { origin, other, secret }
    }

    /// Makes `origin` redirect the repository `moved` to `target_url`. Returns the URL of `moved`.
    fn redirect_to(&self, target_url: &str) -> String {
        self.origin.server.update_config(|config| config.redirects = [("moved".into(), target_url.into())].into());
        self.origin.server.get_repo_url("moved")
    }

    #[track_caller]
    fn assert_other_server_received_no_credential(&self) {
        assert!(self.other.server.list_requests().iter().all(|request| request.authorization.is_none()));
    }
}

#[test]
fn redirect_within_server_is_followed_with_credential() {
    let fixture = RedirectFixture::start();
    let url = fixture.redirect_to(&fixture.origin.url);

    assert_fetch_and_push_succeed(&HostRunner::new(), &fixture.origin.upstream, &url, fixture.secret.clone());
}

#[test]
fn redirect_to_other_server_is_followed_without_credential() {
    let fixture = RedirectFixture::start();
    let url = fixture.redirect_to(&fixture.other.url);

    assert_fetch_and_push_succeed(&HostRunner::new(), &fixture.other.upstream, &url, fixture.secret.clone());
    fixture.assert_other_server_received_no_credential();
}

#[test]
fn redirect_to_other_server_that_requires_credential_is_refused() {
    let fixture = RedirectFixture::start();
    fixture.other.server.update_config(|config| config.auth = Auth::Bearer(TOKEN.into()));
    let url = fixture.redirect_to(&fixture.other.url);

    assert_contains(&run_expecting_refusal(&url, fixture.secret.clone()), &["is not sent the Repo's"]);
    fixture.assert_other_server_received_no_credential();
}

#[test]
fn redirect_from_https_to_http_is_refused() {
    let fixture = RedirectFixture::start();
    let plain_http_server = GitServer::start_http(LOOPBACK);
    let url = fixture.redirect_to(&plain_http_server.get_repo_url("app"));

    assert_contains(&run_expecting_refusal(&url, fixture.secret.clone()), &["from https to http"]);
    assert!(plain_http_server.list_requests().is_empty());
}

#[test]
fn redirect_loop_is_refused() {
    let fixture = RedirectFixture::start();
    let url = fixture.redirect_to(&fixture.origin.server.get_repo_url("moved"));

    assert_contains(&run_expecting_refusal(&url, fixture.secret.clone()), &["more than 10"]);
}

#[test]
fn redirect_to_file_url_is_refused() {
    let fixture = RedirectFixture::start();
    let url = fixture.redirect_to(&format!("file://{}", fixture.other.upstream.path().display()));

    assert_contains(&run_expecting_refusal(&url, fixture.secret.clone()), &["to file"]);
}

#[test]
fn unresponsive_http_remote_times_out() {
    let mut runner = HostRunner::new();
    let server = GitServer::start_http(LOOPBACK);
    server.update_config(|config| config.block_mode = BlockMode::AllRequests);
    runner.add_import_from_url("lib", &server.get_repo_url("lib"));
    runner.add_flag("--remote-timeout=1");

    assert_contains(&runner.run_expecting_refusal(), &["import lib: the remote sent no data for 1 s"]);
}
