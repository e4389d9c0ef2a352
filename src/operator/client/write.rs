//! Conditional writes. The API server responds with the whole object, of which at most the compact form is parsed.

use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    core::Request,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    compact::{Compact, parse_compact},
    read::{get_body, require_valid},
    transport::send_request,
};
use crate::{
    api::REPO_FINALIZER,
    k8s::{NamespacedObject, build_delete_params, get_namespace, get_scoped_api, lenient::MaybeInvalid},
};

const FIELD_MANAGER: &str = "vitrine";

/// Builds a JSON patch that sets the field at `path`, and fails with a conflict if `object` has changed since it was
/// read.
fn build_conditional_patch(object: &impl Resource, path: &str, value: Value) -> Result<Patch<()>, kube::Error> {
    let operations = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": object.meta().resource_version},
        {"op": "add", "path": path, "value": value},
    ]);
    Ok(Patch::Json(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?))
}

/// Sets the field at `path` unless `object` has changed, and returns the compact form of the result.
pub async fn set_field<K: Compact>(client: &Client, object: &K, path: &str, value: Value) -> Result<K, kube::Error> {
    let api = get_scoped_api::<K>(client, Some(get_namespace(object)));
    let patch = build_conditional_patch(object, path, value)?;
    let request = Request::new(api.resource_url()).patch(&object.name_any(), &build_patch_params(), &patch);

    require_valid(parse_compact(&send_request(&api, request).await?)?)
}

/// Replaces the status unless `object` has changed, and returns the compact form of the result.
pub async fn set_status<K: Compact>(client: &Client, object: &K, status: &impl Serialize) -> Result<K, kube::Error> {
    let api = get_scoped_api::<K>(client, Some(get_namespace(object)));
    let status = serde_json::to_value(status).map_err(kube::Error::SerdeError)?;
    let patch = build_conditional_patch(object, "/status", status)?;
    let request =
        Request::new(api.resource_url()).patch_subresource("status", &object.name_any(), &build_patch_params(), &patch);

    require_valid(parse_compact(&send_request(&api, request).await?)?)
}

/// Merges `status` into an object's status, unless the object has changed since `metadata` was read. The object may be
/// invalid.
pub async fn merge_status<K: NamespacedObject>(
    client: &Client,
    metadata: &ObjectMeta,
    status: Value,
) -> Result<(), kube::Error> {
    let api = get_scoped_api::<K>(client, metadata.namespace.as_deref());
    let name = metadata.name.as_deref().unwrap_or_default();
    let patch = Patch::Merge(json!({"metadata": {"resourceVersion": metadata.resource_version}, "status": status}));
    let request = Request::new(api.resource_url()).patch_subresource("status", name, &build_patch_params(), &patch);

    send_request(&api, request).await.map(drop)
}

/// Removes Vitrine's finalizer from an object, unless the object has changed since `metadata` was read. The object may
/// be invalid.
pub async fn remove_finalizer<K: NamespacedObject>(client: &Client, metadata: &ObjectMeta) -> Result<(), kube::Error> {
    #[derive(Deserialize)]
    struct PartialObject {
        metadata: PartialMetadata,
    }

    #[derive(Deserialize)]
    struct PartialMetadata {
        #[serde(default)]
        finalizers: Vec<String>,
    }

    let api = get_scoped_api::<K>(client, metadata.namespace.as_deref());
    let name = metadata.name.as_deref().unwrap_or_default();

    // The compact form of an invalid object omits other controllers' finalizers, so they are read again.
    let current: PartialObject =
        serde_json::from_slice(&get_body(&api, name).await?).map_err(kube::Error::SerdeError)?;

    let mut finalizers = current.metadata.finalizers;
    finalizers.retain(|finalizer| finalizer != REPO_FINALIZER);
    let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": finalizers}});
    let request = Request::new(api.resource_url()).patch(name, &build_patch_params(), &Patch::Merge(patch));

    send_request(&api, request).await.map(drop)
}

/// Creates `object` with strict field validation, so that a misspelled field in a template is an error.
pub async fn create_object<K: Compact>(api: &Api<K>, object: &impl Serialize) -> Result<MaybeInvalid<K>, kube::Error> {
    let body = serde_json::to_vec(object).map_err(kube::Error::SerdeError)?;
    let uri = format!("{}?fieldValidation=Strict&fieldManager={FIELD_MANAGER}", api.resource_url());
    let request = axum::http::Request::post(uri).header("content-type", "application/json").body(body);
    let request = request.map_err(kube::core::request::Error::BuildRequest);

    parse_compact(&send_request(api, request).await?)
}

/// Deletes `object`. A UID precondition protects a newer object with the same name.
pub async fn delete_object<K: NamespacedObject>(client: &Client, object: &K) -> Result<(), kube::Error> {
    let api = get_scoped_api::<K>(client, Some(get_namespace(object)));
    let params = build_delete_params(object);

    send_request(&api, Request::new(api.resource_url()).delete(&object.name_any(), &params)).await.map(drop)
}

fn build_patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

#[cfg(test)]
mod tests {
    use axum::http::StatusCode;
    use serde_json::from_value;

    use super::*;
    use crate::{api::Repo, operator::client::mock_server::create_mock_client};

    fn create_repo_json() -> Value {
        let metadata = json!({"namespace": "team", "name": "app", "uid": "1", "resourceVersion": "7"});
        json!({"metadata": metadata, "spec": {"url": "u"}})
    }

    fn create_repo() -> Repo {
        from_value(create_repo_json()).unwrap()
    }

    #[tokio::test]
    async fn set_status_is_conditional_on_resource_version() {
        let client = create_mock_client(|_, uri, patch| {
            assert!(uri.path().ends_with("/namespaces/team/repos/app/status"), "{uri}");
            assert_eq!(patch[0], json!({"op": "replace", "path": "/metadata/resourceVersion", "value": "7"}));
            (StatusCode::OK, create_repo_json())
        });

        set_status(&client, &create_repo(), &json!({})).await.unwrap();
    }

    #[tokio::test]
    async fn delete_object_is_conditional_on_uid() {
        let client = create_mock_client(|_, _, options| {
            assert_eq!(options["preconditions"]["uid"], "1");
            (StatusCode::OK, json!({}))
        });

        delete_object(&client, &create_repo()).await.unwrap();
    }
}
