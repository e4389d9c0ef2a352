//! A fake Git LFS server that follows the batch API specification, and serves objects from a separate host. It produces
//! responses that Gitea cannot be configured to send, such as expired links.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{Method, StatusCode, request::Parts};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use vitrine::util::hash::encode_hex;

use super::{
    http::ServerHandle,
    port::ReservedPort,
    tls::{CertificateAuthority, ClientAuth},
};

const MAX_OBJECTS_PER_BATCH: usize = 100;

/// The HTTPS host that stores the objects. To serve the batch API, assign `state` to `GitServerConfig::lfs`.
pub struct LfsStore {
    pub state: Arc<Mutex<LfsState>>,
    pub ca_pem: String,
    _server_handle: ServerHandle,
    _port: ReservedPort,
}

#[derive(Clone, Copy)]
pub struct BatchError {
    pub status: u16,
    pub message: &'static str,
}

#[derive(Default)]
pub struct LfsState {
    /// The scheme, address and port of the object host.
    origin: String,
    /// The content of each object, by OID.
    pub objects: HashMap<String, Vec<u8>>,
    /// The number of upcoming batch entries whose link the object host rejects as expired.
    pub expired_link_count: usize,
    /// If set, every batch request fails with this HTTP status and message.
    pub batch_error: Option<BatchError>,
    /// The method and `Authorization` header of each request to the object host.
    pub requests: Vec<(Method, String)>,
    pub verified_oids: Vec<String>,
}

#[derive(Clone, Copy)]
enum BatchOperation {
    Download,
    Upload,
}

impl LfsStore {
    /// The `Authorization` header of a valid link. The object host rejects any other value.
    pub const LINK_AUTHORIZATION: &str = "Bearer for-this-link";

    pub fn start(address: IpAddr) -> Self {
        let authority = CertificateAuthority::generate();
        let port = ReservedPort::reserve_ephemeral(address);
        let origin = format!("https://{}", port.address());
        let state = Arc::new(Mutex::new(LfsState { origin, ..LfsState::default() }));

        let router =
            Router::new().fallback(handle_object_request).layer(DefaultBodyLimit::disable()).with_state(state.clone());
        let tls_config = authority.build_server_config(address, ClientAuth::None);
        let server_handle = ServerHandle::start(&port, Some(tls_config), router);
        Self { state, ca_pem: authority.to_pem(), _server_handle: server_handle, _port: port }
    }

    /// Stores `content` as an object, and returns the text of its pointer file.
    pub fn add_object(&self, content: &[u8]) -> String {
        self.state.lock().objects.insert(Self::compute_oid(content), content.into());
        Self::format_pointer(content)
    }

    pub fn compute_oid(content: &[u8]) -> String {
        encode_hex(digest(&SHA256, content).as_ref())
    }

    pub fn format_pointer(content: &[u8]) -> String {
        let oid = Self::compute_oid(content);
        let size = content.len();
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n")
    }
}

impl LfsState {
    pub(super) fn handle_batch_request(&mut self, body: &[u8]) -> Response {
        let request: Value = serde_json::from_slice(body).unwrap();
        let objects = request["objects"].as_array().unwrap();

        if let Some(BatchError { status, message }) = self.batch_error {
            return build_batch_response(status, json!({"message": message}));
        }
        if objects.len() > MAX_OBJECTS_PER_BATCH {
            let message = format!("more than {MAX_OBJECTS_PER_BATCH} objects");
            return build_batch_response(413, json!({"message": message}));
        }

        let operation = match request["operation"].as_str() {
            Some("upload") => BatchOperation::Upload,
            _ => BatchOperation::Download,
        };
        let entries: Vec<Value> = objects.iter().map(|object| self.build_batch_entry(object, operation)).collect();
        build_batch_response(200, json!({"objects": entries}))
    }

    fn build_batch_entry(&mut self, object: &Value, operation: BatchOperation) -> Value {
        let oid = object["oid"].as_str().unwrap();
        let link = self.issue_link(oid);
        let is_stored = self.objects.contains_key(oid);

        let mut entry = object.clone();
        match operation {
            BatchOperation::Download if is_stored => entry["actions"] = json!({"download": link}),
            BatchOperation::Download => entry["error"] = json!({"code": 404, "message": "Object does not exist"}),
            // An entry with no actions tells the client to skip the upload.
            BatchOperation::Upload if is_stored => {}
            BatchOperation::Upload => entry["actions"] = json!({"upload": link, "verify": link}),
        }
        entry
    }

    fn issue_link(&mut self, oid: &str) -> Value {
        let authorization = if self.expired_link_count > 0 {
            self.expired_link_count -= 1;
            "Bearer expired"
        } else {
            LfsStore::LINK_AUTHORIZATION
        };
        json!({"href": format!("{}/{oid}", self.origin), "header": {"Authorization": authorization}})
    }
}

fn build_batch_response(status: u16, body: Value) -> Response {
    let headers = [("content-type", "application/vnd.git-lfs+json")];
    (StatusCode::from_u16(status).unwrap(), headers, body.to_string()).into_response()
}

/// Handles a download (`GET`), an upload (`PUT`) or a verification (any other method) of the object at `/OID`.
async fn handle_object_request(State(state): State<Arc<Mutex<LfsState>>>, parts: Parts, body: Bytes) -> Response {
    let mut state = state.lock();
    let oid = parts.uri.path()[1..].to_owned();
    let authorization = parts.headers.get("authorization").map_or("", |value| value.to_str().unwrap());
    state.requests.push((parts.method.clone(), authorization.into()));

    if authorization != LfsStore::LINK_AUTHORIZATION {
        return (StatusCode::FORBIDDEN, "Request has expired").into_response();
    }

    match parts.method {
        Method::GET => state.objects[&oid].clone().into_response(),
        Method::PUT => {
            state.objects.insert(oid, body.into());
            StatusCode::OK.into_response()
        }
        _ => {
            state.verified_oids.push(oid);
            StatusCode::OK.into_response()
        }
    }
}
