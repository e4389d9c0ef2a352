//! Reads objects in their compact form, or in full under a concurrency limit.

use std::{
    pin::pin,
    sync::{Arc, LazyLock},
};

use futures::AsyncBufReadExt;
use kube::{
    Api, Client, ResourceExt,
    api::{ListMeta, ListParams},
    core::Request,
};
use serde::Deserialize;

use super::{
    compact::{Compact, parse_compact, parse_full},
    list_splitter::ListSplitter,
    transport::{acquire_request_permit, run_with_timeout, send_request},
};
use crate::{
    k8s::{NamespacedObject, get_namespace, get_scoped_api, lenient::MaybeInvalid, to_invalid_object_failure},
    util::fair_semaphore::{FairSemaphore, Permit, QuotaLimits},
};

pub const DEFAULT_PAGE_SIZE: u32 = 200;
/// A field selector for the pods that have not finished.
pub const UNFINISHED_POD_SELECTOR: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// An object whose JSON has at most this size takes one permit from `FULL_OBJECT_SEMAPHORE`.
const MAX_SMALL_OBJECT_BYTES: usize = 8 << 10;
/// The number of permits that a larger object takes.
const LARGE_OBJECT_PERMITS: u64 = 16;

/// Limits the number of `FullObject`s. Each permit holder keeps a few copies of a parsed pod template in memory.
static FULL_OBJECT_SEMAPHORE: LazyLock<Arc<FairSemaphore>> = LazyLock::new(|| {
    FairSemaphore::new(QuotaLimits {
        total: 6 * LARGE_OBJECT_PERMITS,
        max_per_tenant: 3 * LARGE_OBJECT_PERMITS,
        guaranteed_per_tenant: 0,
    })
});

/// An object with its whole spec. It holds a scarce permit, so drop it before awaiting anything but the API server.
pub struct FullObject<K> {
    pub object: K,
    _permit: Permit,
}

/// Returns `None` if the object does not exist. Fails if the object is invalid.
pub async fn get_compact<K: Compact>(api: &Api<K>, name: &str) -> Result<Option<K>, kube::Error> {
    get_maybe_invalid(api, name).await?.map(require_valid).transpose()
}

pub async fn get_maybe_invalid<K: Compact>(api: &Api<K>, name: &str) -> Result<Option<MaybeInvalid<K>>, kube::Error> {
    match get_body(api, name).await {
        Ok(body) => parse_compact(&body).map(Some),
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Reads the current, unfiltered version of `compact_object`. Returns `None` if the object was deleted or
/// recreated, or is invalid.
pub async fn get_full<K: Compact>(client: &Client, compact_object: &K) -> Result<Option<FullObject<K>>, kube::Error> {
    let (body, permit) = match get_body_with_permit(client, compact_object).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(None),
        result => result?,
    };

    // The limits are checked on the compact form, before the unbounded parse.
    match parse_compact::<K>(&body)? {
        MaybeInvalid::Valid(current) if current.uid() == compact_object.uid() => {
            let object = require_valid(parse_full(&body)?)?;
            Ok(Some(FullObject { object, _permit: permit }))
        }
        _ => Ok(None),
    }
}

/// Reads the JSON of `object`, and returns it with a permit that depends on its size.
///
/// Launches that queue for a permit reach their remotes at different times and cannot share requests, so small objects
/// must be read concurrently. The size is known only from the response, so a large object is read twice.
async fn get_body_with_permit<K: Compact>(client: &Client, object: &K) -> Result<(Vec<u8>, Permit), kube::Error> {
    let namespace = get_namespace(object);
    let api = get_scoped_api::<K>(client, Some(namespace));

    let permit = FULL_OBJECT_SEMAPHORE.acquire(&namespace.into(), 1).await;
    let body = get_body(&api, &object.name_any()).await?;
    if body.len() <= MAX_SMALL_OBJECT_BYTES {
        return Ok((body, permit));
    }
    drop(body);
    drop(permit);

    let permit = FULL_OBJECT_SEMAPHORE.acquire(&namespace.into(), LARGE_OBJECT_PERMITS).await;
    Ok((get_body(&api, &object.name_any()).await?, permit))
}

/// Lists the objects that match `params`, omitting invalid objects.
pub async fn list_compact<K: Compact>(api: &Api<K>, params: &ListParams) -> Result<Vec<K>, kube::Error> {
    let objects = list_maybe_invalid(api, params).await?;
    Ok(objects.into_iter().filter_map(|object| require_valid(object).ok()).collect())
}

pub async fn list_maybe_invalid<K: Compact>(
    api: &Api<K>,
    params: &ListParams,
) -> Result<Vec<MaybeInvalid<K>>, kube::Error> {
    let mut objects = Vec::new();
    for_each_object(api, params, |object| objects.push(object)).await?;
    Ok(objects)
}

/// Calls `on_object` for each listed object as it arrives. Returns the list's resource version.
pub async fn for_each_object<K: Compact>(
    api: &Api<K>,
    params: &ListParams,
    mut on_object: impl FnMut(MaybeInvalid<K>),
) -> Result<String, kube::Error> {
    let mut params = params.clone().limit(params.limit.unwrap_or(DEFAULT_PAGE_SIZE));
    loop {
        let _permit = acquire_request_permit(api).await;
        let metadata = run_with_timeout(read_page(api, &params, &mut on_object)).await?;

        params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(metadata.resource_version.unwrap_or_default());
        }
    }
}

async fn read_page<K: Compact>(
    api: &Api<K>,
    params: &ListParams,
    on_object: &mut impl FnMut(MaybeInvalid<K>),
) -> Result<ListMeta, kube::Error> {
    #[derive(Deserialize)]
    struct Envelope {
        metadata: ListMeta,
    }

    let request = Request::new(api.resource_url()).list(params).map_err(kube::Error::BuildRequest)?;
    let client = api.clone().into_client();
    let mut response = pin!(client.request_stream(request).await?);

    let mut splitter = ListSplitter::default();
    loop {
        let chunk = response.fill_buf().await.map_err(kube::Error::ReadEvents)?;
        if chunk.is_empty() {
            break;
        }
        splitter.push_chunk(chunk, |item| parse_compact(item).map(&mut *on_object))?;

        let chunk_length = chunk.len();
        response.consume_unpin(chunk_length);
    }

    let envelope: Envelope = serde_json::from_slice(&splitter.into_envelope()).map_err(kube::Error::SerdeError)?;
    Ok(envelope.metadata)
}

pub(super) async fn get_body<K: NamespacedObject>(api: &Api<K>, name: &str) -> Result<Vec<u8>, kube::Error> {
    send_request(api, Request::new(api.resource_url()).get(name, &Default::default())).await
}

/// Fails if `object` is invalid. The error wraps a `Failure`, which `to_unavailable_failure` unwraps.
pub(super) fn require_valid<K: NamespacedObject>(object: MaybeInvalid<K>) -> Result<K, kube::Error> {
    match object {
        MaybeInvalid::Valid(object) => Ok(object),
        MaybeInvalid::Invalid(object) => {
            let failure = to_invalid_object_failure(&K::kind(&()), &object);
            Err(kube::Error::Service(failure.into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::http::StatusCode;
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::{
        api::Repo,
        error::Reason,
        k8s::to_unavailable_failure,
        operator::client::mock_server::{create_invalid_repo, create_list_response, create_mock_client},
    };

    fn create_repo(uid: &str) -> Value {
        json!({"metadata": {"namespace": "team", "name": "app", "uid": uid}, "spec": {"url": "u"}})
    }

    fn create_api(response: (StatusCode, Value)) -> Api<Repo> {
        Api::namespaced(create_mock_client(move |_, _, _| response.clone()), "team")
    }

    #[tokio::test]
    async fn get_compact_returns_none_for_missing_object() {
        let api = create_api((StatusCode::NOT_FOUND, json!({"status": "Failure", "reason": "NotFound", "code": 404})));
        assert!(get_compact(&api, "app").await.unwrap().is_none());
    }

    #[tokio::test]
    async fn get_compact_fails_for_invalid_object() {
        let api = create_api((StatusCode::OK, create_invalid_repo("app")));

        let error = get_compact(&api, "app").await.unwrap_err();
        assert_eq!(to_unavailable_failure(error).reason, Reason::Unreadable);
    }

    #[tokio::test]
    async fn get_full_returns_none_for_recreated_object() {
        let client = create_api((StatusCode::OK, create_repo("new"))).into_client();
        let old_repo: Repo = from_value(create_repo("old")).unwrap();

        assert!(get_full(&client, &old_repo).await.unwrap().is_none());
    }

    #[tokio::test]
    async fn list_compact_omits_invalid_object() {
        let api = create_api(create_list_response(&[create_invalid_repo("invalid"), create_repo("1")]));

        let repos = list_compact(&api, &ListParams::default()).await.unwrap();
        assert_eq!(repos.iter().map(Repo::name_any).collect::<Vec<_>>(), ["app"]);
    }
}
