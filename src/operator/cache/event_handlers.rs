//! Watch event handlers. Each handler updates the indexes for one kind, and enqueues the objects that the change
//! affects.

use std::collections::BTreeSet;

use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::ResourceExt;

use super::{cluster_cache::ClusterCache, index::NamespaceIndex};
use crate::{
    api::{ImportStatus, Phase, RUN_LABEL, Repo, RepoImport, Run, RunTemplate},
    k8s::{get_namespace, is_import_active},
};

pub struct ObjectChange<'a, K> {
    /// The latest known version: `new`, or `old` if the object was deleted.
    pub object: &'a K,
    /// `None` if the object was added.
    pub old: Option<&'a K>,
    /// `None` if the object was deleted.
    pub new: Option<&'a K>,
}

pub fn handle_repo_change(cluster_cache: &ClusterCache, index: &mut NamespaceIndex, change: ObjectChange<Repo>) {
    let ObjectChange { object, old, new } = change;
    let namespace = get_namespace(object);
    let name = object.name_any();

    index.repos_by_secret.replace_keys(&name, iter_secret_names(old), iter_secret_names(new));
    cluster_cache.repos.enqueue(namespace, &name);

    if old.map(Repo::get_probe_key) == new.map(Repo::get_probe_key) {
        return;
    }

    for import_name in index.import_graph.iter_repo_imports_referencing(&name) {
        cluster_cache.repo_imports.enqueue(namespace, import_name);
    }
    for target in index.import_graph.iter_imports(&name) {
        cluster_cache.repos.enqueue(namespace, target);
    }
    for importer in index.import_graph.iter_importers(&name) {
        enqueue_repo_runs(cluster_cache, index, namespace, importer);
    }
    enqueue_repo_runs(cluster_cache, index, namespace, &name);
    enqueue_watching_templates(cluster_cache, index, namespace, &name);
}

fn iter_secret_names(repo: Option<&Repo>) -> impl Iterator<Item = &str> {
    repo.into_iter().flat_map(|repo| repo.spec.iter_secret_names())
}

pub fn handle_import_change(
    cluster_cache: &ClusterCache,
    index: &mut NamespaceIndex,
    change: ObjectChange<RepoImport>,
) {
    let namespace = get_namespace(change.object);
    cluster_cache.repo_imports.enqueue(namespace, &change.object.name_any());

    let old = change.old.filter(|repo_import| is_import_active(repo_import));
    let new = change.new.filter(|repo_import| is_import_active(repo_import));
    if old.map(|repo_import| &repo_import.spec) == new.map(|repo_import| &repo_import.spec) {
        return;
    }

    if let Some(old) = old {
        index.import_graph.remove(old);
    }
    if let Some(new) = new {
        index.import_graph.insert(new);
    }

    for repo_import in old.into_iter().chain(new) {
        let consumer = &repo_import.spec.repo_ref.name;
        let target = &repo_import.spec.target_ref.name;

        for duplicate_name in index.import_graph.iter_repo_imports_between(consumer, target) {
            cluster_cache.repo_imports.enqueue(namespace, duplicate_name);
        }
        cluster_cache.repos.enqueue(namespace, consumer);
        cluster_cache.repos.enqueue(namespace, target);
        enqueue_repo_runs(cluster_cache, index, namespace, consumer);
        enqueue_watching_templates(cluster_cache, index, namespace, target);
    }
}

pub fn handle_run_change(cluster_cache: &ClusterCache, index: &mut NamespaceIndex, change: ObjectChange<Run>) {
    let ObjectChange { object, old, new } = change;
    let namespace = get_namespace(object);
    let name = object.name_any();

    let old_repos = collect_used_repo_names(old);
    let new_repos = collect_used_repo_names(new);
    index.runs_by_repo.replace_keys(&name, old_repos.iter().copied(), new_repos.iter().copied());
    cluster_cache.runs.enqueue(namespace, &name);

    let old_template = old.and_then(Run::get_triggering_template);
    let new_template = new.and_then(Run::get_triggering_template);
    index.runs_by_template.replace_keys(&name, old_template, new_template);
    if let Some(template) = new_template.or(old_template) {
        cluster_cache.templates.enqueue(namespace, template);
    }

    // A Repo's status includes the results of its Runs' requests to the remote.
    if old.and_then(get_phase_and_imports) != new.and_then(get_phase_and_imports) {
        for repo in old_repos.union(&new_repos) {
            cluster_cache.repos.enqueue(namespace, repo);
        }
    }
}

/// Returns the names of the Repos that `run` uses. A finished Run uses no Repo.
fn collect_used_repo_names(run: Option<&Run>) -> BTreeSet<&str> {
    let unfinished_run = run.filter(|run| !run.get_phase().is_finished());
    unfinished_run.into_iter().flat_map(Run::get_repo_names).map(|name| &**name).collect()
}

fn get_phase_and_imports(run: &Run) -> Option<(Phase, &[ImportStatus])> {
    let status = run.status.as_ref()?;
    Some((status.phase, &status.imports))
}

pub fn handle_template_change(
    cluster_cache: &ClusterCache,
    index: &mut NamespaceIndex,
    change: ObjectChange<RunTemplate>,
) {
    let ObjectChange { object, old, new } = change;
    let namespace = get_namespace(object);
    let name = object.name_any();

    let old_repo = old.and_then(get_watched_repo_name);
    let new_repo = new.and_then(get_watched_repo_name);
    index.templates_by_repo.replace_keys(&name, old_repo, new_repo);
    cluster_cache.templates.enqueue(namespace, &name);

    // The Repo is probed at the shortest interval of the templates that watch it.
    let has_spec_changed = old.is_none_or(|old| old.metadata.generation != object.metadata.generation);
    if has_spec_changed && let Some(repo) = new_repo {
        cluster_cache.repos.enqueue(namespace, repo);
    }
}

fn get_watched_repo_name(template: &RunTemplate) -> Option<&str> {
    template.spec.get_watched_repo().map(|name| &**name)
}

pub fn handle_job_change(cluster_cache: &ClusterCache, _: &mut NamespaceIndex, change: ObjectChange<Job>) {
    // A Job has the same name as its Run.
    cluster_cache.runs.enqueue(get_namespace(change.object), &change.object.name_any());
}

pub fn handle_pod_change(cluster_cache: &ClusterCache, index: &mut NamespaceIndex, change: ObjectChange<Pod>) {
    let ObjectChange { object, old, new } = change;

    let old_run = old.and_then(get_run_label);
    let new_run = new.and_then(get_run_label);
    index.pods_by_run.replace_keys(&object.name_any(), old_run, new_run);
    if let Some(run) = new_run.or(old_run) {
        cluster_cache.runs.enqueue(get_namespace(object), run);
    }
}

fn get_run_label(pod: &Pod) -> Option<&str> {
    pod.labels().get(RUN_LABEL).map(String::as_str)
}

fn enqueue_repo_runs(cluster_cache: &ClusterCache, index: &NamespaceIndex, namespace: &str, repo: &str) {
    for run in index.runs_by_repo.get(repo) {
        cluster_cache.runs.enqueue(namespace, run);
    }
}

fn enqueue_watching_templates(cluster_cache: &ClusterCache, index: &NamespaceIndex, namespace: &str, repo: &str) {
    for template in index.templates_by_repo.get(repo) {
        cluster_cache.templates.enqueue(namespace, template);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_run(phase: &str) -> Run {
        let status = json!({"phase": phase, "imports": [{"name": "lib", "path": "/imports/lib"}]});
        let spec = json!({"repoRef": {"name": "app"}, "template": {}});
        serde_json::from_value(json!({"metadata": {"name": "run"}, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn unfinished_run_uses_its_repo_and_imports() {
        assert_eq!(collect_used_repo_names(Some(&create_run("Running"))), BTreeSet::from(["app", "lib"]));
    }

    #[test]
    fn finished_run_uses_no_repo() {
        assert!(collect_used_repo_names(Some(&create_run("Succeeded"))).is_empty());
    }
}
