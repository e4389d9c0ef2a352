//! Informers. Each informer lists and watches one kind, and applies the events to that kind's cache and to the indexes.

use std::{collections::HashMap, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use kube::{
    Resource, ResourceExt,
    api::ListParams,
    runtime::{reflector::ObjectRef, watcher::Event},
};
use serde::Serialize;

use super::{
    cluster_cache::{ClusterCache, INFORMER_COUNT},
    event_handlers::{
        ObjectChange, handle_import_change, handle_job_change, handle_pod_change, handle_repo_change,
        handle_run_change, handle_template_change,
    },
    index::NamespaceIndex,
    list_watch::ListWatch,
    quota::EventSource,
    store::ObjectCache,
};
use crate::{
    api::{RUN_LABEL, Run},
    k8s::{self, NamespacedObject, get_namespace, lenient::MaybeInvalid},
    operator::client::{Compact, UNFINISHED_POD_SELECTOR},
};

type CacheGetter<K> = fn(&ClusterCache) -> &ObjectCache<K>;
type ChangeHandler<K> = fn(&ClusterCache, &mut NamespaceIndex, ObjectChange<K>);

struct Informer<K: Compact> {
    cluster_cache: Arc<ClusterCache>,
    get_object_cache: CacheGetter<K>,
    handle_change: ChangeHandler<K>,
}

pub fn start_informers(cluster_cache: &Arc<ClusterCache>) {
    cluster_cache.operator.repo_stores.lock().push(cluster_cache.repos.store.clone());

    // Finished Jobs and pods are not cached. They leave the cache as if they were deleted, and the Run controller then
    // reads them from the API server.
    let job_selector = ListParams::default().labels(RUN_LABEL).fields("status.successful=0");
    let pod_selector = ListParams::default().labels(RUN_LABEL).fields(UNFINISHED_POD_SELECTOR);

    let tasks: [BoxFuture<'static, ()>; INFORMER_COUNT] = [
        Informer::new(cluster_cache, |cache| &cache.repos, handle_repo_change).run(ListParams::default()).boxed(),
        Informer::new(cluster_cache, |cache| &cache.repo_imports, handle_import_change)
            .run(ListParams::default())
            .boxed(),
        Informer::new(cluster_cache, |cache| &cache.runs, handle_run_change).run(ListParams::default()).boxed(),
        Informer::new(cluster_cache, |cache| &cache.templates, handle_template_change)
            .run(ListParams::default())
            .boxed(),
        Informer::new(cluster_cache, |cache| &cache.jobs, handle_job_change).run(job_selector).boxed(),
        Informer::new(cluster_cache, |cache| &cache.pods, handle_pod_change).run(pod_selector).boxed(),
    ];
    for task in tasks {
        cluster_cache.operator.supervisor.spawn("an informer", task);
    }
}

impl<K: Compact + Serialize> Informer<K> {
    fn new(
        cluster_cache: &Arc<ClusterCache>,
        get_object_cache: CacheGetter<K>,
        handle_change: ChangeHandler<K>,
    ) -> Self {
        Self { cluster_cache: cluster_cache.clone(), get_object_cache, handle_change }
    }

    fn object_cache(&self) -> &ObjectCache<K> {
        (self.get_object_cache)(&self.cluster_cache)
    }

    /// Lists and watches the objects that match `selector`. Never returns.
    async fn run(self, selector: ListParams) {
        let cluster_cache = &self.cluster_cache;
        let namespace = cluster_cache.namespace.as_deref();
        let api = k8s::get_scoped_api(&cluster_cache.operator.client, namespace);

        let mut list_watch = ListWatch::new(api, selector);
        let mut has_synced = false;
        loop {
            let handle_event = |event| {
                let event = self.apply_quota(event);
                let Some(event) = filter_invalid_objects(self.object_cache(), event) else { return };
                self.apply_event(&event);

                if matches!(event, Event::InitDone) && !has_synced {
                    has_synced = true;
                    cluster_cache.record_informer_synced();
                    cluster_cache.enqueue_all();
                }
            };
            let Err(error) = list_watch.run_request(handle_event).await else { continue };

            if matches!(&error, kube::Error::Api(status) if status.is_forbidden()) {
                cluster_cache.record_watch_forbidden();
            }
            let error = k8s::describe_error(&error);
            tracing::warn!(kind = &*K::kind(&()), namespace, error, "a watch failed and will be retried");
        }
    }

    /// Updates the cache quota for `event`. An object that exceeds the quota is replaced with an invalid object.
    fn apply_quota(&self, event: Event<MaybeInvalid<K>>) -> Event<MaybeInvalid<K>> {
        // The operator cannot report a refusal in the status of a Job or a pod. A ResourceQuota limits their number.
        let is_vitrine_kind = K::group(&()) == Run::group(&());
        if !is_vitrine_kind {
            return event;
        }

        let mut quota = self.cluster_cache.quota.lock();
        match event {
            Event::InitApply(MaybeInvalid::Valid(object)) => {
                Event::InitApply(quota.admit_object(object, EventSource::List))
            }
            Event::Apply(MaybeInvalid::Valid(object)) => Event::Apply(quota.admit_object(object, EventSource::Watch)),
            Event::InitApply(ref object) | Event::Apply(ref object) | Event::Delete(ref object) => {
                quota.release_object(object);
                event
            }
            Event::Init => {
                quota.release_kind::<K>();
                event
            }
            Event::InitDone => event,
        }
    }

    /// Applies `event` to the cache, and calls the change handler for each affected object.
    fn apply_event(&self, event: &Event<K>) {
        let object_cache = self.object_cache();
        let mut old_objects: HashMap<_, _> = list_affected_objects(object_cache, event)
            .into_iter()
            .map(|old| (ObjectRef::from_obj(&*old), old))
            .collect();

        object_cache.writer.lock().apply_watcher_event(event);

        for new in list_affected_objects(object_cache, event) {
            let old = old_objects.remove(&ObjectRef::from_obj(&*new));
            self.dispatch_change(ObjectChange { object: &new, old: old.as_deref(), new: Some(&new) });
        }
        for deleted in old_objects.values() {
            self.dispatch_change(ObjectChange { object: deleted, old: Some(deleted), new: None });
        }
    }

    fn dispatch_change(&self, change: ObjectChange<K>) {
        let namespace = get_namespace(change.object);
        self.cluster_cache.update_index(namespace, |index| (self.handle_change)(&self.cluster_cache, index, change));
    }
}

/// Returns the cached objects that `event` can change. The store buffers a list until `InitDone`.
fn list_affected_objects<K: NamespacedObject>(object_cache: &ObjectCache<K>, event: &Event<K>) -> Vec<Arc<K>> {
    match event {
        Event::Apply(object) | Event::Delete(object) => {
            object_cache.store.get(&ObjectRef::from_obj(object)).into_iter().collect()
        }
        Event::InitDone => object_cache.list_objects(),
        Event::Init | Event::InitApply(_) => Vec::new(),
    }
}

/// Updates the invalid objects of `object_cache`, and returns the event to apply to its store. The store treats an
/// invalid object as absent, so an object that has become invalid yields a deletion.
fn filter_invalid_objects<K: NamespacedObject>(
    object_cache: &ObjectCache<K>,
    event: Event<MaybeInvalid<K>>,
) -> Option<Event<K>> {
    let mut invalid_objects = object_cache.invalid_objects.lock();

    let is_deletion = matches!(event, Event::Delete(_));
    let (object, to_event): (_, fn(K) -> Event<K>) = match event {
        Event::Init => {
            invalid_objects.clear();
            return Some(Event::Init);
        }
        Event::InitDone => return Some(Event::InitDone),
        Event::InitApply(object) => (object, Event::InitApply),
        Event::Apply(object) => (object, Event::Apply),
        Event::Delete(object) => (object, Event::Delete),
    };

    let uid = object.uid();
    let cached_object = object_cache.get(get_namespace(&object), &object.name_any());
    invalid_objects.remove(&uid);

    match object {
        MaybeInvalid::Valid(object) => Some(to_event(object)),
        MaybeInvalid::Invalid(object) => {
            if !is_deletion {
                invalid_objects.insert(uid, object.into());
            }
            cached_object.map(|old| Event::Delete(Arc::unwrap_or_clone(old)))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::{api::Repo, error::Reason};

    fn create_repo_json() -> Value {
        json!({"metadata": {"namespace": "team", "name": "app", "uid": "1"}, "spec": {"url": "u"}})
    }

    fn create_valid_repo() -> Repo {
        from_value(create_repo_json()).unwrap()
    }

    fn create_invalid_repo() -> MaybeInvalid<Repo> {
        MaybeInvalid::from_invalid_json(create_repo_json(), Reason::Unreadable, "cause".into())
    }

    fn create_cache_with_invalid_repo() -> ObjectCache<Repo> {
        let object_cache = ObjectCache::default();
        filter_invalid_objects(&object_cache, Event::Apply(create_invalid_repo()));
        assert_eq!(object_cache.list_invalid_objects().len(), 1);
        object_cache
    }

    #[test]
    fn new_invalid_object_yields_no_event() {
        assert_matches!(filter_invalid_objects(&ObjectCache::default(), Event::Apply(create_invalid_repo())), None);
    }

    #[test]
    fn cached_object_that_becomes_invalid_yields_deletion() {
        let object_cache = ObjectCache::default();
        object_cache.writer.lock().apply_watcher_event(&Event::Apply(create_valid_repo()));

        let event = filter_invalid_objects(&object_cache, Event::Apply(create_invalid_repo()));
        assert_matches!(event, Some(Event::Delete(_)));
    }

    #[test]
    fn fixed_object_is_removed_from_invalid_objects() {
        let object_cache = create_cache_with_invalid_repo();

        let event = filter_invalid_objects(&object_cache, Event::Apply(MaybeInvalid::Valid(create_valid_repo())));
        assert_matches!(event, Some(Event::Apply(_)));
        assert!(object_cache.list_invalid_objects().is_empty());
    }

    #[test]
    fn deleted_object_is_removed_from_invalid_objects() {
        let object_cache = create_cache_with_invalid_repo();

        filter_invalid_objects(&object_cache, Event::Delete(create_invalid_repo()));
        assert!(object_cache.list_invalid_objects().is_empty());
    }
}
