//! Briefly caches lists of Kubernetes Events, which are the only source of pod creation and volume mount errors.
//!
//! The API server scans all Events in a namespace for any list request, so the Runs in a namespace share one request.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Event;
use kube::{Api, ResourceExt, api::ListParams};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{
    k8s::{NamespacedObject, get_namespace},
    operator::{client::list_compact, context::Operator},
};

/// Equal to the shortest interval at which a Run polls for Events.
const EVENT_LIST_TTL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct WarningEventCache {
    lists: Mutex<HashMap<EventListKey, CachedEventList>>,
}

#[derive(PartialEq, Eq, Hash)]
struct EventListKey {
    namespace: String,
    reason: &'static str,
}

#[derive(Clone)]
struct CachedEventList {
    request_time: Instant,
    events: Arc<OnceCell<Vec<Event>>>,
}

impl WarningEventCache {
    /// Returns the messages of the Events about `object` that have `reason`, oldest first.
    pub async fn list_messages(
        &self,
        operator: &Operator,
        object: &impl NamespacedObject,
        reason: &'static str,
    ) -> Result<Vec<String>, kube::Error> {
        let list = self.get_or_create_entry(get_namespace(object), reason);
        let events = list.events.get_or_try_init(|| list_events(operator.get_namespaced_api(object), reason)).await?;

        let object_events = events.iter().filter(|event| event.involved_object.uid == object.uid());
        Ok(object_events.filter_map(|event| event.message.clone()).collect())
    }

    fn get_or_create_entry(&self, namespace: &str, reason: &'static str) -> CachedEventList {
        let mut lists = self.lists.lock();
        lists.retain(|_, list| list.request_time.elapsed() < EVENT_LIST_TTL);

        lists
            .entry(EventListKey { namespace: namespace.into(), reason })
            .or_insert_with(|| CachedEventList { request_time: Instant::now(), events: Arc::default() })
            .clone()
    }
}

async fn list_events(event_api: Api<Event>, reason: &str) -> Result<Vec<Event>, kube::Error> {
    let params = ListParams::default().fields(&format!("reason={reason}"));
    let mut events = list_compact(&event_api, &params).await?;
    events.sort_by_key(|event| event.last_timestamp.clone());
    Ok(events)
}
