//! A client for the Git LFS HTTP API: endpoint discovery, batch requests, and requests to the links in a batch
//! response.

use std::{
    collections::HashMap,
    io::{self, Read},
    sync::Arc,
};

use reqwest::{
    Method, RequestBuilder, Response, StatusCode,
    header::{self, HeaderMap, HeaderValue},
};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::link::ActionLink;
use crate::{
    error::{Failure, Reason},
    git::{GitService, LfsOid, LfsPointer, SshUrl},
    remote::{
        error_classifier::ErrorClassifier,
        http::{HttpClient, LoginOutcome, RateLimitRetry, RedirectableRequest, RequestKind},
        monitor::TransferMonitor,
        process::TransportProcess,
        repo::Remote,
        ssh,
        task::TaskContext,
    },
};

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
const MAX_BATCH_RESPONSE_BYTES: usize = 4 << 20;
/// The command that returns the LFS endpoint of an SSH remote.
const AUTHENTICATE_COMMAND: &str = "git-lfs-authenticate";
const MAX_AUTHENTICATE_OUTPUT_BYTES: u64 = 64 << 10;

/// The links for transferring one object. A batch response has no `upload` link if the server already has the object.
#[derive(Clone, Default, Deserialize)]
pub struct Actions {
    pub download: Option<ActionLink>,
    pub upload: Option<ActionLink>,
    /// If set, the client must call this link after an upload.
    pub verify: Option<ActionLink>,
}

impl Actions {
    fn mark_as_authenticated(&mut self) {
        for link in [&mut self.download, &mut self.upload, &mut self.verify].into_iter().flatten() {
            link.is_authenticated = true;
        }
    }
}

#[derive(Deserialize)]
struct BatchResponse {
    objects: Vec<BatchObject>,
}

#[derive(Deserialize)]
struct BatchObject {
    oid: LfsOid,
    /// True if the links in `actions` need no further credential.
    authenticated: Option<bool>,
    actions: Option<Actions>,
    error: Option<ObjectError>,
}

#[derive(Deserialize)]
struct ObjectError {
    /// An HTTP status code.
    code: u16,
    #[serde(default)]
    message: String,
}

pub struct LfsApi {
    /// The client's base URL is on the API's own origin, so only that origin receives the Repo's credential.
    pub http_client: HttpClient,
    /// Its headers have the credential of an SSH remote.
    endpoint: ActionLink,
    service: GitService,
}

impl LfsApi {
    /// Returns the API of the HTTP remote at `url`, which is at `REPOSITORY.git/info/lfs`.
    pub fn from_http_url(task: &TaskContext, remote: &Arc<Remote>, url: &Url, service: GitService) -> Self {
        let repository_url = url.as_str().trim_end_matches('/').trim_suffix(".git");
        let endpoint = ActionLink::new(format!("{repository_url}.git/info/lfs"));

        Self { http_client: HttpClient::new(task, remote, url), endpoint, service }
    }

    /// Runs `git-lfs-authenticate` on an SSH remote, which returns the API's URL and a credential for it.
    pub fn discover_over_ssh(
        task: &TaskContext,
        remote: &Arc<Remote>,
        url: &SshUrl,
        service: GitService,
    ) -> Result<Self, Failure> {
        let monitor = Arc::new(TransferMonitor::new(task));
        let login_permit = task.block_on(task.remote_context.acquire_login_permit(remote, service))??;
        let _handshake_permit = ssh::acquire_handshake_permit(task, remote)?;

        let operation = get_operation_name(service);
        let remote_command = format!("{} {operation}", url.build_remote_command(AUTHENTICATE_COMMAND));
        let command = ssh::build_command(task, remote, url, &remote_command)?;
        let (process, socket) = TransportProcess::spawn(command, &monitor)?;

        let Ok(endpoint) = serde_json::from_reader::<_, ActionLink>(socket.take(MAX_AUTHENTICATE_OUTPUT_BYTES)) else {
            let error = io::Error::other("the server does not support Git LFS");
            let failure = ErrorClassifier::new(&monitor, remote, Some(process)).classify(&error);
            if monitor.has_login_failed() {
                login_permit.record_rejection(&failure);
            }
            return Err(failure.context(AUTHENTICATE_COMMAND));
        };
        login_permit.record_success();

        let http_client = HttpClient { remote: remote.clone(), monitor, base_url: endpoint.parse_url()? };
        Ok(Self { http_client, endpoint, service })
    }

    /// Sends one batch request, and returns the actions or the error for each of `objects`, in the same order.
    pub async fn request_batch(&self, objects: &[LfsPointer]) -> Result<Vec<Result<Actions, Failure>>, Failure> {
        let link = self.endpoint.join("objects/batch");
        let url = link.parse_url()?;
        let body = json!({"operation": get_operation_name(self.service), "transfers": ["basic"], "objects": objects});

        let send_batch_request = async || {
            let response = self.post_json(&link, &body).await?;
            if response.status().is_success() {
                return Ok((Ok(response), LoginOutcome::Accepted));
            }

            // A redirected request may not have carried the credential.
            let is_rejected = response.status() == StatusCode::UNAUTHORIZED && *response.url() == url;
            let failure = self.classify_response(response).await;
            let outcome = if is_rejected { LoginOutcome::Rejected(failure.clone()) } else { LoginOutcome::Unknown };
            Ok((Err(failure), outcome))
        };
        let response =
            self.http_client.send_with_login_permit(self.service, RateLimitRetry::Once, send_batch_request).await??;

        let response_body = self.http_client.read_body(response, MAX_BATCH_RESPONSE_BYTES).await?;
        self.parse_batch_response(&response_body, objects)
    }

    pub async fn post_json(&self, link: &ActionLink, body: &Value) -> Result<Response, Failure> {
        let add_body = |builder: RequestBuilder| {
            // `headers` replaces any header of the same name from the link, whereas `header` would add a second value.
            let headers =
                [header::ACCEPT, header::CONTENT_TYPE].map(|name| (name, HeaderValue::from_static(MEDIA_TYPE)));
            builder.headers(HeaderMap::from_iter(headers)).body(body.to_string())
        };

        self.send_to_link(Method::POST, link, add_body).await
    }

    /// Sends a request to `link` and follows its redirects. `finish_request` adds the body.
    pub async fn send_to_link(
        &self,
        method: Method,
        link: &ActionLink,
        finish_request: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let url = link.parse_url()?;
        let link_headers = link.build_headers(&self.http_client.monitor);

        let build_authorization = async || {
            if link.is_authenticated || link_headers.contains_key(header::AUTHORIZATION) {
                return Ok(None);
            }
            self.http_client.build_git_authorization(self.service).await
        };
        let send_with_authorization = async |authorization: Option<&HeaderValue>| {
            let request = RedirectableRequest {
                kind: RequestKind::Lfs(self.service),
                method: method.clone(),
                url: &url,
                authorization,
                link_headers: Some(&link_headers),
            };

            self.http_client.send_with_redirects(request, &finish_request).await
        };

        self.http_client.send_with_token_retries(build_authorization, send_with_authorization).await
    }

    /// Returns the failure for an unsuccessful `response`.
    pub async fn classify_response(&self, response: Response) -> Failure {
        let status_code = response.status().as_u16();
        let response_text = self.http_client.describe_response(response).await;

        self.classify_error(status_code, &response_text)
    }

    fn parse_batch_response(
        &self,
        body: &[u8],
        objects: &[LfsPointer],
    ) -> Result<Vec<Result<Actions, Failure>>, Failure> {
        let batch: BatchResponse = serde_json::from_slice(body)
            .map_err(|_| Reason::RemoteError.with_message("the LFS server's response is not the expected JSON"))?;
        let entries_by_oid: HashMap<_, _> = batch.objects.iter().map(|entry| (&entry.oid, entry)).collect();

        let results = objects.iter().map(|object| match entries_by_oid.get(&object.oid) {
            Some(entry) => self.get_actions(entry),
            None => Err(Reason::RemoteError.with_message("the LFS server's batch response omits the object")),
        });
        Ok(results.collect())
    }

    fn get_actions(&self, entry: &BatchObject) -> Result<Actions, Failure> {
        if let Some(ObjectError { code, message }) = &entry.error {
            let message = self.http_client.monitor.sanitize_message(message);
            return Err(self.classify_error(*code, &format!("{code}: {message}")));
        }

        let mut actions = entry.actions.clone().unwrap_or_default();
        if entry.authenticated == Some(true) {
            actions.mark_as_authenticated();
        }

        Ok(actions)
    }

    fn classify_error(&self, status_code: u16, response_text: &str) -> Failure {
        if is_quota_error(status_code, response_text) {
            let message = format!("the host's LFS storage or bandwidth quota is used up ({response_text})");
            return Reason::LfsQuotaExceeded.with_message(message);
        }

        match status_code {
            401 | 403 => self.http_client.remote.build_rejection_error(response_text),
            404 | 410 | 501 => Reason::LfsObjectMissing
                .with_message(format!("the LFS server does not have the object ({response_text})")),
            413 | 422 => Reason::LimitExceeded
                .with_message(format!("the LFS server does not accept the object ({response_text})")),
            _ => Reason::RemoteError.with_message(format!("the LFS server responded with {response_text}")),
        }
    }
}

/// The LFS API specifies 507 and 509 for an exceeded quota. GitHub responds with 403, and explains in the body.
fn is_quota_error(status_code: u16, response_text: &str) -> bool {
    let lowercase_text = response_text.to_lowercase();
    matches!(status_code, 507 | 509) || lowercase_text.contains("quota") || lowercase_text.contains("budget")
}

fn get_operation_name(service: GitService) -> &'static str {
    match service {
        GitService::Fetch => "download",
        GitService::Push => "upload",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::test_fixtures::{create_remote, create_task};

    const REPO_URL: &str = "https://git.example.com/app.git";

    fn create_api() -> LfsApi {
        let remote = Arc::new(create_remote(REPO_URL));

        LfsApi {
            http_client: HttpClient::new(&create_task(), &remote, &REPO_URL.parse().unwrap()),
            endpoint: ActionLink::new(format!("{REPO_URL}/info/lfs")),
            service: GitService::Fetch,
        }
    }

    #[tokio::test]
    async fn classify_error_maps_status_and_text_to_reason() {
        for (status_code, response_text, expected) in [
            (403, "Forbidden", Reason::CredentialRejected),
            (403, "This repository exceeded its LFS Budget", Reason::LfsQuotaExceeded),
            (507, "", Reason::LfsQuotaExceeded),
            (404, "", Reason::LfsObjectMissing),
            (413, "", Reason::LimitExceeded),
            (500, "", Reason::RemoteError),
        ] {
            assert_eq!(create_api().classify_error(status_code, response_text).reason, expected, "{status_code}");
        }
    }

    #[tokio::test]
    async fn get_actions_marks_links_of_authenticated_object() {
        for (authenticated, expected) in [(json!(true), true), (json!(false), false), (Value::Null, false)] {
            let actions = json!({"download": {"href": REPO_URL}});
            let entry = json!({"oid": "a".repeat(64), "authenticated": authenticated, "actions": actions});

            let actions = create_api().get_actions(&serde_json::from_value(entry).unwrap()).unwrap();

            assert_eq!(actions.download.unwrap().is_authenticated, expected);
        }
    }

    #[tokio::test]
    async fn parse_batch_response_returns_one_result_per_object_in_request_order() {
        let objects = ["a", "b", "c"].map(|digit| LfsPointer { oid: digit.repeat(64).try_into().unwrap(), size: 1 });
        let body = json!({"objects": [{"oid": objects[1].oid, "error": {"code": 404}}, {"oid": objects[0].oid}]});

        let results = create_api().parse_batch_response(body.to_string().as_bytes(), &objects).unwrap();
        let reasons: Vec<_> = results.into_iter().map(|result| result.err().map(|failure| failure.reason)).collect();

        assert_eq!(reasons, [None, Some(Reason::LfsObjectMissing), Some(Reason::RemoteError)]);
    }
}
