//! Validates a single manifest against its CRD's schema, and against Rust equivalents of the CRD's CEL rules.

use std::{io, sync::OnceLock};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use kube::CustomResourceExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    diagnostic::FieldError,
    limits::check_object_limits,
    metadata::parse_metadata,
    object::{Kind, Object, get_nonempty_str},
    quantities::check_run_quantities,
    schema,
    secret::parse_secret,
};
use crate::{
    api::{RunSpec, RunTemplate},
    git::RemoteUrl,
    k8s::lenient::JsonSize,
};

const CUSTOM_RESOURCE_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];

/// Validates an object that a command has built. The error has one line for each problem. An object of an unrecognized
/// kind is not validated.
pub fn validate(object: &impl Serialize) -> io::Result<()> {
    let manifest = serde_json::to_value(object)?;
    let name = get_nonempty_str(&manifest, "/metadata/name").unwrap_or_default().to_owned();
    let Ok(Some(kind)) = Kind::from_manifest(&manifest) else { return Ok(()) };
    let Err(errors) = parse_object(kind, manifest) else { return Ok(()) };

    let messages: Vec<_> = errors.into_iter().map(|error| error.with_object_name(kind, &name).message).collect();
    Err(io::Error::other(messages.join("\n")))
}

/// Converts `manifest` to a typed object, or returns all of its errors.
pub fn parse_object(kind: Kind, mut manifest: Value) -> Result<Object, Vec<FieldError>> {
    let mut errors = Vec::new();
    if !matches!(kind, Kind::GitHost | Kind::Secret)
        && let Err(violation) = check_object_limits(&manifest, JsonSize::from_value(&manifest["spec"]))
    {
        errors.push(FieldError::new(violation.pointer, violation.message));
    }

    let metadata = parse_metadata(kind, manifest["metadata"].take(), &mut errors);
    let Some(mut object) = parse_content(kind, manifest, &mut errors) else { return Err(errors) };
    check_spec_rules(&object, &mut errors);
    if !errors.is_empty() {
        return Err(errors);
    }

    *object.metadata_mut() = metadata;
    Ok(object)
}

/// Parses everything in `manifest` except `metadata`.
fn parse_content(kind: Kind, manifest: Value, errors: &mut Vec<FieldError>) -> Option<Object> {
    static REPO_SCHEMA: OnceLock<JSONSchemaProps> = OnceLock::new();
    static REPO_IMPORT_SCHEMA: OnceLock<JSONSchemaProps> = OnceLock::new();
    static RUN_SCHEMA: OnceLock<JSONSchemaProps> = OnceLock::new();
    static RUN_TEMPLATE_SCHEMA: OnceLock<JSONSchemaProps> = OnceLock::new();
    static GIT_HOST_SCHEMA: OnceLock<JSONSchemaProps> = OnceLock::new();

    match kind {
        Kind::Repo => parse_custom_resource(&REPO_SCHEMA, manifest, errors).map(Object::Repo),
        Kind::RepoImport => parse_custom_resource(&REPO_IMPORT_SCHEMA, manifest, errors).map(Object::RepoImport),
        Kind::Run => parse_custom_resource(&RUN_SCHEMA, manifest, errors).map(Object::Run),
        Kind::RunTemplate => parse_custom_resource(&RUN_TEMPLATE_SCHEMA, manifest, errors).map(Object::RunTemplate),
        Kind::GitHost => parse_custom_resource(&GIT_HOST_SCHEMA, manifest, errors).map(Object::GitHost),
        Kind::Secret => Some(Object::Secret(parse_secret(&manifest, errors).into())),
    }
}

/// Validates and deserializes the `spec` of `manifest`. Like `kubectl apply`, it ignores `status`.
fn parse_custom_resource<K: CustomResourceExt + DeserializeOwned>(
    schema_cache: &OnceLock<JSONSchemaProps>,
    mut manifest: Value,
    errors: &mut Vec<FieldError>,
) -> Option<Box<K>> {
    let spec_schema =
        schema_cache.get_or_init(|| build_spec_schema::<K>().expect("each CRD has a schema for its spec"));
    schema::check_unknown_fields(manifest.as_object()?, CUSTOM_RESOURCE_FIELDS.iter(), "", errors);

    let mut spec = manifest["spec"].take();
    let previous_error_count = errors.len();
    schema::validate_value(spec_schema, &mut spec, "/spec", errors);
    if errors.len() > previous_error_count {
        return None;
    }

    schema::deserialize_value(Value::from_iter([("metadata", json!({})), ("spec", spec)]), "", errors)
}

fn build_spec_schema<K: CustomResourceExt>() -> Option<JSONSchemaProps> {
    let root_schema = K::crd().spec.versions.remove(0).schema?.open_api_v3_schema?;

    root_schema.properties?.remove("spec")
}

/// Checks the rules that the OpenAPI schema cannot express.
fn check_spec_rules(object: &Object, errors: &mut Vec<FieldError>) {
    match object {
        Object::Repo(repo) => {
            if let Err(error) = repo.spec.url.parse::<RemoteUrl>() {
                errors.push(FieldError::new("/spec/url", error.to_string()));
            }
        }
        Object::RepoImport(repo_import) => {
            if repo_import.spec.repo_ref == repo_import.spec.target_ref {
                let message = "a Repo cannot import itself; its Runs already have a clone of it in work/";
                errors.push(FieldError::new("/spec/targetRef/name", message));
            }
        }
        Object::Run(run) => check_run_spec(&run.spec, "/spec", errors),
        Object::RunTemplate(template) => check_run_template(template, errors),
        Object::GitHost(host) => {
            if let Err(error) = host.check_url() {
                errors.push(FieldError::new("/spec/url", error.to_string()));
            }
        }
        Object::Secret(_) => {}
    }
}

fn check_run_template(template: &RunTemplate, errors: &mut Vec<FieldError>) {
    if let Err(failure) = template.spec.build_repo_predicate() {
        errors.push(FieldError::new("/spec/repoSelector", failure.message));
    }

    // No rule depends on the Repo, so one sample Run represents all Runs of the template.
    let sample_repo = "sample".parse().expect("the name is valid");
    match template.build_run(&sample_repo) {
        Ok(run) => check_run_spec(&run.spec, "/spec/run", errors),
        Err(_) => errors.push(FieldError::from_field("/spec/run", "is not a valid Run spec")),
    }
}

fn check_run_spec(spec: &RunSpec, pointer: &str, errors: &mut Vec<FieldError>) {
    if spec.suspend && spec.get_volume_claim().is_none() {
        let message = "needs volume.claim, because an emptyDir is deleted with the pod";
        errors.push(FieldError::from_field(&format!("{pointer}/suspend"), message));
    }
    if spec.get_pull_request_number().is_some() && spec.get_work_ref().is_some() {
        let message = "conflicts with work.ref; set only one of them";
        errors.push(FieldError::from_field(&format!("{pointer}/work/pullRequest"), message));
    }
    check_run_quantities(spec, pointer, errors);
    if !spec.template["spec"]["containers"][0].is_object() {
        let message = "must list at least one container";
        errors.push(FieldError::from_field(&format!("{pointer}/template/spec/containers"), message));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_invalid_fields(kind: Kind, spec: Value) -> Vec<String> {
        let errors = parse_object(kind, json!({"metadata": {"name": "a"}, "spec": spec})).err().unwrap_or_default();
        errors.into_iter().map(|error| error.pointer).collect()
    }

    fn build_run_spec(mut fields: Value) -> Value {
        fields["repoRef"] = json!({"name": "app"});
        fields["template"] = json!({"spec": {"containers": [{"name": "main"}]}});
        fields
    }

    #[test]
    fn repo_url_with_password_is_invalid() {
        assert_eq!(list_invalid_fields(Kind::Repo, json!({"url": "https://a:b@example.com/x"})), ["/spec/url"]);
    }

    #[test]
    fn self_import_is_invalid() {
        let spec = json!({"repoRef": {"name": "app"}, "targetRef": {"name": "app"}});

        assert_eq!(list_invalid_fields(Kind::RepoImport, spec), ["/spec/targetRef/name"]);
    }

    #[test]
    fn suspend_requires_volume_claim() {
        let without_claim = build_run_spec(json!({"suspend": true}));
        let with_claim = build_run_spec(json!({"suspend": true, "volume": {"claim": {}}}));

        assert_eq!(list_invalid_fields(Kind::Run, without_claim), ["/spec/suspend"]);
        assert!(list_invalid_fields(Kind::Run, with_claim).is_empty());
    }

    #[test]
    fn run_rules_apply_to_run_template() {
        let run_spec = build_run_spec(json!({"work": {"ref": "main", "pullRequest": 1}}));

        assert_eq!(list_invalid_fields(Kind::RunTemplate, json!({"run": run_spec})), ["/spec/run/work/pullRequest"]);
    }

    #[test]
    fn run_without_containers_is_invalid() {
        let spec = json!({"repoRef": {"name": "app"}, "template": {"spec": {}}});

        assert_eq!(list_invalid_fields(Kind::Run, spec), ["/spec/template/spec/containers"]);
    }
}
