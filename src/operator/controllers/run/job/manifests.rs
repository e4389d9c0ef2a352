//! Assembles the Job and PersistentVolumeClaim manifests: their metadata and the pod-level settings.

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::{
    injected_containers::build_injected_containers,
    inputs::{JobContext, PodInputs},
    user_containers::configure_user_container,
    volumes::build_volumes,
};
use crate::{
    api::{RUN_LABEL, Run},
    error::Failure,
    operator::controllers::{
        pod_template::{get_or_create_field, iter_containers_mut, prepend_items, set_default},
        run::{
            template_validation::{get_workload_container, parse_pod_spec},
            volume_mode::VolumeMode,
        },
    },
};

const DEFAULT_CLAIM_SIZE: &str = "10Gi";
const DEFAULT_CONTAINER_ANNOTATION: &str = "kubectl.kubernetes.io/default-container";
const APPLYSET_LABEL_PREFIX: &str = "applyset.kubernetes.io/";

/// The name and value of the annotation that stops each node autoscaler from evicting a pod.
const DO_NOT_EVICT_ANNOTATIONS: [(&str, &str); 2] =
    [("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"), ("karpenter.sh/do-not-disrupt", "true")];

/// Returns `None` if `run` does not set `spec.volume.claim`.
pub fn build_claim(run: &Run) -> Option<Value> {
    let mut spec = run.spec.get_volume_claim()?.clone();
    let size_limit = run.spec.volume.as_ref().and_then(|volume| volume.size_limit.clone());
    set_default(&mut spec, &["accessModes"], json!(["ReadWriteOnce"]));
    set_default(&mut spec, &["resources", "requests", "storage"], size_limit.unwrap_or(json!(DEFAULT_CLAIM_SIZE)));

    Some(json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": build_owned_metadata(run),
        "spec": spec,
    }))
}

pub fn build_job(run: &Run, context: &JobContext) -> Result<Value, Failure> {
    let pod_spec = parse_pod_spec(run)?;
    let workload = get_workload_container(&pod_spec)?;
    let volume_mode = VolumeMode::from_run(run, &pod_spec, workload, context.container_config);
    let inputs = PodInputs { run, pod_spec: &pod_spec, workload, volume_mode, context };

    Ok(json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": build_job_metadata(run),
        "spec": {"backoffLimit": 0, "podReplacementPolicy": "Failed", "template": build_pod_template(&inputs)},
    }))
}

/// Returns metadata with the name of `run`, its label and an owner reference to `run`.
fn build_owned_metadata(run: &Run) -> Value {
    let mut owner_reference = run.controller_owner_ref(&());
    if let Some(owner_reference) = &mut owner_reference {
        owner_reference.block_owner_deletion = Some(true);
    }
    json!({"name": run.name_any(), "labels": {RUN_LABEL: run.name_any()}, "ownerReferences": [owner_reference]})
}

/// The Job inherits the Run's labels, because queueing systems such as Kueue select Jobs by label.
///
/// ApplySet labels are omitted, because kubectl would prune a Job that has them.
fn build_job_metadata(run: &Run) -> Value {
    let mut metadata = build_owned_metadata(run);
    for (label, value) in run.labels() {
        if !label.starts_with(APPLYSET_LABEL_PREFIX) {
            set_default(&mut metadata, &["labels", label], json!(value));
        }
    }
    metadata
}

fn build_pod_template(inputs: &PodInputs) -> Value {
    let mut template = inputs.run.spec.template.clone();
    add_pod_metadata(&mut template, inputs);

    for container in iter_containers_mut(&mut template) {
        configure_user_container(container, inputs);
    }

    let spec = &mut template["spec"];
    prepend_items(&mut spec["initContainers"], build_injected_containers(inputs));
    prepend_items(&mut spec["volumes"], build_volumes(inputs.run, inputs.volume_mode));
    prepend_items(&mut spec["imagePullSecrets"], build_missing_pull_secrets(inputs));
    add_pod_settings(spec, inputs);
    template
}

fn add_pod_metadata(template: &mut Value, inputs: &PodInputs) {
    set_default(template, &["metadata", "annotations", DEFAULT_CONTAINER_ANNOTATION], json!(inputs.workload.name));
    add_do_not_evict_annotations(template);

    if let Some(label) = get_or_create_field(template, &["metadata", "labels", RUN_LABEL]) {
        *label = json!(inputs.run.name_any());
    }
}

/// Adds [`DO_NOT_EVICT_ANNOTATIONS`], unless `template` sets either of them to another value.
fn add_do_not_evict_annotations(template: &mut Value) {
    let annotations = &template["metadata"]["annotations"];
    let allows_eviction = DO_NOT_EVICT_ANNOTATIONS
        .iter()
        .any(|(name, value)| !annotations[name].is_null() && annotations[name] != *value);
    if allows_eviction {
        return;
    }

    for (name, value) in DO_NOT_EVICT_ANNOTATIONS {
        set_default(template, &["metadata", "annotations", name], json!(value));
    }
}

/// Returns references to the pull secrets of Vitrine's image that the user's template does not already list.
fn build_missing_pull_secrets(inputs: &PodInputs) -> Vec<Value> {
    let mut references = Vec::new();
    for name in &inputs.context.container_config.image_pull_secrets {
        let is_listed = inputs.pod_spec.image_pull_secrets.iter().flatten().any(|secret| secret.name == *name);
        if !is_listed {
            references.push(json!({"name": name}));
        }
    }
    references
}

fn add_pod_settings(spec: &mut Value, inputs: &PodInputs) {
    let run_spec = &inputs.run.spec;
    spec["restartPolicy"] = json!("Never");
    set_default(spec, &["automountServiceAccountToken"], json!(false));

    // The deadline is set on the pod and not on the Job, so that the kubelet reports the cause and the logs are kept.
    if let Some(deadline_seconds) = run_spec.active_deadline_seconds {
        spec["activeDeadlineSeconds"] = json!(deadline_seconds);
    }

    if run_spec.get_volume_claim().is_some()
        && let Some(fs_group) = inputs.context.container_config.fs_group
    {
        set_default(spec, &["securityContext", "fsGroup"], json!(fs_group));
        set_default(spec, &["securityContext", "fsGroupChangePolicy"], json!("OnRootMismatch"));
    }
}
