//! An in-process API server for unit tests.

use axum::{
    Router,
    http::{Method, StatusCode, Uri},
};
use kube::Client;
use serde_json::{Value, json};

/// Returns a client whose requests go to `handler`, with their method, URI and JSON body.
pub fn create_mock_client(
    handler: impl Fn(&Method, &Uri, Value) -> (StatusCode, Value) + Clone + Send + Sync + 'static,
) -> Client {
    let router = Router::new().fallback(move |method: Method, uri: Uri, body: String| {
        let (status, response) = handler(&method, &uri, serde_json::from_str(&body).unwrap_or_default());
        std::future::ready((status, format!("{response}\n")))
    });
    Client::new(router, "default")
}

pub fn create_list_response(items: &[Value]) -> (StatusCode, Value) {
    (StatusCode::OK, json!({"items": items, "metadata": {"resourceVersion": "1"}}))
}

/// Returns a Repo whose status this release cannot deserialize.
pub fn create_invalid_repo(name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "team", "finalizers": [crate::api::REPO_FINALIZER]});
    json!({"metadata": metadata, "spec": {"url": "https://example.com/a"}, "status": {"commit": "not a commit"}})
}
