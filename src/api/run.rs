//! The `Run` resource: one job on one Repo, with snapshots of that Repo's imports.

use std::{collections::BTreeSet, time::Duration};

use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ConditionStatus, NameRef, Phase, RunPush, RunStatus};
use crate::{
    error::Reason,
    util::{Name, quantity},
};

/// The label on a Run's Job, pod and PersistentVolumeClaim. Its value is the Run's name.
pub const RUN_LABEL: &str = "vitrine.dev/run";
/// The label on a Run that was created from a RunTemplate. Its value is the RunTemplate's name.
pub const TEMPLATE_LABEL: &str = "vitrine.dev/template";
/// The label on a Run that the operator created because a watched Repo changed. `keepRuns` deletes only such Runs.
pub const TRIGGER_LABEL: &str = "vitrine.dev/trigger";

const DEFAULT_START_TIMEOUT_SECONDS: i32 = 600;
const DEFAULT_CHECKPOINT_INTERVAL_SECONDS: i32 = 60;

pub(super) const PULL_REQUEST_WITH_REF_MESSAGE: &str = "work.pullRequest conflicts with work.ref; set only one of them";

/// The Repo to work on, the pod to run, and the Run's limits. Immutable, except for suspend.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "vitrine.dev",
    version = "v1alpha1",
    kind = "Run",
    namespaced,
    status = "RunStatus",
    category = "vitrine",
    selectable = ".spec.repoRef.name",
    selectable = ".status.phase",
    doc = "A Run is one job on one Repo. It starts with a clone of that Repo, and a fresh read-only snapshot of each Repo that it imports.",
    validation = Rule::new("size(self.metadata.name) <= 63").message("a Run's name must have at most 63 characters"),
    printcolumn = r#"{"name":"Repo","type":"string","jsonPath":".spec.repoRef.name"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.failure.reason"}"#,
    printcolumn = r#"{"name":"Exit","type":"integer","jsonPath":".status.exitCode"}"#,
    printcolumn = r#"{"name":"Unpushed","type":"string","jsonPath":".status.conditions[?(@.type==\"UnpushedWork\")].status"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.failure.message","priority":1}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[x_kube(
    validation = Rule::new(IMMUTABLE_SPEC_RULE).message("a Run's spec is immutable, except for suspend"),
    validation = Rule::new("!has(self.suspend) || !self.suspend || (has(self.volume) && has(self.volume.claim))")
        .message("suspend needs volume.claim, because an emptyDir is deleted with the pod"),
    validation = Rule::new("!has(self.work) || !has(self.work.pullRequest) || !has(self.work.ref)")
        .message(PULL_REQUEST_WITH_REF_MESSAGE)
)]
#[serde(rename_all = "camelCase")]
pub struct RunSpec {
    /// The Repo that the Run clones and works on.
    pub repo_ref: NameRef,
    /// Pod template of the workload, as in a Job. Vitrine adds its own containers, volumes and environment variables.
    #[schemars(schema_with = "build_pod_template_schema")]
    pub template: Value,
    /// Seconds within which the workload must start, or the Run is Refused. Time spent waiting for a queue or a node,
    /// or in the template's init containers, does not count. Defaults to 600.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2147483647))]
    pub start_timeout_seconds: Option<i32>,
    /// Seconds that the pod may run before it is terminated. The deadline restarts when the Run is resumed. By default
    /// there is no deadline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2147483647))]
    pub active_deadline_seconds: Option<i32>,
    /// Seconds after which a finished Run is deleted. A Run with unpushed work may be retained longer. By default the
    /// Run is not deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 2147483647))]
    pub ttl_seconds_after_finished: Option<i32>,
    /// The Run waits until a RepoImport exists for each Repo in this list. The list neither adds nor removes imports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub expect_imports: Vec<Name>,
    /// Settings of work/, the Run's clone of its Repo: the revision to check out, and how unpushed work is stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<WorkSpec>,
    /// Restricts the Repo's push policy for this Run. If absent, the Run may push whatever the Repo allows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub push: Option<RunPush>,
    /// Settings of the volume that holds the clone and the snapshots. Defaults to an emptyDir with no size limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<VolumeSpec>,
    /// If true, the Run is parked: its pod is stopped and its volume is kept. Set it to false to resume the Run.
    /// Requires volume.claim.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspend: bool,
}

// A unit test checks that this rule compares every field except `suspend`. Optional objects and lists use `has()`,
// because the API server cannot estimate the cost of comparing them with `.?`, and would reject the CRD.
const IMMUTABLE_SPEC_RULE: &str = "self.repoRef == oldSelf.repoRef && self.template == oldSelf.template \
    && (has(self.work) ? has(oldSelf.work) && self.work == oldSelf.work : !has(oldSelf.work)) \
    && (has(self.push) ? has(oldSelf.push) && self.push == oldSelf.push : !has(oldSelf.push)) \
    && (has(self.volume) ? has(oldSelf.volume) && self.volume == oldSelf.volume : !has(oldSelf.volume)) \
    && self.?startTimeoutSeconds.orValue(0) == oldSelf.?startTimeoutSeconds.orValue(0) \
    && self.?activeDeadlineSeconds.orValue(0) == oldSelf.?activeDeadlineSeconds.orValue(0) \
    && self.?ttlSecondsAfterFinished.orValue(-1) == oldSelf.?ttlSecondsAfterFinished.orValue(-1) \
    && (has(self.expectImports) ? has(oldSelf.expectImports) && self.expectImports == oldSelf.expectImports \
        : !has(oldSelf.expectImports))";

impl RunSpec {
    pub fn get_start_timeout(&self) -> Duration {
        let seconds = self.start_timeout_seconds.unwrap_or(DEFAULT_START_TIMEOUT_SECONDS);
        Duration::from_secs(seconds.unsigned_abs().into())
    }

    pub fn get_work_ref(&self) -> Option<&str> {
        self.work.as_ref()?.reference.as_deref()
    }

    pub fn get_work_base(&self) -> Option<&str> {
        self.work.as_ref()?.base.as_deref()
    }

    pub fn get_pull_request_number(&self) -> Option<u64> {
        self.work.as_ref()?.pull_request.map(|number| number.unsigned_abs().into())
    }

    pub fn get_volume_claim(&self) -> Option<&Value> {
        self.volume.as_ref()?.claim.as_ref()
    }

    /// Returns `volume.sizeLimit` in bytes, or `None` if it is absent or is not a positive quantity.
    pub fn get_size_limit_bytes(&self) -> Option<u64> {
        match self.volume.as_ref()?.size_limit.as_ref()? {
            Value::String(text) => quantity::parse_bytes(text),
            number => number.as_u64().filter(|bytes| *bytes > 0),
        }
    }

    pub fn should_keep_work(&self) -> bool {
        self.work.as_ref().and_then(|work| work.keep).unwrap_or(true)
    }

    /// Returns the interval between checkpoints. 0 means that unpushed work is uploaded only when the pod stops.
    pub fn get_checkpoint_interval_seconds(&self) -> u32 {
        let seconds = self.work.as_ref().and_then(|work| work.checkpoint_interval_seconds);
        seconds.unwrap_or(DEFAULT_CHECKPOINT_INTERVAL_SECONDS).unsigned_abs()
    }

    /// Returns true if a Run that finished with `status` is retained for its unpushed work. `--rm` does not delete a
    /// retained Run, and its TTL and `keepRuns` delete it later than usual.
    ///
    /// Untracked files alone do not retain a Run whose workload exited by itself. Otherwise every Run that leaves build
    /// output would be retained.
    pub fn is_retained(&self, status: &RunStatus) -> bool {
        if !self.should_keep_work() || status.start_time.is_none() {
            return false;
        }

        let has_exited = status.phase == Phase::Succeeded
            || status.failure.as_ref().is_some_and(|failure| failure.reason == Reason::WorkloadFailed);
        match &status.unpushed_work {
            Some(work) if work.has_tracked_work() => true,
            _ if has_exited => false,
            Some(work) => work.get_condition_status() == ConditionStatus::True,
            None => self.get_volume_claim().is_some(),
        }
    }
}

impl Run {
    pub fn get_phase(&self) -> Phase {
        self.status.as_ref().map_or_default(|status| status.phase)
    }

    /// Returns the name of the RunTemplate that created this Run because its watched Repo changed.
    pub fn get_triggering_template(&self) -> Option<&str> {
        let labels = self.metadata.labels.as_ref()?;
        if !labels.contains_key(TRIGGER_LABEL) {
            return None;
        }
        labels.get(TEMPLATE_LABEL).map(String::as_str)
    }

    /// Returns the names of the Run's own Repo and of the imports in its status.
    pub fn get_repo_names(&self) -> BTreeSet<&Name> {
        let imports = self.status.iter().flat_map(|status| &status.imports).map(|import| &import.name);
        imports.chain([&self.spec.repo_ref.name]).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkSpec {
    /// Branch, tag, full ref name or commit id to check out. Defaults to the Repo's default branch. Cannot be combined
    /// with pullRequest.
    #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub reference: Option<String>,
    /// Number of the pull request whose head is checked out. If the pull request comes from a fork, the Run cannot
    /// push. Cannot be combined with ref.
    #[serde(rename = "pullRequest", default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2147483647))]
    pub pull_request: Option<i32>,
    /// Branch that `vitrine pull-base` merges into the clone. If absent, it is the first of these that applies: the
    /// base branch of work.pullRequest; work.ref, if that is a branch that the Repo's Runs may not push; the default
    /// branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub base: Option<String>,
    /// If true, unpushed work and the log of a failed or parked Run are stored in Secrets. Defaults to true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep: Option<bool>,
    /// Seconds between uploads of unpushed work while the workload runs. With 0, the work is uploaded only when the pod
    /// stops. Defaults to 60.
    #[serde(rename = "checkpointIntervalSeconds", default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 2147483647))]
    pub checkpoint_interval_seconds: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeSpec {
    /// Maximum size of the run directory, such as 20Gi. A Run whose initial files exceed it is Refused. It is also the
    /// default storage request of volume.claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "build_quantity_schema")]
    pub size_limit: Option<Value>,
    /// Spec of a PersistentVolumeClaim to use instead of an emptyDir. The claim is created and deleted with the Run.
    /// accessModes defaults to ReadWriteOnce, and the storage request to volume.sizeLimit or 10Gi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "build_open_object_schema")]
    pub claim: Option<Value>,
}

/// The pod's fields are not in the schema. They would exceed the size limit of client-side apply, and the API server
/// validates them when the Job is created.
fn build_pod_template_schema(generator: &mut SchemaGenerator) -> Schema {
    let mut metadata = build_open_object_schema(generator);
    metadata.insert("description".into(), "Labels and annotations of the workload's pod.".into());

    let mut spec = build_open_object_schema(generator);
    spec.insert("description".into(), "Spec of the workload's pod. See `kubectl explain pod.spec`.".into());

    json_schema!({"type": "object", "required": ["spec"], "properties": {"metadata": metadata, "spec": spec}})
}

fn build_open_object_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn build_quantity_schema(_: &mut SchemaGenerator) -> Schema {
    // Kubernetes' syntax, without negative numbers and without the units below one byte.
    let pattern = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[kMGTPE]|[eE]\+?[0-9]{1,2})?$";
    json_schema!({"x-kubernetes-int-or-string": true, "pattern": pattern})
}

#[cfg(test)]
mod tests {
    use regex::Regex;
    use serde_json::{from_value, json};

    use super::*;

    fn build_spec(mut fields: Value) -> RunSpec {
        fields["repoRef"] = json!({"name": "app"});
        fields["template"] = json!({});
        from_value(fields).unwrap()
    }

    fn build_finished_status(phase: Phase, unpushed_work: Value) -> RunStatus {
        from_value(json!({"phase": phase, "startTime": "2025-01-01T00:00:00Z", "unpushedWork": unpushed_work})).unwrap()
    }

    #[test]
    fn immutability_rule_compares_every_field_except_suspend() {
        let schema = RunSpec::json_schema(&mut SchemaGenerator::default());
        let fields = schema.as_value()["properties"].as_object().unwrap();
        let mut expected: BTreeSet<&str> = fields.keys().map(String::as_str).collect();
        expected.remove("suspend");

        let comparison_regex = Regex::new(r"== oldSelf\.\??([A-Za-z]+)").unwrap();
        let comparisons = comparison_regex.captures_iter(IMMUTABLE_SPEC_RULE);
        let compared_fields: BTreeSet<&str> = comparisons.map(|captures| captures.get(1).unwrap().as_str()).collect();

        assert_eq!(compared_fields, expected);
    }

    #[test]
    fn size_limit_accepts_positive_quantity_or_integer() {
        for (size_limit, expected) in [(json!("1Ki"), Some(1024)), (json!(5), Some(5)), (json!(0), None)] {
            let spec = build_spec(json!({"volume": {"sizeLimit": size_limit}}));

            assert_eq!(spec.get_size_limit_bytes(), expected, "{size_limit}");
        }
    }

    #[test]
    fn unpushed_commit_retains_run() {
        let status = build_finished_status(Phase::Succeeded, json!({"commits": 1}));

        assert!(build_spec(json!({})).is_retained(&status));
    }

    #[test]
    fn run_with_keep_disabled_is_not_retained() {
        let status = build_finished_status(Phase::Succeeded, json!({"commits": 1}));

        assert!(!build_spec(json!({"work": {"keep": false}})).is_retained(&status));
    }

    #[test]
    fn untracked_files_retain_run_only_if_workload_did_not_exit() {
        let spec = build_spec(json!({}));
        let work = json!({"files": 1, "untrackedFiles": 1});

        assert!(!spec.is_retained(&build_finished_status(Phase::Succeeded, work.clone())));
        assert!(spec.is_retained(&build_finished_status(Phase::Failed, work)));
    }

    #[test]
    fn lost_run_without_report_is_retained_only_with_claim() {
        let status = build_finished_status(Phase::Failed, Value::Null);

        assert!(!build_spec(json!({})).is_retained(&status));
        assert!(build_spec(json!({"volume": {"claim": {}}})).is_retained(&status));
    }
}
