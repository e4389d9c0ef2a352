//! Builds a Run by applying the flags of `vitrine run` to a base manifest.

use anyhow::{Context, Result, ensure};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{
    flags::{PodArgs, RunArgs, RunAsUser, StorageArgs},
    json_edit::{append_items, get_mapping_mut, remove_field, set_field},
    manifest_source::{ManifestSource, Platform},
};
use crate::{
    api::{Run, TRIGGER_LABEL},
    manifests::validate,
    util::Name,
};

/// Many images run as root or as a named user, and `runAsNonRoot` rejects both unless `runAsUser` is set.
const DEFAULT_UID: u32 = 1000;

pub fn build_run(args: &RunArgs, source: &ManifestSource, repo: &Name, metadata: ObjectMeta) -> Result<Run> {
    let mut manifest = source.build_manifest(repo)?;
    set_identity(&mut manifest, repo, metadata);
    // Errors in the base manifest are reported before the flags are applied.
    validate(&manifest)?;

    for label in &args.cluster.labels {
        let (key, value) = label.split_once('=').context("--label takes KEY=VALUE")?;
        get_mapping_mut(&mut manifest["metadata"], "labels")?[key] = value.into();
    }
    apply_spec_flags(&mut manifest["spec"], args)?;
    apply_storage_flags(&mut manifest["spec"], &args.storage);
    apply_pod_flags(&mut manifest["spec"]["template"]["spec"], args, source)?;

    validate(&manifest)?;
    Ok(serde_json::from_value(manifest)?)
}

/// Sets the type, metadata and Repo of `manifest`. Of its previous metadata, only the labels are kept.
fn set_identity(manifest: &mut Value, repo: &Name, metadata: ObjectMeta) {
    let mut labels = manifest["metadata"]["labels"].take();
    // The operator garbage-collects Runs that have this label, and must not delete a user's copy of such a Run.
    remove_field(&mut labels, TRIGGER_LABEL);

    manifest["apiVersion"] = json!("vitrine.dev/v1alpha1");
    manifest["kind"] = json!("Run");
    manifest["metadata"] = json!(metadata);
    if !labels.is_null() {
        manifest["metadata"]["labels"] = labels;
    }
    manifest["spec"]["repoRef"] = json!({"name": repo});
}

fn apply_spec_flags(spec: &mut Value, args: &RunArgs) -> Result<()> {
    set_field(spec, "startTimeoutSeconds", args.cluster.start_timeout);
    set_field(spec, "activeDeadlineSeconds", args.cluster.deadline);
    set_field(spec, "ttlSecondsAfterFinished", args.cluster.ttl);

    let expected_imports = args.cluster.expected_imports.iter().chain(&args.cluster.importers_of);
    append_items(spec, "expectImports", expected_imports.map(|name| json!(name)))?;

    set_field(&mut spec["work"], "ref", args.work_ref.as_deref());
    set_field(&mut spec["work"], "pullRequest", args.pull_request);
    set_field(&mut spec["work"], "base", args.base.as_deref());
    set_field(spec, "push", args.build_push_spec().map(|push| json!(push)));
    Ok(())
}

fn apply_storage_flags(spec: &mut Value, args: &StorageArgs) {
    if args.no_keep_work {
        spec["work"]["keep"] = json!(false);
    }
    set_field(&mut spec["work"], "checkpointIntervalSeconds", args.checkpoint_interval);

    set_field(&mut spec["volume"], "sizeLimit", args.size_limit.as_deref());
    if args.claim {
        let claim = &mut spec["volume"]["claim"];
        if !claim.is_object() {
            *claim = json!({});
        }
        set_field(claim, "storageClassName", args.storage_class.as_deref());
    }
}

/// Applies the flags to `pod_spec` and to its first container.
fn apply_pod_flags(pod_spec: &mut Value, args: &RunArgs, source: &ManifestSource) -> Result<()> {
    set_field(pod_spec, "serviceAccountName", args.pod.service_account.as_deref());
    append_items(pod_spec, "imagePullSecrets", args.pod.image_pull_secrets.iter().map(|name| json!({"name": name})))?;

    let container = &mut pod_spec["containers"][0];
    set_field(container, "image", args.pod.image.as_deref());
    set_field(container, "imagePullPolicy", args.pod.image_pull_policy.as_deref());
    ensure!(container["image"].is_string(), "the template's first container has no image; pass --image");

    apply_command(container, args)?;
    apply_env_flags(container, &args.pod)?;
    apply_stdio_flags(container, args);
    apply_resource_flags(container, &args.pod)?;
    apply_user_flag(container, &args.pod, source)
}

/// Replaces both the `command` and the `args` of `container`, if a command was given.
fn apply_command(container: &mut Value, args: &RunArgs) -> Result<()> {
    if args.command.is_empty() {
        return Ok(());
    }

    let mut command = Vec::new();
    for argument in &args.command {
        let argument = argument.to_str().context("on a cluster, CMD must be UTF-8")?;
        command.push(escape_variable_references(argument));
    }
    container["command"] = command.into();
    remove_field(container, "args");
    Ok(())
}

fn apply_env_flags(container: &mut Value, args: &PodArgs) -> Result<()> {
    for assignment in &args.env {
        // The error does not quote `assignment`, because a value that lacks its name may be a secret.
        let (name, value) =
            assignment.split_once('=').filter(|(name, _)| !name.is_empty()).context("--env takes NAME=VALUE")?;

        if let Some(variables) = container.get_mut("env").and_then(Value::as_array_mut) {
            variables.retain(|variable| variable["name"] != name);
        }
        append_items(container, "env", [json!({"name": name, "value": escape_variable_references(value)})])?;
    }

    append_items(container, "envFrom", args.env_from.iter().map(|name| json!({"secretRef": {"name": name}})))
}

fn apply_stdio_flags(container: &mut Value, args: &RunArgs) {
    if args.stdin {
        container["stdin"] = json!(true);
    }
    if args.stdin && !args.cluster.detach {
        container["stdinOnce"] = json!(true);
    }
    if args.tty {
        container["tty"] = json!(true);
    }
}

fn apply_resource_flags(container: &mut Value, args: &PodArgs) -> Result<()> {
    for (resource_name, quantity) in [("cpu", &args.cpu), ("memory", &args.memory)] {
        let Some(quantity) = quantity else { continue };

        let resources = get_mapping_mut(container, "resources")?;
        for field in ["requests", "limits"] {
            get_mapping_mut(resources, field)?[resource_name] = json!(quantity);
        }
    }
    Ok(())
}

fn apply_user_flag(container: &mut Value, args: &PodArgs, source: &ManifestSource) -> Result<()> {
    let uid = match (args.user, source) {
        (Some(RunAsUser::Id(uid)), _) => uid,
        (None, ManifestSource::Builtin(Platform::Generic)) => DEFAULT_UID,
        (Some(RunAsUser::Image) | None, _) => return Ok(()),
    };

    let security_context = get_mapping_mut(container, "securityContext")?;
    security_context["runAsUser"] = json!(uid);
    security_context["runAsNonRoot"] = json!(uid != 0);
    Ok(())
}

/// Escapes `text` so that the workload receives it verbatim, as on the host runner.
/// The kubelet expands `$(NAME)`, and replaces `$$` with `$`.
fn escape_variable_references(text: &str) -> String {
    let mut escaped = String::new();
    for (index, character) in text.char_indices() {
        if character == '$' && text[index + 1..].starts_with(['$', '(']) {
            escaped.push('$');
        }
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::test_args::parse_args;

    fn build_manifest(flags: &str, source: &ManifestSource) -> Value {
        let args: RunArgs = parse_args(&format!("app --image busybox {flags}")).unwrap();
        let metadata = ObjectMeta { name: Some("fix".into()), ..ObjectMeta::default() };

        json!(build_run(&args, source, &"app".parse().unwrap(), metadata).unwrap())
    }

    fn build_container(flags: &str, source: &ManifestSource) -> Value {
        build_manifest(flags, source)["spec"]["template"]["spec"]["containers"][0].take()
    }

    fn build_file_source() -> ManifestSource {
        let container = json!({"name": "main", "args": ["old"], "env": [{"name": "MODE", "value": "old"}]});
        ManifestSource::File(json!({
            "metadata": {"labels": {"team": "shop", TRIGGER_LABEL: "change"}},
            "spec": {"template": {"spec": {"containers": [container]}}},
        }))
    }

    #[test]
    fn builtin_template_runs_as_default_uid() {
        let container = build_container("", &ManifestSource::Builtin(Platform::Generic));
        assert_eq!(container["securityContext"]["runAsUser"], DEFAULT_UID);
    }

    #[test]
    fn builtin_template_on_openshift_sets_no_uid() {
        let container = build_container("", &ManifestSource::Builtin(Platform::OpenShift));
        assert_eq!(container["securityContext"]["runAsUser"], Value::Null);
    }

    #[test]
    fn root_user_disables_run_as_non_root() {
        let container = build_container("--user 0", &ManifestSource::Builtin(Platform::Generic));
        assert_eq!(container["securityContext"]["runAsNonRoot"], false);
    }

    #[test]
    fn user_template_gets_no_security_context() {
        assert_eq!(build_container("", &build_file_source())["securityContext"], Value::Null);
    }

    #[test]
    fn command_replaces_template_args() {
        let container = build_container("-- make test", &build_file_source());
        assert_eq!(container["command"], json!(["make", "test"]));
        assert_eq!(container["args"], Value::Null);
    }

    #[test]
    fn env_flag_replaces_template_variable() {
        let container = build_container("--env MODE=new", &build_file_source());
        assert_eq!(container["env"], json!([{"name": "MODE", "value": "new"}]));
    }

    #[test]
    fn trigger_label_is_not_copied() {
        assert_eq!(build_manifest("", &build_file_source())["metadata"]["labels"], json!({"team": "shop"}));
    }

    #[test]
    fn escape_variable_references_doubles_only_special_dollar_signs() {
        assert_eq!(["$(A)", "$$", "$A", "a$"].map(escape_variable_references), ["$$(A)", "$$$", "$A", "a$"]);
    }
}
