//! Limits the memory that one namespace's Repos, RepoImports, Runs and RunTemplates use in the caches.
//!
//! The quota refuses only new or edited objects, so a namespace at its limit keeps the Runs that it already has.

use std::collections::HashMap;

use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::Value;

use crate::{
    error::Reason,
    k8s::{
        get_namespace,
        lenient::{JsonSize, MaybeInvalid},
    },
    operator::client::{Compact, to_invalid_object},
    util::quantity::format_mebibytes,
};

/// Each namespace may use the operator's memory limit divided by this number.
const MEMORY_LIMIT_DIVISOR: u64 = 8;
/// The estimated memory overhead of one object's structs and index entries.
const BYTES_PER_OBJECT: u64 = 2048;
/// The estimated memory overhead of one JSON value, excluding its text.
const BYTES_PER_VALUE: u64 = 48;
/// An edit is refused only at this multiple of the limit, so that a full namespace can still fix its objects.
const EDIT_LIMIT_FACTOR: u64 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum EventSource {
    List,
    Watch,
}

pub struct CacheQuota {
    limit_bytes: u64,
    usage_by_namespace: HashMap<String, NamespaceUsage>,
}

#[derive(Default)]
struct NamespaceUsage {
    total_bytes: u64,
    /// The estimated size of each object, keyed by kind and then by name.
    object_bytes: HashMap<String, HashMap<String, u64>>,
}

#[derive(PartialEq)]
enum ObjectState {
    /// The object has no `observedGeneration`, was reported as invalid, or was edited after the quota refused it.
    New,
    /// The object's status reports that the quota refused its current generation.
    Refused,
    /// The spec has changed since the operator last wrote the status.
    Edited,
    /// The operator has reconciled the current generation, or any generation of a Run.
    Observed,
}

impl ObjectState {
    fn from_json(object: &Value) -> Self {
        let status = &object["status"];
        let observed_generation = status["observedGeneration"].as_i64().unwrap_or(-1);
        let is_current = object["metadata"]["generation"] == observed_generation;

        let reason = status["failure"]["reason"].as_str().or(status["conditions"][0]["reason"].as_str());
        let has_reason = |expected: Reason| {
            // A Run that is blocked by an invalid Repo has that Repo's reason.
            reason == Some(expected.as_str()) && matches!(status["phase"].as_str(), None | Some("Refused"))
        };
        let is_refused = has_reason(Reason::CacheQuotaExceeded);
        // Reporting an invalid object sets its `observedGeneration`, although the quota never counted the object.
        let was_invalid = has_reason(Reason::LimitExceeded) || has_reason(Reason::Unreadable);

        if observed_generation < 1 || was_invalid || (is_refused && !is_current) {
            Self::New
        } else if is_refused {
            Self::Refused
        } else if is_current || object["kind"] == "Run" {
            Self::Observed
        } else {
            Self::Edited
        }
    }
}

impl CacheQuota {
    /// `memory_limit_bytes` is the limit of the operator's container. If it is `None`, the quota is unlimited.
    pub fn new(memory_limit_bytes: Option<u64>) -> Self {
        let limit_bytes = memory_limit_bytes.map_or(u64::MAX, |limit| limit / MEMORY_LIMIT_DIVISOR);
        Self { limit_bytes, usage_by_namespace: HashMap::new() }
    }

    /// Adds `object` to its namespace's usage, replacing its previous version. Returns an invalid object if the usage
    /// would exceed the limit.
    pub fn admit_object<K: Compact + Serialize>(&mut self, object: K, source: EventSource) -> MaybeInvalid<K> {
        let json = serde_json::to_value(&object).unwrap_or_default();
        let size_bytes = estimate_memory_bytes(&json);

        let was_admitted = self.release_object(&object);
        let limit_bytes = match ObjectState::from_json(&json) {
            ObjectState::Observed => u64::MAX,
            // A refused object stays refused during a list. The namespace's usage is not complete until the list
            // ends, so checking the limit would admit more objects after each restart.
            ObjectState::Refused if source == EventSource::List => 0,
            ObjectState::New | ObjectState::Refused if !was_admitted => self.limit_bytes,
            _ => self.limit_bytes.saturating_mul(EDIT_LIMIT_FACTOR),
        };

        let namespace = get_namespace(&object);
        let used_bytes = self.usage_by_namespace.get(namespace).map_or(0, |usage| usage.total_bytes);
        if used_bytes + size_bytes > limit_bytes {
            let cause = format!(
                "the objects of namespace {namespace} exceed its limit of {} in the operator's cache; delete finished \
                 Runs, or raise the chart's resources.limits.memory",
                format_mebibytes(self.limit_bytes)
            );
            return to_invalid_object(json, Reason::CacheQuotaExceeded, cause);
        }

        let usage = self.usage_by_namespace.entry(namespace.into()).or_default();
        usage.total_bytes += size_bytes;
        usage.object_bytes.entry(K::kind(&()).into()).or_default().insert(object.name_any(), size_bytes);
        MaybeInvalid::Valid(object)
    }

    /// Removes `object` from its namespace's usage. Returns true if the usage included `object`.
    pub fn release_object<K: Resource<DynamicType = ()>>(&mut self, object: &K) -> bool {
        let namespace = get_namespace(object);
        let Some(usage) = self.usage_by_namespace.get_mut(namespace) else { return false };
        let objects = usage.object_bytes.get_mut(&*K::kind(&()));
        let Some(size_bytes) = objects.and_then(|objects| objects.remove(&object.name_any())) else { return false };

        usage.total_bytes -= size_bytes;
        if usage.total_bytes == 0 {
            self.usage_by_namespace.remove(namespace);
        }
        true
    }

    /// Releases every object of kind `K`, before that kind is listed again.
    pub fn release_kind<K: Resource<DynamicType = ()>>(&mut self) {
        self.usage_by_namespace.retain(|_, usage| {
            let objects = usage.object_bytes.remove(&*K::kind(&())).unwrap_or_default();
            usage.total_bytes -= objects.values().sum::<u64>();
            usage.total_bytes > 0
        });
    }
}

fn estimate_memory_bytes(object: &Value) -> u64 {
    let size = JsonSize::from_value(object);
    BYTES_PER_OBJECT + size.bytes as u64 + BYTES_PER_VALUE * size.value_count as u64
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::api::{Repo, Run};

    fn create_repo(namespace: &str, name: &str, status: Value) -> Repo {
        let metadata = json!({"namespace": namespace, "name": name, "generation": 2});
        from_value(json!({"metadata": metadata, "spec": {"url": "u"}, "status": status})).unwrap()
    }

    fn create_new_repo(namespace: &str, name: &str) -> Repo {
        create_repo(namespace, name, json!({"observedGeneration": -1}))
    }

    fn create_refused_repo() -> Repo {
        let ready = json!({
            "type": "Ready", "status": "False", "reason": "CacheQuotaExceeded", "message": "",
            "lastTransitionTime": "2027-01-01T00:00:00Z",
        });
        create_repo("full", "refused", json!({"observedGeneration": 2, "conditions": [ready]}))
    }

    fn is_admitted<K: Compact + Serialize>(quota: &mut CacheQuota, object: K) -> bool {
        matches!(quota.admit_object(object, EventSource::Watch), MaybeInvalid::Valid(_))
    }

    /// Returns a quota in which namespace `full` is at its limit. The Repos are named `0`, `1` and so on.
    fn create_full_quota() -> CacheQuota {
        let mut quota = CacheQuota::new(Some(1 << 20));
        let admitted_count =
            (0..1000).take_while(|index| is_admitted(&mut quota, create_new_repo("full", &index.to_string()))).count();
        assert!((10..100).contains(&admitted_count), "{admitted_count}");
        quota
    }

    #[test]
    fn full_namespace_refuses_new_object() {
        let result = create_full_quota().admit_object(create_new_repo("full", "new"), EventSource::Watch);
        std::assert_matches!(result, MaybeInvalid::Invalid(repo) if repo.reason == Reason::CacheQuotaExceeded);
    }

    #[test]
    fn full_namespace_does_not_affect_other_namespace() {
        assert!(is_admitted(&mut create_full_quota(), create_new_repo("other", "new")));
    }

    #[test]
    fn full_namespace_admits_edit() {
        let mut repo = create_repo("full", "0", json!({"observedGeneration": 1}));
        repo.spec.url = "u".repeat(10_000);
        assert!(is_admitted(&mut create_full_quota(), repo));
    }

    #[test]
    fn edit_is_refused_at_twice_quota_limit() {
        let mut repo = create_repo("full", "0", json!({"observedGeneration": 1}));
        repo.spec.url = "u".repeat(200_000);
        assert!(!is_admitted(&mut create_full_quota(), repo));
    }

    #[test]
    fn observed_run_is_never_refused() {
        let run = json!({
            "metadata": {"namespace": "full", "name": "live", "generation": 2},
            "spec": {"repoRef": {"name": "app"}, "template": {}},
            "status": {"observedGeneration": 1, "phase": "Running"},
        });
        assert!(is_admitted(&mut CacheQuota::new(Some(0)), from_value::<Run>(run).unwrap()));
    }

    #[test]
    fn run_refused_for_its_size_does_not_bypass_quota() {
        let failure = json!({"origin": "Config", "reason": "LimitExceeded", "message": ""});
        let run = json!({
            "metadata": {"namespace": "full", "name": "large", "generation": 1},
            "spec": {"repoRef": {"name": "app"}, "template": {}},
            "status": {"observedGeneration": 1, "phase": "Refused", "failure": failure},
        });
        assert!(!is_admitted(&mut CacheQuota::new(Some(0)), from_value::<Run>(run).unwrap()));
    }

    #[test]
    fn deletion_frees_quota_for_refused_object() {
        let mut quota = create_full_quota();
        assert!(!is_admitted(&mut quota, create_refused_repo()));

        quota.release_object(&create_new_repo("full", "0"));
        quota.release_object(&create_new_repo("full", "1"));
        assert!(is_admitted(&mut quota, create_refused_repo()));
    }

    #[test]
    fn refused_object_stays_refused_during_list() {
        let result = CacheQuota::new(Some(1 << 20)).admit_object(create_refused_repo(), EventSource::List);
        std::assert_matches!(result, MaybeInvalid::Invalid(_));
    }

    #[test]
    fn release_kind_frees_all_its_usage() {
        let mut quota = create_full_quota();
        quota.release_kind::<Repo>();
        assert!(quota.usage_by_namespace.is_empty());
    }
}
