//! Starts the informers, reconcilers and background tasks for one namespace, or for the whole cluster.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use kube::{
    ResourceExt,
    runtime::{
        applier,
        controller::{self, Action},
    },
};

use super::{invalid_objects, namespace_deletion, repo, repo_import, run, run_template};
use crate::{
    k8s::{self, NamespacedObject, get_namespace},
    operator::{
        cache::{self, ClusterCache, ObjectCache},
        context::Operator,
    },
};

/// kube's `concurrency` value for no limit on the number of objects that are reconciled concurrently.
const UNLIMITED_CONCURRENCY: u16 = 0;
const REPO_IMPORT_CONCURRENCY: u16 = 8;
const CLEANUP_INTERVAL: Duration = Duration::from_secs(60);
const ERROR_REQUEUE_DELAY: Duration = Duration::from_secs(2);

/// The cache, and the in-memory state that each controller keeps between reconciles.
struct ControllerContext {
    cluster_cache: Arc<ClusterCache>,
    repo_state: repo::ControllerState,
    run_state: run::ControllerState,
    template_state: run_template::ControllerState,
}

type ReconcileFn<K> = fn(Arc<K>, Arc<ControllerContext>) -> BoxFuture<'static, Result<Action, kube::Error>>;

/// Starts the controllers for `namespace`, or for all namespaces if `namespace` is `None`.
pub fn start_controllers(operator: &Arc<Operator>, namespace: Option<&str>) -> Arc<ClusterCache> {
    let cluster_cache = Arc::new(ClusterCache::new(operator.clone(), namespace));
    let context = Arc::new(ControllerContext {
        cluster_cache: cluster_cache.clone(),
        repo_state: Default::default(),
        run_state: Default::default(),
        template_state: Default::default(),
    });

    context.spawn_controller(&cluster_cache.repos, UNLIMITED_CONCURRENCY, |repo, context| {
        async move { repo::reconcile(repo, &context.cluster_cache, &context.repo_state).await }.boxed()
    });
    context.spawn_controller(&cluster_cache.repo_imports, REPO_IMPORT_CONCURRENCY, |repo_import, context| {
        async move { repo_import::reconcile(repo_import, &context.cluster_cache).await }.boxed()
    });
    context.spawn_controller(&cluster_cache.runs, UNLIMITED_CONCURRENCY, |run, context| {
        async move { run::reconcile(run, &context.cluster_cache, &context.run_state).await }.boxed()
    });
    context.spawn_controller(&cluster_cache.templates, UNLIMITED_CONCURRENCY, |template, context| {
        async move {
            run_template::reconcile(template, &context.cluster_cache, &context.repo_state, &context.template_state)
                .await
        }
        .boxed()
    });
    cache::start_informers(&cluster_cache);

    operator.supervisor.spawn("the controller state cleanup", context.run_cleanup_loop());
    operator.supervisor.spawn("the invalid object reporter", invalid_objects::run_report_loop(cluster_cache.clone()));
    // Not supervised, because this task returns immediately for a cluster-wide cache.
    tokio::spawn(namespace_deletion::poll_namespace_deletion(cluster_cache.clone()));

    cluster_cache
}

impl ControllerContext {
    fn spawn_controller<K: NamespacedObject>(
        self: &Arc<Self>,
        object_cache: &ObjectCache<K>,
        concurrency: u16,
        reconcile: ReconcileFn<K>,
    ) {
        let reconcile_if_leader = move |object, context: Arc<Self>| {
            if context.cluster_cache.can_reconcile() {
                catch_panic(reconcile(object, context)).boxed()
            } else {
                std::future::ready(Ok(Action::await_change())).boxed()
            }
        };

        let requests = object_cache.create_reconcile_queue().map(Ok::<_, !>);
        let config = controller::Config::default().concurrency(concurrency);
        let results =
            applier(reconcile_if_leader, error_policy, self.clone(), object_cache.store.clone(), requests, config);
        self.cluster_cache.operator.supervisor.spawn("a reconciler", results.for_each(async |_| {}));
    }

    /// Periodically drops the in-memory state of objects that no longer need it.
    async fn run_cleanup_loop(self: Arc<Self>) {
        loop {
            tokio::time::sleep(CLEANUP_INTERVAL).await;
            self.repo_state.remove_deleted_repos(&self.cluster_cache);
            self.template_state.remove_deleted_templates(&self.cluster_cache);
            self.run_state.remove_expired_backoffs();
        }
    }
}

/// Converts a panic in `reconciliation` to an error, so that one object cannot terminate the controller.
async fn catch_panic(reconciliation: impl Future<Output = Result<Action, kube::Error>>) -> Result<Action, kube::Error> {
    AssertUnwindSafe(reconciliation)
        .catch_unwind()
        .await
        .unwrap_or_else(|_| Err(kube::Error::Service("the reconciler panicked".into())))
}

fn error_policy<K: NamespacedObject>(object: Arc<K>, error: &kube::Error, _: Arc<ControllerContext>) -> Action {
    let is_cache_stale = k8s::is_stale_object_error(error);
    if !is_cache_stale {
        let kind = K::kind(&());
        let namespace = get_namespace(&*object);
        let name = object.name_any();
        tracing::warn!(kind = &*kind, namespace, name, error = k8s::describe_error(error), "could not reconcile");
    }
    Action::requeue(ERROR_REQUEUE_DELAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn catch_panic_converts_panic_to_error() {
        let reconciliation = async { Ok(Action::requeue(Duration::from_secs("not a number".parse().unwrap()))) };

        let error = catch_panic(reconciliation).await.unwrap_err();
        assert!(k8s::describe_error(&error).contains("panicked"));
    }
}
