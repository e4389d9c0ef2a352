//! The base manifest to which `vitrine run` applies its flags: a built-in pod template, a file, or a RunTemplate.

use anyhow::{Context, Result};
use kube::Resource;
use serde_json::{Value, json};

use super::flags::PodArgs;
use crate::{
    api::RunTemplate,
    cli::k8s::Cluster,
    manifests::{read_single_object, validate},
    util::{Name, text::escape_path},
};

/// The fields of a Run's spec that are copied from a Job's spec, or from a Run's spec that has no `kind`.
/// `template` is copied separately, and `repoRef` and `suspend` are never copied.
const RUN_FIELDS: [&str; 7] = [
    "activeDeadlineSeconds",
    "ttlSecondsAfterFinished",
    "startTimeoutSeconds",
    "expectImports",
    "work",
    "push",
    "volume",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Platform {
    Generic,
    /// OpenShift assigns each pod a user and a seccomp profile, and rejects a pod that sets different values.
    OpenShift,
}

impl Platform {
    /// Uses API discovery, which needs no permission. Makes no request if the user supplies a template, because the
    /// platform affects only the built-in template.
    pub async fn detect(cluster: &Cluster, args: &PodArgs) -> Self {
        if args.has_template() {
            return Self::Generic;
        }
        match cluster.client.list_api_group_resources("security.openshift.io/v1").await {
            Ok(_) => Self::OpenShift,
            Err(_) => Self::Generic,
        }
    }
}

pub enum ManifestSource {
    Builtin(Platform),
    /// The partial Run manifest that was extracted from the file of `--template`.
    File(Value),
    RunTemplate(Box<RunTemplate>),
}

impl ManifestSource {
    /// Reads the file of `--template`, or else returns the built-in template. Does not contact the cluster.
    pub fn from_args(args: &PodArgs) -> Result<Self> {
        let Some(path) = &args.template else { return Ok(Self::Builtin(Platform::Generic)) };

        let object = read_single_object(path)?;
        if object["kind"] == "RunTemplate" {
            let template = parse_run_template(object).with_context(|| format!("cannot use {}", escape_path(path)))?;
            return Ok(Self::RunTemplate(Box::new(template)));
        }

        let manifest = extract_run_manifest(&object).with_context(|| {
            format!(
                "{} holds no pod template; it needs spec.containers, with at least one container",
                escape_path(path)
            )
        })?;
        Ok(Self::File(manifest))
    }

    pub fn as_run_template(&self) -> Option<&RunTemplate> {
        match self {
            Self::RunTemplate(template) => Some(template),
            Self::Builtin(_) | Self::File(_) => None,
        }
    }

    /// Returns the partial manifest of a Run of `repo`.
    pub fn build_manifest(&self, repo: &Name) -> Result<Value> {
        Ok(match self {
            Self::Builtin(platform) => json!({"spec": {"template": build_restricted_template(*platform)}}),
            Self::File(manifest) => manifest.clone(),
            Self::RunTemplate(template) => json!(template.build_run(repo)?),
        })
    }
}

/// Builds a pod template that satisfies the Pod Security Standard `restricted` on `platform`.
fn build_restricted_template(platform: Platform) -> Value {
    let mut security_context = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    if platform == Platform::Generic {
        security_context["runAsNonRoot"] = json!(true);
        security_context["seccompProfile"] = json!({"type": "RuntimeDefault"});
    }
    json!({"spec": {"containers": [{"name": "workload", "securityContext": security_context}]}})
}

fn parse_run_template(mut object: Value) -> Result<RunTemplate> {
    // `validate` skips an object that has another `apiVersion`.
    object["apiVersion"] = json!(RunTemplate::api_version(&()));
    validate(&object)?;

    Ok(serde_json::from_value(json!({"metadata": object["metadata"], "spec": object["spec"]}))?)
}

/// Converts a Run, a Job, a CronJob, a Pod or a pod template, or the `spec` of any of those, into a partial Run
/// manifest. Returns `None` if `object` has no container.
fn extract_run_manifest(object: &Value) -> Option<Value> {
    let job_template = object.pointer("/spec/jobTemplate").or(object.get("jobTemplate"));
    let object = job_template.unwrap_or(object);

    let wrapped_spec = json!({"spec": object});
    let candidates = [object, &wrapped_spec];

    let Some(workload) = candidates.into_iter().find(|candidate| has_containers(&candidate["spec"]["template"])) else {
        let pod = candidates.into_iter().find(|candidate| has_containers(candidate))?;
        return Some(json!({"spec": {"template": extract_pod_template(pod)}}));
    };

    let mut spec = workload["spec"].as_object().cloned().unwrap_or_default();
    if object["kind"] == "Run" {
        // The copy of a parked Run must not start parked.
        spec.remove("suspend");
    } else {
        spec.retain(|field, _| RUN_FIELDS.contains(&field.as_str()));
    }
    spec.insert("template".into(), extract_pod_template(&workload["spec"]["template"]));
    Some(json!({"metadata": {"labels": workload["metadata"]["labels"]}, "spec": spec}))
}

fn has_containers(pod: &Value) -> bool {
    pod["spec"]["containers"][0].is_object()
}

/// Keeps the spec, labels and annotations of `pod`. Other metadata, such as the name, has no meaning in a template.
fn extract_pod_template(pod: &Value) -> Value {
    let mut template = json!({"spec": pod["spec"]});
    for field in ["labels", "annotations"] {
        let value = &pod["metadata"][field];
        if !value.is_null() {
            template["metadata"][field] = value.clone();
        }
    }
    template
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use kube::CustomResourceExt;

    use super::*;
    use crate::api::Run;

    fn build_pod_spec() -> Value {
        json!({"containers": [{"name": "main"}]})
    }

    #[test]
    fn run_fields_match_run_schema() {
        let crd = json!(Run::crd());
        let properties = crd.pointer("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties").unwrap();
        let schema_fields: BTreeSet<_> = properties.as_object().unwrap().keys().map(String::as_str).collect();

        let handled_fields: BTreeSet<_> = RUN_FIELDS.into_iter().chain(["repoRef", "suspend", "template"]).collect();
        assert_eq!(schema_fields, handled_fields);
    }

    #[test]
    fn pod_keeps_labels_and_drops_name() {
        let pod = json!({"kind": "Pod", "metadata": {"name": "web", "labels": {"a": "1"}}, "spec": build_pod_spec()});
        let template = json!({"metadata": {"labels": {"a": "1"}}, "spec": build_pod_spec()});

        assert_eq!(extract_run_manifest(&pod), Some(json!({"spec": {"template": template}})));
    }

    #[test]
    fn bare_pod_spec_becomes_template() {
        let expected = json!({"spec": {"template": {"spec": build_pod_spec()}}});
        assert_eq!(extract_run_manifest(&build_pod_spec()), Some(expected));
    }

    #[test]
    fn job_keeps_only_fields_that_run_has() {
        let template = json!({"spec": build_pod_spec()});
        let job =
            json!({"kind": "Job", "spec": {"backoffLimit": 2, "activeDeadlineSeconds": 60, "template": template}});

        let expected = json!({"activeDeadlineSeconds": 60, "template": template});
        assert_eq!(extract_run_manifest(&job).unwrap()["spec"], expected);
    }

    #[test]
    fn cron_job_is_read_as_its_job_template() {
        let job = json!({"spec": {"activeDeadlineSeconds": 60, "template": {"spec": build_pod_spec()}}});
        let cron_job = json!({"kind": "CronJob", "spec": {"schedule": "@daily", "jobTemplate": job}});

        assert_eq!(extract_run_manifest(&cron_job).unwrap()["spec"], job["spec"]);
    }

    #[test]
    fn parked_run_drops_suspend() {
        let template = json!({"spec": build_pod_spec()});
        let run = json!({"kind": "Run", "spec": {"suspend": true, "template": template}});

        assert_eq!(extract_run_manifest(&run).unwrap()["spec"], json!({"template": template}));
    }

    #[test]
    fn object_without_containers_has_no_manifest() {
        assert_eq!(extract_run_manifest(&json!({"kind": "Pod", "spec": {"containers": []}})), None);
    }
}
