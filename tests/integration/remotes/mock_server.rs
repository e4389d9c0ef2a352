//! An HTTP server that answers each request with a test's own function, and records the requests.

use std::{sync::Arc, time::Duration};

use axum::{Router, http::request::Parts, response::Response};
use parking_lot::Mutex;

use crate::support::{LOOPBACK, ReservedPort, ServerHandle};

pub struct MockServer {
    requests: Arc<Mutex<Vec<Parts>>>,
    _server_handle: ServerHandle,
    port: ReservedPort,
}

impl MockServer {
    /// `respond` receives each request and its index.
    pub fn start(respond: impl Fn(&Parts, usize) -> Response + Clone + Send + Sync + 'static) -> Self {
        Self::start_with_delay(Duration::ZERO, respond)
    }

    pub fn start_with_delay(
        delay: Duration,
        respond: impl Fn(&Parts, usize) -> Response + Clone + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::<Mutex<Vec<Parts>>>::default();
        let request_log = requests.clone();
        let router = Router::new().fallback(move |request: Parts| {
            let mut requests = request_log.lock();
            let response = respond(&request, requests.len());
            requests.push(request);

            async move {
                tokio::time::sleep(delay).await;
                response
            }
        });

        let port = ReservedPort::reserve_ephemeral(LOOPBACK);
        Self { requests, _server_handle: ServerHandle::start(&port, None, router), port }
    }

    pub fn get_origin(&self) -> String {
        format!("http://{}", self.port.address())
    }

    pub fn count_requests(&self) -> usize {
        self.requests.lock().len()
    }

    /// Returns the value of the header `name` in each request, or an empty string if the request has none.
    pub fn list_header_values(&self, name: &str) -> Vec<String> {
        let get_value = |request: &Parts| request.headers.get(name).map_or("", |value| value.to_str().unwrap()).into();
        self.requests.lock().iter().map(get_value).collect()
    }
}
