//! The HTTP entry points of a fake forge: the API that a `GitServer` serves, and the separate host to which GitHub
//! redirects downloads of job logs.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::response::Response;
use futures::stream;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde_json::Value;

use super::{
    faults::{DroppedResponse, SlowWrite},
    forge::ForgeKind,
    github, gitlab,
    request::ApiRequest,
    response::ApiResponse,
    state::ForgeState,
};
use crate::support::github_app::GitHubApp;

/// The number of times that a client can read a comment list before a slow write takes effect.
const SLOW_WRITE_READ_COUNT: usize = 2;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Exchange {
    pub method: String,
    pub uri: String,
    pub request_body: Value,
    pub status: u16,
    /// `None` unless the response is JSON.
    pub response_body: Option<String>,
}

pub struct ForgeApi {
    state: Mutex<ForgeState>,
}

impl ForgeApi {
    pub(super) fn new(state: ForgeState) -> Self {
        Self { state: Mutex::new(state) }
    }

    pub(super) fn lock_state(&self) -> MutexGuard<'_, ForgeState> {
        self.state.lock()
    }

    /// Handles an API request. If `app` is set, the GitHub API also accepts its installation tokens.
    pub fn handle_request(&self, app: Option<&GitHubApp>, parts: &Parts, body: &[u8]) -> Response {
        let request = ApiRequest::new(parts, body);
        let mut state = self.lock_state();
        let response = match intercept_request(&mut state, app, parts, body) {
            Some(response) => response,
            None => route_request(&mut state, app, &request).with_entity_tag(&request),
        };
        state.exchanges.push(Exchange {
            method: parts.method.to_string(),
            uri: parts.uri.to_string(),
            request_body: request.body.clone(),
            status: response.status,
            response_body: response.get_json_text(),
        });

        if is_write(&request)
            && response.status < 300
            && let Some(fault) = state.faults.dropped_response.take()
        {
            return build_fault_response(fault);
        }
        response.into_response()
    }

    /// Returns true if `token` belongs to the bot. Each such token is valid for git, regardless of its permissions.
    pub fn has_token(&self, token: &str) -> bool {
        self.lock_state().tokens.contains_key(token)
    }

    pub fn sync_pull_request_heads(&self) {
        self.lock_state().sync_pull_request_heads();
    }

    /// Returns the router of the log host, which serves `/logs/{job_id}?sig={signature}`.
    pub(super) fn build_log_router(self: Arc<Self>) -> Router {
        Router::new().fallback(move |parts: Parts| std::future::ready(self.serve_log(&parts).into_response()))
    }

    fn serve_log(&self, parts: &Parts) -> ApiResponse {
        let request = ApiRequest::new(parts, b"");
        let mut state = self.lock_state();
        state.log_authorization_headers.push(request.get_header("authorization").map(String::from));

        let has_valid_signature = request.get_query_parameter("sig") == Some(github::LOG_SIGNATURE);
        let log = request.path().strip_prefix("/logs/").and_then(|job_id| state.find_job(job_id)?.log.clone());
        match log {
            Some(log) if has_valid_signature => ApiResponse::new(200, "text/plain", log),
            _ => ApiResponse::new(403, "application/xml", "<Error><Code>AuthenticationFailed</Code></Error>"),
        }
    }
}

fn route_request(state: &mut ForgeState, app: Option<&GitHubApp>, request: &ApiRequest) -> ApiResponse {
    let result = match state.kind {
        ForgeKind::GitLab => gitlab::handle_request(state, request),
        _ => github::handle_request(state, app, request),
    };
    result.unwrap_or_else(|error_response| error_response)
}

/// Returns the response of a gateway, if an injected fault keeps the request from the API. Also advances a slow write.
fn intercept_request(
    state: &mut ForgeState,
    app: Option<&GitHubApp>,
    parts: &Parts,
    body: &[u8],
) -> Option<ApiResponse> {
    let request = ApiRequest::new(parts, body);
    if state.faults.failing_path.take_if(|text| request.path().contains(text.as_str())).is_some() {
        return Some(ApiResponse::new(502, "text/html", "<h1>502 Bad Gateway</h1>"));
    }

    let is_comment_list = request.path().ends_with("/comments") || request.path().ends_with("/discussions");
    match &mut state.faults.slow_write {
        Some(SlowWrite::AwaitingRequest) if is_write(&request) => {
            let parts = Box::new(parts.clone());
            let write = SlowWrite::InProgress { parts, body: body.into(), remaining_read_count: SLOW_WRITE_READ_COUNT };
            state.faults.slow_write = Some(write);
            return Some(ApiResponse::new(504, "text/html", "<h1>504 Gateway Timeout</h1>"));
        }
        Some(SlowWrite::InProgress { parts, body, remaining_read_count: 0 }) => {
            let (parts, body) = (parts.clone(), body.clone());
            state.faults.slow_write = None;
            route_request(state, app, &ApiRequest::new(&parts, &body));
        }
        Some(SlowWrite::InProgress { remaining_read_count, .. }) if is_comment_list => *remaining_read_count -= 1,
        _ => {}
    }
    None
}

/// A GraphQL query uses `POST`, but only reads.
fn is_write(request: &ApiRequest) -> bool {
    request.method() != "GET" && request.path() != github::GRAPHQL_PATH
}

fn build_fault_response(fault: DroppedResponse) -> Response {
    match fault {
        DroppedResponse::BadGateway => ApiResponse::new(502, "text/html", "<h1>502 Bad Gateway</h1>").into_response(),
        DroppedResponse::ConnectionClosed => {
            // The HTTP server closes the connection when the body stream fails.
            let error = io::Error::other("injected fault: the connection is closed");
            Response::new(Body::from_stream(stream::iter([Err::<Bytes, _>(error)])))
        }
    }
}
