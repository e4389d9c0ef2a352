//! Sends requests to the API server, and limits how many responses each namespace has in memory.

use std::{
    pin::pin,
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::http;
use futures::AsyncReadExt;
use kube::{Api, core::request};

use crate::{
    k8s::NamespacedObject,
    util::fair_semaphore::{FairSemaphore, Permit, QuotaLimits},
};

/// Limits concurrent requests. Each request buffers one object of up to 1.5 MiB, regardless of Vitrine's own limits.
static REQUEST_SEMAPHORE: LazyLock<Arc<FairSemaphore>> =
    LazyLock::new(|| FairSemaphore::new(QuotaLimits { total: 32, max_per_tenant: 16, guaranteed_per_tenant: 2 }));

/// Longer than the API server's own timeout. Without a timeout, a dead connection would hold its permit forever.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(75);

pub type RequestResult = Result<http::Request<Vec<u8>>, request::Error>;

pub async fn acquire_request_permit<K: NamespacedObject>(api: &Api<K>) -> Permit {
    let namespace = api.namespace().unwrap_or_default();
    REQUEST_SEMAPHORE.acquire(&namespace.into(), 1).await
}

/// Returns the response body. The semaphore no longer accounts for that memory, so the caller should parse and drop the
/// body before the next `await`.
pub async fn send_request<K: NamespacedObject>(api: &Api<K>, request: RequestResult) -> Result<Vec<u8>, kube::Error> {
    let request = request.map_err(kube::Error::BuildRequest)?;
    let _permit = acquire_request_permit(api).await;

    run_with_timeout(async {
        let client = api.clone().into_client();
        let mut response = pin!(client.request_stream(request).await?);
        let mut body = Vec::new();
        response.read_to_end(&mut body).await.map_err(kube::Error::ReadEvents)?;
        Ok(body)
    })
    .await
}

/// Awaits `request`, failing after `REQUEST_TIMEOUT`.
pub async fn run_with_timeout<T>(request: impl Future<Output = Result<T, kube::Error>>) -> Result<T, kube::Error> {
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.unwrap_or_else(|_| {
        let message = format!("no response within {}s", REQUEST_TIMEOUT.as_secs());
        Err(kube::Error::Service(message.into()))
    })
}
