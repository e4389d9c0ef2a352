//! Watches the GitHosts in the operator's namespace, and publishes the valid ones in `Operator::git_hosts`.

use std::{pin::pin, sync::Arc};

use futures::StreamExt;
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, reflector, watcher},
};

use crate::{
    api::GitHost,
    k8s::{self, lenient::MaybeInvalid},
    operator::{cache::ClusterCache, context::Operator},
};

/// Identifies one version of a GitHost's spec. A status write does not change it.
#[derive(PartialEq)]
struct SpecVersion {
    uid: Option<String>,
    generation: Option<i64>,
}

pub async fn watch_git_hosts(operator: Arc<Operator>, cluster_caches: Arc<[Arc<ClusterCache>]>) {
    let api = k8s::get_scoped_api::<MaybeInvalid<GitHost>>(&operator.client, Some(&operator.config.namespace));
    let (store, writer) = reflector::store();
    let mut events = pin!(watcher(api, Default::default()).default_backoff().reflect(writer));

    while let Some(event) = events.next().await {
        match event {
            Err(error) => tracing::warn!(kind = "GitHost", %error, "a watch failed and will be retried"),
            // The store is incomplete until the initial list has finished.
            Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => {}
            Ok(_) => publish_hosts(&operator, &cluster_caches, list_valid_hosts(&store.state())),
        }
    }
}

/// Requeues every object after a GitHost has changed. Each reconciler checks whether the change affects its object.
pub fn enqueue_all_objects(cluster_caches: &[Arc<ClusterCache>]) {
    for cluster_cache in cluster_caches {
        cluster_cache.enqueue_all();
    }
}

/// Returns the valid GitHosts among `objects`, sorted by name.
fn list_valid_hosts(objects: &[Arc<MaybeInvalid<GitHost>>]) -> Vec<Arc<GitHost>> {
    let mut hosts = Vec::new();
    for object in objects {
        if let MaybeInvalid::Valid(host) = &**object {
            hosts.push(Arc::new(host.clone()));
        }
    }
    hosts.sort_by_key(|host| host.name_any());
    hosts
}

fn publish_hosts(operator: &Operator, cluster_caches: &[Arc<ClusterCache>], hosts: Vec<Arc<GitHost>>) {
    let new_versions = list_spec_versions(&hosts);
    let previous_hosts = operator.git_hosts.send_replace(Some(hosts));

    if let Some(previous_hosts) = previous_hosts
        && list_spec_versions(&previous_hosts) != new_versions
    {
        enqueue_all_objects(cluster_caches);
    }
}

fn list_spec_versions(hosts: &[Arc<GitHost>]) -> Vec<SpecVersion> {
    hosts.iter().map(|host| SpecVersion { uid: host.uid(), generation: host.metadata.generation }).collect()
}
