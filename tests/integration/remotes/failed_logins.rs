//! The number of failed logins that one invalid token causes, on a host that is slow to reject it.

use std::time::Duration;

use axum::{http::StatusCode, response::IntoResponse};
use serde_json::json;

use super::mock_server::MockServer;
use crate::{harness::HostRunner, support::assert_contains};

#[test]
fn invalid_token_in_30_secrets_is_sent_twice() {
    let server = MockServer::start_with_delay(Duration::from_secs(1), |_, _| StatusCode::UNAUTHORIZED.into_response());
    let runner = HostRunner::new();
    for index in 0..30 {
        let name = format!("lib-{index}");
        let url = format!("{}/acme/{name}.git", server.get_origin());
        runner.write_secret_manifest(&name, json!({"password": "invalid", "description": name}));
        runner.write_repo_manifest(&name, json!({"url": url, "secretRef": {"name": name}, "insecureHTTP": true}));
        runner.grant_import("app", &name);
    }

    assert_contains(&runner.run_expecting_refusal(), &["rejected Secret", "Infra"]);

    assert_eq!(server.count_requests(), 2);
}
