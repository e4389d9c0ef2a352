//! The list-and-watch protocol for one kind. `kube::runtime::watcher` buffers three copies of each list page, so its
//! memory use is unbounded. `ListWatch` holds one object at a time.

use std::{pin::pin, time::Duration};

use axum::http::StatusCode;
use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
    core::Request,
    runtime::watcher::Event,
};

use crate::{
    k8s::{self, lenient::MaybeInvalid},
    operator::client::{self, Compact, Compacted},
    util::backoff::compute_backoff,
};

const WATCH_TIMEOUT_SECONDS: u32 = 290;
/// Longer than the server's timeout, so it expires only if the connection is dead.
const WATCH_CLIENT_TIMEOUT: Duration = Duration::from_secs(WATCH_TIMEOUT_SECONDS as u64 + 10);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

pub struct ListWatch<K> {
    api: Api<K>,
    selector: ListParams,
    /// The version at which the next watch starts. `None` if the next request is a list.
    resource_version: Option<String>,
    failure_count: u32,
}

impl<K: Compact> ListWatch<K> {
    pub fn new(api: Api<K>, selector: ListParams) -> Self {
        Self { api, selector, resource_version: None, failure_count: 0 }
    }

    /// Makes one list or watch request, after a backoff if the previous request failed.
    pub async fn run_request(&mut self, mut on_event: impl FnMut(Event<MaybeInvalid<K>>)) -> Result<(), kube::Error> {
        if let Some(retry_count) = self.failure_count.checked_sub(1) {
            tokio::time::sleep(compute_backoff(retry_count, MAX_BACKOFF)).await;
        }

        let result = match self.resource_version.clone() {
            None => self.list_objects(&mut on_event).await,
            Some(version) => {
                let watch = self.watch_objects(&version, &mut on_event);
                tokio::time::timeout(WATCH_CLIENT_TIMEOUT, watch).await.unwrap_or(Ok(()))
            }
        };

        self.failure_count = if result.is_ok() { 0 } else { self.failure_count.saturating_add(1) };
        if result.as_ref().is_err_and(is_resource_version_unavailable) {
            self.resource_version = None;
        }
        result
    }

    async fn list_objects(&mut self, on_event: &mut impl FnMut(Event<MaybeInvalid<K>>)) -> Result<(), kube::Error> {
        // A page of large objects can exceed the request timeout, so each retry halves the page size.
        let page_size = client::DEFAULT_PAGE_SIZE >> self.failure_count.min(4);
        let params = self.selector.clone().limit(page_size);

        on_event(Event::Init);
        let on_object = |object| on_event(Event::InitApply(object));
        self.resource_version = Some(client::for_each_object(&self.api, &params, on_object).await?);
        on_event(Event::InitDone);
        Ok(())
    }

    async fn watch_objects(
        &mut self,
        version: &str,
        on_event: &mut impl FnMut(Event<MaybeInvalid<K>>),
    ) -> Result<(), kube::Error> {
        let params = WatchParams {
            label_selector: self.selector.label_selector.clone(),
            field_selector: self.selector.field_selector.clone(),
            ..WatchParams::default().timeout(WATCH_TIMEOUT_SECONDS)
        };
        let request =
            Request::new(self.api.resource_url()).watch(&params, version).map_err(kube::Error::BuildRequest)?;
        let client = self.api.clone().into_client();
        let events = client.request_events::<Compacted<K>>(request).await?;

        let mut events = pin!(events);
        while let Some(event) = events.next().await {
            match event? {
                WatchEvent::Added(Compacted(object)) | WatchEvent::Modified(Compacted(object)) => {
                    self.resource_version = object.resource_version();
                    on_event(Event::Apply(object));
                }
                WatchEvent::Deleted(Compacted(object)) => {
                    self.resource_version = object.resource_version();
                    on_event(Event::Delete(object));
                }
                WatchEvent::Bookmark(bookmark) => self.resource_version = Some(bookmark.metadata.resource_version),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            }
            self.failure_count = 0;
        }
        Ok(())
    }
}

/// Returns true if the API server no longer has the requested resource version (410 Gone), or does not have it yet, as
/// after a restore of etcd (504 Gateway Timeout).
fn is_resource_version_unavailable(error: &kube::Error) -> bool {
    k8s::get_status_code(error).is_some_and(|code| code == StatusCode::GONE || code == StatusCode::GATEWAY_TIMEOUT)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        api::Repo,
        operator::client::mock_server::{create_list_response, create_mock_client},
    };

    fn create_repo(name: &str, version: &str) -> Value {
        json!({"metadata": {"name": name, "resourceVersion": version}, "spec": {"url": "u"}})
    }

    /// The server lists two pages at version 5, then reports one change at version 6, and then expires that version.
    fn create_list_watch() -> ListWatch<Repo> {
        let client = create_mock_client(|_, uri, _| {
            let query = uri.query().unwrap_or_default();
            let response = if query.contains("resourceVersion=5") {
                json!({"object": create_repo("a", "6"), "type": "DELETED"})
            } else if query.contains("resourceVersion=6") {
                json!({"object": {"code": 410, "status": "Failure"}, "type": "ERROR"})
            } else if query.contains("continue=next") {
                json!({"items": [create_repo("b", "2")], "metadata": {"resourceVersion": "5"}})
            } else {
                json!({"items": [create_repo("a", "1")], "metadata": {"continue": "next"}})
            };
            (StatusCode::OK, response)
        });
        ListWatch::new(Api::all(client), ListParams::default())
    }

    async fn collect_events(list_watch: &mut ListWatch<Repo>) -> Result<Vec<String>, kube::Error> {
        let mut events = Vec::new();
        let record_event = |event: Event<MaybeInvalid<Repo>>| {
            events.push(match event {
                Event::Init => "init".into(),
                Event::InitDone => "done".into(),
                Event::InitApply(repo) | Event::Apply(repo) => format!("apply {}", repo.name_any()),
                Event::Delete(repo) => format!("delete {}", repo.name_any()),
            })
        };
        list_watch.run_request(record_event).await?;
        Ok(events)
    }

    #[tokio::test]
    async fn list_reads_all_pages() {
        assert_eq!(collect_events(&mut create_list_watch()).await.unwrap(), ["init", "apply a", "apply b", "done"]);
    }

    #[tokio::test]
    async fn watch_starts_at_version_of_list() {
        let mut list_watch = create_list_watch();
        collect_events(&mut list_watch).await.unwrap();

        assert_eq!(collect_events(&mut list_watch).await.unwrap(), ["delete a"]);
    }

    #[tokio::test]
    async fn expired_version_causes_new_list() {
        let mut list_watch = create_list_watch();
        collect_events(&mut list_watch).await.unwrap();
        collect_events(&mut list_watch).await.unwrap();
        collect_events(&mut list_watch).await.unwrap_err();

        assert_eq!(collect_events(&mut list_watch).await.unwrap()[0], "init");
    }

    #[tokio::test]
    async fn failed_list_is_retried_with_smaller_page() {
        let client = create_mock_client(|_, uri, _| {
            if uri.query().unwrap_or_default().contains("limit=200") {
                (StatusCode::GATEWAY_TIMEOUT, json!({"code": 504, "status": "Failure"}))
            } else {
                create_list_response(&[])
            }
        });
        let mut list_watch = ListWatch::new(Api::all(client), ListParams::default());
        collect_events(&mut list_watch).await.unwrap_err();

        assert_eq!(collect_events(&mut list_watch).await.unwrap(), ["init", "done"]);
    }
}
