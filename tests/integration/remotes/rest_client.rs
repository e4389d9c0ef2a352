//! The client for forge APIs, against mock servers: conditional requests, headers, rate limits and App tokens.

use std::{sync::Arc, time::Duration};

use axum::{
    http::{Method, StatusCode, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde_json::{Value, from_value, json};
use tokio::runtime::Runtime;
use vitrine::{
    error::{Failure, Reason},
    remote::{
        ApiPermission, GitHubPermission, PasswordScheme, Remote, RemoteContext, RestClient, RestResponse, Settings,
        TaskContext,
    },
};

use super::mock_server::MockServer;
use crate::support::{Auth, GitHubApp, GitServer, LOOPBACK};

const READ_ISSUES: ApiPermission = ApiPermission::GitHub(&[GitHubPermission::new_read("issues")]);
const ETAG: &str = "W/\"1\"";

/// Sends requests to `server` with one `RemoteContext`, as one operator replica does.
struct ApiFixture {
    server: MockServer,
    remote_context: Arc<RemoteContext>,
    /// The data of the Secret for each request.
    secret: Value,
    permission: ApiPermission,
    _runtime: Runtime,
}

impl ApiFixture {
    fn start(respond: impl Fn(&Parts, usize) -> Response + Clone + Send + Sync + 'static) -> Self {
        let runtime = Runtime::new().unwrap();
        let settings = Settings {
            max_fetch_bytes: 1 << 20,
            max_concurrent_fetches: 4,
            idle_timeout: Duration::from_secs(30),
            fetch_timeout: Duration::from_secs(60),
            ca_file: None,
            known_hosts_file: None,
            spool_dir: std::env::temp_dir(),
            memory_limit_bytes: None,
            host_filter: None,
        };

        Self {
            server: MockServer::start(respond),
            remote_context: RemoteContext::new(settings, runtime.handle().clone()),
            secret: json!({"password": "token"}),
            permission: READ_ISSUES,
            _runtime: runtime,
        }
    }

    /// Sends a request for the Repo `repo_name`.
    fn send_request(&self, repo_name: &str, method: Method) -> Result<RestResponse<Value>, Failure> {
        let origin = self.server.get_origin();
        let path = format!("acme/{repo_name}");
        let metadata = json!({"name": repo_name, "namespace": "team", "uid": repo_name});
        let spec = json!({"url": format!("{origin}/{path}"), "insecureHTTP": true});
        let repo = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();

        let remote = Arc::new(Remote::from_forge_api(&repo, &origin, Some(&self.build_secret()))?);
        let task = TaskContext::new_uncancellable(&self.remote_context, &remote.tenant);
        let client = RestClient::new(&task, &remote, &path, PasswordScheme::Bearer)?;

        client
            .request_json(method, "items", self.permission, None)
            .map_err(|error| client.classify_error(error, "items"))
    }

    fn get_items(&self) -> Result<Value, Failure> {
        self.send_request("app", Method::GET).map(|response| response.value)
    }

    fn build_secret(&self) -> Secret {
        let entries = self.secret.as_object().unwrap().iter();
        let data = entries.map(|(key, value)| (key.clone(), ByteString(value.as_str().unwrap().into())));

        Secret { data: Some(data.collect()), ..Default::default() }
    }

    fn use_github_app(&mut self, private_key: &str, base_url: String) {
        self.secret =
            json!({"githubAppID": GitHubApp::ID, "githubAppPrivateKey": private_key, "githubAppBaseURL": base_url});
    }
}

/// Responds with a list that never changes. As on GitHub, a 304 response has no `Link` header.
fn respond_with_constant_list(request: &Parts, _: usize) -> Response {
    if request.headers.get("if-none-match").is_some_and(|etag| etag == ETAG) {
        return StatusCode::NOT_MODIFIED.into_response();
    }
    ([("etag", ETAG), ("link", "<?page=2>; rel=\"next\"")], "[1]").into_response()
}

#[test]
fn not_modified_response_returns_cached_body_and_pagination_headers() {
    let fixture = ApiFixture::start(respond_with_constant_list);
    fixture.get_items().unwrap();

    let response = fixture.send_request("app", Method::GET).unwrap();

    assert_eq!(fixture.server.list_header_values("if-none-match"), ["", ETAG]);
    assert_eq!(response.value, json!([1]));
    assert!(response.headers.contains_key("link"));
}

#[test]
fn changed_response_replaces_cached_response() {
    let fixture = ApiFixture::start(|_, index| ([("etag", format!("\"{index}\""))], index.to_string()).into_response());

    let values = [(); 3].map(|()| fixture.get_items().unwrap());

    assert_eq!(values, [0, 1, 2]);
    assert_eq!(fixture.server.list_header_values("if-none-match"), ["", "\"0\"", "\"1\""]);
}

#[test]
fn cached_response_is_not_returned_after_access_is_revoked() {
    let fixture = ApiFixture::start(|request, index| match index {
        0 => respond_with_constant_list(request, index),
        _ => StatusCode::NOT_FOUND.into_response(),
    });
    fixture.get_items().unwrap();

    assert_eq!(fixture.get_items().unwrap_err().reason, Reason::NotOnForge);
}

#[test]
fn cached_response_is_not_confirmed_by_redirect_target() {
    let fixture = ApiFixture::start(|request, index| match request.uri.path() {
        "/items" if index > 0 => Redirect::permanent("/moved").into_response(),
        "/moved" if !request.headers.contains_key("if-none-match") => "[2]".into_response(),
        _ => respond_with_constant_list(request, index),
    });
    fixture.get_items().unwrap();

    assert_eq!(fixture.get_items().unwrap(), json!([2]));
}

#[test]
fn write_request_is_not_conditional() {
    let fixture = ApiFixture::start(respond_with_constant_list);
    fixture.get_items().unwrap();

    fixture.send_request("app", Method::POST).unwrap();

    assert_eq!(fixture.server.list_header_values("if-none-match"), ["", ""]);
}

#[test]
fn only_github_request_has_api_version_and_media_type() {
    let mut fixture = ApiFixture::start(respond_with_constant_list);
    fixture.get_items().unwrap();

    fixture.permission = ApiPermission::Scope("api");
    fixture.get_items().unwrap();

    assert_eq!(fixture.server.list_header_values("x-github-api-version"), ["2022-11-28", ""]);
    assert_eq!(fixture.server.list_header_values("accept"), ["application/vnd.github+json", "*/*"]);
}

#[test]
fn secondary_rate_limit_without_retry_after_stops_further_requests() {
    let fixture = ApiFixture::start(|_, _| {
        (StatusCode::FORBIDDEN, r#"{"message": "You have exceeded a secondary rate limit."}"#).into_response()
    });

    let reasons = [(); 2].map(|()| fixture.get_items().unwrap_err().reason);

    assert_eq!(reasons, [Reason::RateLimited; 2]);
    assert_eq!(fixture.server.count_requests(), 1);
}

#[test]
fn get_request_is_repeated_after_short_rate_limit() {
    let fixture = ApiFixture::start(|request, index| match index {
        0 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response(),
        _ => respond_with_constant_list(request, index),
    });

    assert_eq!(fixture.get_items().unwrap(), json!([1]));
}

#[test]
fn forbidden_error_includes_response_body() {
    let fixture = ApiFixture::start(|_, _| (StatusCode::FORBIDDEN, "Repository was archived").into_response());

    let failure = fixture.get_items().unwrap_err();

    assert!(failure.message.contains("Repository was archived"), "{failure}");
}

#[test]
fn invalid_token_or_app_key_of_many_repos_is_sent_twice() {
    for is_github_app in [false, true] {
        let mut fixture = ApiFixture::start(|_, _| StatusCode::UNAUTHORIZED.into_response());
        if is_github_app {
            fixture.use_github_app(&GitHubApp::generate().private_key, fixture.server.get_origin());
        }

        for index in 0..30 {
            let result = fixture.send_request(&format!("lib-{index}"), Method::GET);
            assert_eq!(result.err().unwrap().reason, Reason::CredentialRejected);
        }

        assert_eq!(fixture.server.count_requests(), 2);
    }
}

/// Returns a fixture whose Secret is a GitHub App, and the server that issues the App's tokens. The API responds with
/// each of `statuses` in order.
fn start_with_github_app(statuses: Vec<u16>) -> (ApiFixture, GitServer) {
    let github_app = GitHubApp::generate();
    let token_server = GitServer::start_http(LOOPBACK);
    token_server.update_config(|config| config.auth = Auth::GitHub(github_app.clone()));

    let mut fixture =
        ApiFixture::start(move |_, index| (StatusCode::from_u16(statuses[index]).unwrap(), "[]").into_response());
    fixture.use_github_app(&github_app.private_key, token_server.get_origin() + "/api/v3");

    (fixture, token_server)
}

#[test]
fn write_with_new_app_token_is_retried_with_same_token() {
    let (fixture, _token_server) = start_with_github_app(vec![403, 404, 401, 201]);

    fixture.send_request("app", Method::POST).unwrap();

    let mut tokens = fixture.server.list_header_values("authorization");
    tokens.dedup();
    assert_eq!(tokens.len(), 1);
}

#[test]
fn not_found_is_not_retried_after_new_app_token_has_worked() {
    let (fixture, _token_server) = start_with_github_app(vec![200, 404]);
    fixture.get_items().unwrap();

    assert_eq!(fixture.get_items().unwrap_err().reason, Reason::NotOnForge);
}
