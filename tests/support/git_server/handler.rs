//! Handles the HTTP requests of a `GitServer`: records each git request, injects the configured faults, and passes the
//! request to `git http-backend`.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use futures::{StreamExt, stream};
use gix::bstr::ByteSlice;

use super::{
    auth::authorize_request,
    config::{Auth, GitServerConfig, PackMode, StubTrigger},
    http_backend::{CgiResponse, get_header, run_http_backend},
    state::{RecordedRequest, ServerState},
};
use crate::support::github_app::{self, WorkflowPermission};

/// The signature and the version number at the start of a pack.
const PACK_HEADER: &[u8] = b"PACK\0\0\0\x02";

/// A request whose URI is `/{repo}.git/{endpoint}`.
struct GitRequest<'a> {
    repo: &'a str,
    /// The path below the repository, with the query string.
    endpoint: &'a str,
    parts: &'a Parts,
    body: Bytes,
}

impl GitRequest<'_> {
    fn is_upload_pack(&self) -> bool {
        self.endpoint == "git-upload-pack"
    }

    fn is_receive_pack(&self) -> bool {
        self.endpoint == "git-receive-pack"
    }

    fn is_lfs_batch(&self) -> bool {
        self.endpoint == "info/lfs/objects/batch"
    }

    fn is_pack_request(&self) -> bool {
        self.is_upload_pack() && self.body.contains_str("want ")
    }

    /// Returns true if the request lists the refs for a fetch, in the protocol version that `git_protocol` selects.
    fn is_ref_listing(&self, git_protocol: &str) -> bool {
        if git_protocol.contains("version=2") {
            self.body.contains_str("command=ls-refs")
        } else {
            self.endpoint == "info/refs?service=git-upload-pack"
        }
    }
}

pub async fn handle_request(State(state): State<Arc<ServerState>>, parts: Parts, body: Bytes) -> Response {
    let uri = parts.uri.to_string();
    let authorization = get_header(&parts, "authorization");
    let Some((repo, endpoint)) = uri[1..].split_once(".git/") else {
        let config = state.config.borrow().clone();
        return handle_api_request(&config, &parts, authorization.as_deref(), &body);
    };

    let recorded_request = RecordedRequest {
        repo: repo.into(),
        uri: uri.clone(),
        authorization,
        body_bytes: body.len(),
        received_at: Instant::now(),
    };
    state.request_log.lock().requests.push(recorded_request.clone());

    let config = state.wait_until_unblocked(repo).await;
    let request = GitRequest { repo, endpoint, parts: &parts, body };
    if let Some(response) = intercept_request(&state, &config, &request) {
        return response;
    }

    let workflow_permission = match authorize_request(&config, &recorded_request) {
        Ok(permission) => permission,
        Err(status) => return build_access_denied_response(status),
    };

    if request.is_lfs_batch()
        && let Some(lfs) = &config.lfs
    {
        return lfs.lock().handle_batch_request(&request.body);
    }
    serve_git_request(state, &config, &request, workflow_permission).await
}

/// Routes a request that is not for a repository to the GitHub App API or the forge API.
fn handle_api_request(config: &GitServerConfig, parts: &Parts, authorization: Option<&str>, body: &[u8]) -> Response {
    let app = match &config.auth {
        Auth::GitHub(app) => Some(app.as_ref()),
        _ => None,
    };

    if let Some(app) = app
        && (github_app::is_app_request(parts) || config.forge.is_none())
    {
        return github_app::handle_request(app, parts, authorization, body);
    }

    match &config.forge {
        Some(forge) => forge.handle_request(app, parts, body),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

/// Returns the redirect or stub response that `config` specifies for `request`. Both precede authentication.
fn intercept_request(state: &ServerState, config: &GitServerConfig, request: &GitRequest) -> Option<Response> {
    if let Some(new_url) = config.redirects.get(request.repo) {
        return Some(Redirect::permanent(&format!("{new_url}/{}", request.endpoint)).into_response());
    }
    if let Some(response) = take_stub_response(state, config, StubTrigger::Always) {
        return Some(response);
    }
    if request.is_pack_request() {
        return take_stub_response(state, config, StubTrigger::OnPackRequest);
    }
    None
}

/// Returns the stub response of `config` if it has `trigger`, and removes a single-use stub from the server.
fn take_stub_response(state: &ServerState, config: &GitServerConfig, trigger: StubTrigger) -> Option<Response> {
    let stub = config.stub_response.as_ref().filter(|stub| stub.trigger == trigger)?;
    state.config.send_modify(|current_config| {
        current_config.stub_response.take_if(|current_stub| current_stub.is_single_use);
    });
    Some(stub.to_response())
}

fn build_access_denied_response(status: StatusCode) -> Response {
    let headers = [(header::WWW_AUTHENTICATE, "Basic realm=\"git\"")];
    (status, headers, "access denied\n").into_response()
}

/// Runs `git http-backend` for an authorized request, and applies the faults that affect its response.
async fn serve_git_request(
    state: Arc<ServerState>,
    config: &GitServerConfig,
    request: &GitRequest<'_>,
    workflow_permission: WorkflowPermission,
) -> Response {
    if request.is_pack_request() {
        tokio::time::sleep(config.pack_delay).await;
    }

    let git_protocol = get_git_protocol(config, request.parts);
    let root_directory = state.root_directory.path();
    let CgiResponse { builder, mut body } =
        run_http_backend(root_directory, request.parts, request.body.clone(), &git_protocol, workflow_permission).await;

    if request.is_receive_pack() {
        if let Some(forge) = &config.forge {
            forge.sync_pull_request_heads();
        }
        if let Some(response) = take_stub_response(&state, config, StubTrigger::AfterPush) {
            return response;
        }
    }

    if workflow_permission == WorkflowPermission::Denied {
        body = github_app::rewrite_rejection_reason(&body).into();
    }

    if request.is_ref_listing(&git_protocol) {
        state.request_log.lock().ref_listing_repos.push(request.repo.into());
    }

    let contains_pack = request.is_upload_pack() && body.contains_str(PACK_HEADER);
    if contains_pack {
        state.request_log.lock().pack_repos.push(request.repo.into());

        if config.pack_mode == PackMode::Truncated || config.pack_mode.is_stalled_for(request.repo) {
            return builder.body(build_interrupted_body(state, request.repo.into(), body)).unwrap();
        }
    }
    builder.body(Body::from(body)).unwrap()
}

/// Returns the value for `GIT_PROTOCOL`. An empty value selects protocol version 0.
fn get_git_protocol(config: &GitServerConfig, parts: &Parts) -> String {
    if config.is_protocol_v0_only {
        return String::new();
    }
    get_header(parts, "git-protocol").unwrap_or_default()
}

/// Returns a body that sends the first half of `content`, and waits while `pack_mode` stalls `repo`. The body then
/// fails if the mode is `Truncated`, and otherwise sends the second half.
fn build_interrupted_body(state: Arc<ServerState>, repo: String, mut content: Bytes) -> Body {
    let first_half = content.split_to(content.len() / 2);
    let second_half = async move {
        // The HTTP server flushes the first half only if the body stream returns `Pending`.
        tokio::task::yield_now().await;

        let _stall_guard = state.request_log.lock().stalled_pack_counter.clone();
        let config = state.wait_for_config(|config| !config.pack_mode.is_stalled_for(&repo)).await;
        match config.pack_mode {
            PackMode::Truncated => Err(io::Error::other("injected fault: the pack is truncated")),
            _ => Ok(content),
        }
    };
    Body::from_stream(stream::iter([Ok(first_half)]).chain(stream::once(second_half)))
}
