//! Objects for the unit tests of `remote`. No fixture opens a connection.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{ByteString, api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use reqwest::header::HeaderMap;
use serde_json::{from_value, json};

use super::{context::RemoteContext, repo::Remote, settings::Settings, task::TaskContext};
use crate::{api::Repo, policy::HostAuthorization};

/// Returns a Repo in `namespace` whose UID is unique for its namespace and `url`.
pub fn create_repo(namespace: &str, url: &str) -> Repo {
    let metadata = json!({"name": "app", "namespace": namespace, "uid": format!("{namespace}/{url}")});
    from_value(json!({"metadata": metadata, "spec": {"url": url}})).unwrap()
}

/// Returns a Secret named `app-git` with the given keys and values.
pub fn create_secret(entries: &[(&str, &str)]) -> Secret {
    let data = entries.iter().map(|(key, value)| (key.to_string(), ByteString(value.as_bytes().to_vec())));
    let metadata = ObjectMeta { name: Some("app-git".into()), ..ObjectMeta::default() };

    Secret { metadata, data: Some(data.collect()), ..Secret::default() }
}

/// Returns a remote at `url` that has a Secret of its own with a token.
pub fn create_remote(url: &str) -> Remote {
    Remote::new(&create_repo("team", url), Some(&create_secret(&[("password", "token")]))).unwrap()
}

/// Returns a remote at `url` that uses the credential of a GitHost at `https://git.example.com`. The GitHost allows
/// reading `acme/*`.
pub fn create_git_host_remote(url: &str) -> Remote {
    let access = json!([{"namespaces": ["team"], "read": ["acme/*"]}]);
    let spec = json!({"url": "https://git.example.com", "secretRef": {"name": "app-git"}, "access": access});
    let git_host = from_value(json!({"metadata": {"name": "main"}, "spec": spec})).unwrap();
    let repo = create_repo("team", url);
    let authorization = HostAuthorization::find(&[Arc::new(git_host)], &repo).unwrap().unwrap();

    Remote::from_host_authorization(&repo, &authorization, &create_secret(&[("password", "token")])).unwrap()
}

pub fn create_headers(entries: &[(&str, &str)]) -> HeaderMap {
    entries.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

/// Returns settings with a fetch limit of 1000 bytes and an idle timeout of 30 seconds.
pub fn create_settings() -> Settings {
    Settings {
        max_fetch_bytes: 1000,
        max_concurrent_fetches: 4,
        idle_timeout: Duration::from_secs(30),
        fetch_timeout: Duration::from_secs(3600),
        ca_file: None,
        known_hosts_file: None,
        spool_dir: std::env::temp_dir(),
        memory_limit_bytes: None,
        host_filter: None,
    }
}

/// Returns a task of the namespace `team`. The caller must be inside a Tokio runtime.
pub fn create_task() -> TaskContext {
    let remote_context = RemoteContext::new(create_settings(), tokio::runtime::Handle::current());
    TaskContext::new_uncancellable(&remote_context, &"team".into())
}
