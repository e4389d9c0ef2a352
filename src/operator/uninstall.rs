//! The chart's uninstall hooks. Without the operator, a Repo with Vitrine's finalizer cannot be deleted. Without the
//! CSI driver, a pod with a node cache volume cannot be deleted.

use std::time::Duration;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, ObjectMeta},
};

use super::{client, controllers::repo};
use crate::{
    api::{Repo, is_node_cache_volume},
    k8s::{self, lenient::MaybeInvalid},
};

const POD_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Identifies the operator that is being uninstalled. While its pods run, they add the finalizer again.
pub struct UninstallTarget<'a> {
    pub namespace: &'a str,
    pub pod_selector: &'a str,
    pub deployment_name: Option<&'a str>,
}

impl UninstallTarget<'_> {
    /// Returns true if the Deployment exists and is not being deleted. Argo CD runs the hook even when it deletes an
    /// Application without the Application's resources.
    async fn is_deployment_retained(&self, client: &Client) -> Result<bool, kube::Error> {
        let Some(name) = self.deployment_name else { return Ok(false) };

        let api = Api::<Deployment>::namespaced(client.clone(), self.namespace);
        let deployment = api.get_metadata_opt(name).await?;
        Ok(deployment.is_some_and(|deployment| deployment.metadata.deletion_timestamp.is_none()))
    }

    async fn wait_for_pod_deletion(&self, client: &Client) -> Result<(), kube::Error> {
        let api = Api::<Pod>::namespaced(client.clone(), self.namespace);
        let params = ListParams::default().labels(self.pod_selector);

        while !api.list_metadata(&params).await?.items.is_empty() {
            tokio::time::sleep(POD_POLL_INTERVAL).await;
        }
        Ok(())
    }
}

/// Waits until the pods of `target` are deleted, and then removes Vitrine's finalizer from all Repos in `namespaces`.
/// Returns the number of updated Repos, or `None` if the Deployment of `target` is not being deleted.
pub async fn remove_repo_finalizers(
    client: &Client,
    namespaces: &[String],
    target: Option<UninstallTarget<'_>>,
) -> anyhow::Result<Option<usize>> {
    if let Some(target) = target {
        if target.is_deployment_retained(client).await? {
            return Ok(None);
        }
        target.wait_for_pod_deletion(client).await?;
    }

    let mut updated_count = 0;
    for namespace in k8s::iter_scopes(namespaces) {
        updated_count += remove_finalizers_in_scope(client, namespace).await?;
    }
    Ok(Some(updated_count))
}

/// Repeats until no Repo in `namespace` has the finalizer. Returns the number of updated Repos.
async fn remove_finalizers_in_scope(client: &Client, namespace: Option<&str>) -> Result<usize, kube::Error> {
    let mut updated_count = 0;
    loop {
        let repos = list_repos_with_finalizer(client, namespace).await?;
        if repos.is_empty() {
            return Ok(updated_count);
        }

        for metadata in repos {
            match client::remove_finalizer::<Repo>(client, &metadata).await {
                Ok(()) => updated_count += 1,
                Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// Returns the metadata of each Repo that has the finalizer, whether or not the Repo is valid.
async fn list_repos_with_finalizer(client: &Client, namespace: Option<&str>) -> Result<Vec<ObjectMeta>, kube::Error> {
    let api = k8s::get_scoped_api::<Repo>(client, namespace);

    let mut repos = Vec::new();
    client::for_each_object(&api, &ListParams::default(), |repo| {
        if repo::has_finalizer(repo.meta()) {
            repos.push(repo.meta().clone());
        }
    })
    .await?;
    Ok(repos)
}

/// Returns `namespace/name` for each pod that has a node cache volume. Finished pods are omitted, because their volumes
/// are already unmounted.
pub async fn list_node_cache_pods(client: &Client, namespaces: &[String]) -> anyhow::Result<Vec<String>> {
    let params = ListParams::default().fields(client::UNFINISHED_POD_SELECTOR);

    let mut pod_names = Vec::new();
    for namespace in k8s::iter_scopes(namespaces) {
        let api = k8s::get_scoped_api::<Pod>(client, namespace);
        client::for_each_object(&api, &params, |pod| {
            if let MaybeInvalid::Valid(pod) = pod
                && has_node_cache_volume(&pod)
            {
                pod_names.push(format!("{}/{}", k8s::get_namespace(&pod), pod.name_any()));
            }
        })
        .await?;
    }
    Ok(pod_names)
}

fn has_node_cache_volume(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).any(is_node_cache_volume)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use axum::http::{Method, StatusCode};
    use parking_lot::Mutex;
    use serde_json::json;

    use super::*;
    use crate::{
        api::REPO_FINALIZER,
        operator::client::mock_server::{create_invalid_repo, create_list_response, create_mock_client},
    };

    #[tokio::test]
    async fn uninstall_removes_only_own_finalizer_from_invalid_repo() {
        let repo = Arc::new(Mutex::new(create_invalid_repo("broken")));
        repo.lock()["metadata"]["finalizers"] = json!([REPO_FINALIZER, "example.com/other"]);
        let stored_repo = repo.clone();
        let client = create_mock_client(move |method, uri, patch| {
            let mut repo = stored_repo.lock();
            if uri.path().ends_with("/repos") {
                return create_list_response(std::slice::from_ref(&repo));
            }
            if method == Method::PATCH {
                repo["metadata"]["finalizers"] = patch["metadata"]["finalizers"].clone();
            }
            (StatusCode::OK, repo.clone())
        });

        assert_eq!(remove_repo_finalizers(&client, &[], None).await.unwrap(), Some(1));
        assert_eq!(repo.lock()["metadata"]["finalizers"], json!(["example.com/other"]));
    }

    #[tokio::test]
    async fn uninstall_is_skipped_if_deployment_is_not_being_deleted() {
        let client = create_mock_client(|_, _, _| (StatusCode::OK, json!({"metadata": {"name": "vitrine"}})));
        let target =
            UninstallTarget { namespace: "system", pod_selector: "app=vitrine", deployment_name: Some("vitrine") };

        assert_eq!(remove_repo_finalizers(&client, &[], Some(target)).await.unwrap(), None);
    }

    #[tokio::test]
    async fn list_node_cache_pods_omits_pod_with_other_volumes() {
        let client = create_mock_client(|_, _, _| {
            let create_pod = |name: &str, driver: &str| {
                let spec = json!({"containers": [], "volumes": [{"name": "data", "csi": {"driver": driver}}]});
                json!({"metadata": {"namespace": "team", "name": name}, "spec": spec})
            };
            create_list_response(&[create_pod("cached", crate::api::CSI_DRIVER), create_pod("other", "example.com")])
        });

        assert_eq!(list_node_cache_pods(&client, &[]).await.unwrap(), ["team/cached"]);
    }
}
