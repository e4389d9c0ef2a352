//! A Kubernetes client that is bound to one namespace, with the reads, writes and watches that commands share.

use std::{fmt::Display, future::ready, pin::pin, time::Duration};

use anyhow::{Result, anyhow};
use futures::{Stream, StreamExt, TryStreamExt};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use serde::Serialize;
use serde_json::json;

use super::error::{build_not_found_error, format_error_chain};
use crate::{
    cli::{
        binary_name::get_binary_name,
        output::{Applied, ApplyOutcome, print_note},
    },
    k8s::{NamespacedObject, build_delete_params, lenient::MaybeInvalid, to_invalid_object_failure},
    util::text::to_single_line,
};

pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    /// The flags that select this cluster and namespace, each with a leading space.
    global_flags: String,
}

impl Cluster {
    pub fn new(client: Client, namespace: String, global_flags: String) -> Self {
        Self { client, namespace, global_flags }
    }

    /// Formats a `vitrine` command with `arguments` that targets this cluster and namespace, to suggest to the user.
    pub fn format_command(&self, arguments: impl Display) -> String {
        format!("{} {arguments}{}", get_binary_name(), self.global_flags)
    }

    pub fn build_api<K: NamespacedObject>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Returns the authenticated user's name, or `None` if the SelfSubjectReview fails.
    pub async fn get_username(&self) -> Option<String> {
        let api = Api::<SelfSubjectReview>::all(self.client.clone());
        let review = api.create(&PostParams::default(), &SelfSubjectReview::default()).await.ok()?;
        review.status?.user_info?.username
    }

    pub async fn list<K: NamespacedObject>(&self) -> Result<Vec<K>> {
        self.list_with_params(&ListParams::default()).await
    }

    pub async fn list_with_params<K: NamespacedObject>(&self, params: &ListParams) -> Result<Vec<K>> {
        Ok(list_valid_objects(&self.build_api(), params).await?)
    }

    /// Fails with an error that suggests similar names if the object does not exist.
    pub async fn get<K: NamespacedObject>(&self, name: &str) -> Result<K> {
        if let Some(object) = self.build_api::<MaybeInvalid<K>>().get_opt(name).await? {
            return require_valid_object(object);
        }

        let list_result = self.build_api::<K>().list_metadata(&ListParams::default()).await;
        let known_names = list_result.into_iter().flat_map(|list| list.items).filter_map(|item| item.metadata.name);
        Err(build_not_found_error::<K>(name, &self.namespace, known_names))
    }

    pub async fn create<K: NamespacedObject + Serialize>(&self, object: &K) -> Result<K> {
        Ok(self.build_api().create(&PostParams::default(), object).await?)
    }

    /// Applies a JSON merge patch to the object `name`.
    pub async fn merge_patch<K: NamespacedObject>(&self, name: &str, patch: serde_json::Value) -> Result<K> {
        Ok(self.build_api().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?)
    }

    /// Creates `desired` if there is no `current` object, or replaces the spec of `current` if the specs differ.
    pub async fn apply_spec<K: NamespacedObject + Serialize, S: PartialEq + Serialize>(
        &self,
        current: Option<K>,
        desired: &K,
        get_spec: fn(&K) -> &S,
    ) -> Result<Applied<K>> {
        let Some(current) = current else {
            return Ok(Applied { object: self.create(desired).await?, outcome: ApplyOutcome::Created });
        };
        if get_spec(&current) == get_spec(desired) {
            return Ok(Applied { object: current, outcome: ApplyOutcome::Unchanged });
        }

        let object = self.replace_spec(&current, get_spec(desired)).await?;
        Ok(Applied { object, outcome: ApplyOutcome::Configured })
    }

    /// Replaces the spec of `object`. Fails if the object's generation has changed since `object` was read.
    async fn replace_spec<K: NamespacedObject>(&self, object: &K, spec: &impl Serialize) -> Result<K> {
        let operations = serde_json::from_value(json!([
            {"op": "test", "path": "/metadata/generation", "value": object.meta().generation},
            {"op": "replace", "path": "/spec", "value": spec},
        ]))?;
        let patch = Patch::<()>::Json(operations);

        Ok(self.build_api().patch(&object.name_any(), &PatchParams::default(), &patch).await?)
    }

    /// Deletes `object` with a UID precondition, so that a newer object of the same name is never deleted.
    pub async fn delete<K: NamespacedObject>(&self, object: &K) -> Result<()> {
        let name = object.meta().name.as_deref().unwrap_or_default();
        self.build_api::<K>().delete_opt(name, &build_delete_params(object)).await?;
        Ok(())
    }

    /// Streams each state of `object`, and `None` once the object is deleted.
    /// Reconnects after a connection error, and yields an error on HTTP 401 or 403.
    pub fn watch<K: NamespacedObject>(&self, object: &K) -> impl Stream<Item = Result<Option<K>>> + Send + use<K> {
        let name = object.meta().name.clone().unwrap_or_default();
        let uid = object.uid();

        let events = watcher::watch_object(self.build_api::<MaybeInvalid<K>>(), &name).default_backoff();
        events.filter_map(move |event| {
            ready(match event {
                Ok(Some(object)) if object.meta().uid == uid => Some(require_valid_object(object).map(Some)),
                Ok(_) => Some(Ok(None)),
                Err(error) => handle_watch_error(error).map(Err),
            })
        })
    }

    /// Watches `object` until `check` returns `Some`, and returns that value, or `None` after `timeout`.
    /// `check` receives `None` once the object is deleted.
    pub async fn wait_until<K: NamespacedObject, T>(
        &self,
        object: &K,
        timeout: Duration,
        check: impl Fn(Option<K>) -> Option<T>,
    ) -> Result<Option<T>> {
        let mut results = pin!(self.watch(object).try_filter_map(|state| ready(Ok(check(state)))));
        tokio::time::timeout(timeout, results.try_next()).await.unwrap_or(Ok(None))
    }
}

/// Returns the error if it is fatal, or `None` if the watch should retry.
fn handle_watch_error(error: watcher::Error) -> Option<anyhow::Error> {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
        | watcher::Error::WatchError(status)
            if matches!(status.code, 401 | 403) =>
        {
            Some(kube::Error::Api(status).into())
        }
        watcher::Error::WatchError(_) => None,
        error => {
            let cause = format_error_chain(&error.into());
            print_note(format_args!("lost the connection to the cluster, retrying: {cause}"));
            None
        }
    }
}

/// Lists objects, and skips with a warning each object that cannot be deserialized.
pub async fn list_valid_objects<K: NamespacedObject>(
    api: &Api<MaybeInvalid<K>>,
    params: &ListParams,
) -> Result<Vec<K>, kube::Error> {
    let mut objects = Vec::new();
    for object in api.list(params).await? {
        match object {
            MaybeInvalid::Valid(object) => objects.push(object),
            MaybeInvalid::Invalid(object) => {
                let name = object.metadata.name.unwrap_or_default();
                print_note(format_args!("skipped {} {name}: {}", K::kind(&()), to_single_line(&object.cause)));
            }
        }
    }
    Ok(objects)
}

fn require_valid_object<K: NamespacedObject>(object: MaybeInvalid<K>) -> Result<K> {
    match object {
        MaybeInvalid::Valid(object) => Ok(object),
        MaybeInvalid::Invalid(object) => {
            let failure = to_invalid_object_failure(&K::kind(&()), &object);
            Err(anyhow!("{}; edit or delete the object with kubectl", to_single_line(&failure.message)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_watch_error(status_code: u16) -> watcher::Error {
        watcher::Error::WatchError(serde_json::from_value(json!({"code": status_code})).unwrap())
    }

    #[test]
    fn watch_fails_on_authentication_or_authorization_error() {
        for status_code in [401, 403] {
            assert!(handle_watch_error(build_watch_error(status_code)).is_some(), "{status_code}");
        }
    }

    #[test]
    fn watch_retries_on_expired_resource_version() {
        assert!(handle_watch_error(build_watch_error(410)).is_none());
    }
}
