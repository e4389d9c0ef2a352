//! Tests the JSON of the Job and the PersistentVolumeClaim that are built for a Run.

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, from_value, json};

use super::{JobContext, build_claim, build_job};
use crate::{
    api::{INIT_CONTAINER, RUN_LABEL, Run},
    operator::{
        container_config::InjectedContainerConfig,
        controllers::{
            pod_template::get_or_create_field,
            run::{pod_spec::iter_all_containers, volume_mode::get_node_cache_owner},
        },
    },
    run_dir::RunDir,
};

const CONTAINERS_PATH: &str = "spec.template.spec.containers";
const RUN_AS_USER_PATH: &str = "spec.template.spec.securityContext.runAsUser";

#[derive(Clone, Copy, PartialEq)]
enum ClusterSetup {
    Default,
    WithCpuQuota,
    WithNodeCache,
}

/// Returns a Run with the single container `main`. Each key of `overrides` is the dot-separated path of a field to set.
fn make_run(overrides: &Value) -> Run {
    let spec = json!({"repoRef": {"name": "app"}, "template": {"spec": {"containers": [{"name": "main"}]}}});
    let mut run = json!({"metadata": {"name": "run", "uid": "run"}, "spec": spec});
    for (dotted_path, value) in overrides.as_object().unwrap() {
        let path: Vec<_> = dotted_path.split('.').collect();
        *get_or_create_field(&mut run, &path).unwrap() = value.clone();
    }
    from_value(run).unwrap()
}

fn build_test_job(overrides: &Value, cluster_setup: ClusterSetup) -> Value {
    let container_config = InjectedContainerConfig {
        cpu_limit_under_quota: "500m".into(),
        has_node_cache: cluster_setup == ClusterSetup::WithNodeCache,
        ..InjectedContainerConfig::default()
    };
    let context = JobContext {
        run_dir: &RunDir::from_root("/run".into()),
        container_config: &container_config,
        ca_pem: "",
        needs_cpu_limit: cluster_setup == ClusterSetup::WithCpuQuota,
        has_default_storage_limit: false,
    };
    build_job(&make_run(overrides), &context).unwrap()
}

fn build_pod_spec(overrides: Value, cluster_setup: ClusterSetup) -> Value {
    build_test_job(&overrides, cluster_setup)["spec"]["template"]["spec"].take()
}

/// Returns the `env` that a container gets if the template gives it the single `variable`.
fn build_container_env(variable: Value) -> Value {
    let overrides = json!({CONTAINERS_PATH: [{"name": "main", "env": [variable]}]});
    build_pod_spec(overrides, ClusterSetup::Default)["containers"][0]["env"].take()
}

fn build_sidecar_resources(overrides: Value) -> Value {
    build_pod_spec(overrides, ClusterSetup::Default)["initContainers"][0]["resources"].take()
}

/// Returns the field at the JSON `pointer` in the sidecar and in the init container.
fn get_injected_fields(pod_spec: &Value, pointer: &str) -> Value {
    json!([pod_spec["initContainers"][0].pointer(pointer), pod_spec["initContainers"][1].pointer(pointer)])
}

fn list_item_fields(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn build_job_preserves_unknown_fields() {
    let user_spec = json!({"futureField": 1, "containers": [{"name": "main", "futureField": 2}]});

    let pod_spec = build_pod_spec(json!({"spec.template.spec": user_spec}), ClusterSetup::Default);
    assert_eq!(pod_spec["futureField"], 1);
    assert_eq!(pod_spec["containers"][0]["futureField"], 2);
}

#[test]
fn git_config_is_appended_to_literal_user_value() {
    let env = build_container_env(json!({"name": "GIT_CONFIG_PARAMETERS", "value": "'a.b=c'"}));
    assert_eq!(env[3]["value"], "'a.b=c' 'safe.directory=/run/work' 'include.path=/run/gitconfig'");
}

#[test]
fn git_config_references_user_value_from_config_map() {
    let source = json!({"configMapKeyRef": {"name": "git", "key": "parameters"}});

    let env = build_container_env(json!({"name": "GIT_CONFIG_PARAMETERS", "valueFrom": source}));
    assert_eq!(env[3]["valueFrom"], source);
    assert_eq!(env[4]["value"], "$(GIT_CONFIG_PARAMETERS) 'safe.directory=/run/work' 'include.path=/run/gitconfig'");
}

#[test]
fn run_directory_variables_come_first_and_replace_user_values() {
    let env = build_container_env(json!({"name": "VITRINE_RUN_DIR", "value": "/other"}));

    let expected_names = json!([
        "VITRINE_RUN_DIR",
        "VITRINE_IMPORTS",
        "VITRINE_CONTEXT",
        "GIT_CONFIG_PARAMETERS",
        "CARGO_NET_GIT_FETCH_WITH_CLI",
        "EMAIL",
    ]);
    assert_eq!(list_item_fields(&env, "name"), expected_names);
    assert_eq!(env[0]["value"], "/run");
}

#[test]
fn default_email_is_omitted_if_container_may_set_its_own() {
    for container in [
        json!({"name": "main", "env": [{"name": "EMAIL", "value": "user@example.com"}]}),
        json!({"name": "main", "envFrom": [{"secretRef": {"name": "settings"}}]}),
    ] {
        let pod_spec = build_pod_spec(json!({CONTAINERS_PATH: [container]}), ClusterSetup::Default);
        assert!(!pod_spec["containers"][0]["env"].to_string().contains("vitrine@localhost"), "{container}");
    }
}

#[test]
fn job_inherits_run_labels_except_reserved_labels() {
    let labels = json!({"queue": "a", RUN_LABEL: "other", "applyset.kubernetes.io/part-of": "x"});

    let job = build_test_job(&json!({"metadata.labels": labels}), ClusterSetup::Default);
    assert_eq!(job["metadata"]["labels"], json!({"queue": "a", RUN_LABEL: "run"}));
}

#[test]
fn do_not_evict_annotations_are_set_unless_template_overrides() {
    const AUTOSCALER_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    const KARPENTER_ANNOTATION: &str = "karpenter.sh/do-not-disrupt";

    for (user_annotations, expected) in [
        (json!({}), json!(["false", "true"])),
        (json!({KARPENTER_ANNOTATION: "true"}), json!(["false", "true"])),
        (json!({AUTOSCALER_ANNOTATION: "true"}), json!(["true", null])),
        (json!({KARPENTER_ANNOTATION: "false"}), json!([null, "false"])),
    ] {
        let job =
            build_test_job(&json!({"spec.template.metadata.annotations": user_annotations}), ClusterSetup::Default);

        let annotations = &job["spec"]["template"]["metadata"]["annotations"];
        assert_eq!(json!([annotations[AUTOSCALER_ANNOTATION], annotations[KARPENTER_ANNOTATION]]), expected);
    }
}

#[test]
fn sidecar_storage_request_includes_run_directory_in_empty_dir() {
    let resources = build_sidecar_resources(json!({"status.volumeBytes": 1000 << 20}));
    assert_eq!(resources["requests"]["ephemeral-storage"], "1096Mi");
}

#[test]
fn sidecar_storage_request_excludes_run_directory_on_claim() {
    let resources = build_sidecar_resources(json!({"status.volumeBytes": 1000 << 20, "spec.volume.claim": {}}));
    assert_eq!(resources["requests"]["ephemeral-storage"], "96Mi");
}

#[test]
fn sidecar_has_no_storage_limit_by_default() {
    let resources = build_sidecar_resources(json!({"status.volumeBytes": 1000 << 20}));
    assert_eq!(resources["limits"]["ephemeral-storage"], Value::Null);
}

#[test]
fn sidecar_storage_limit_is_twice_its_request_if_template_has_limit() {
    let containers = json!([{"name": "main", "resources": {"limits": {"ephemeral-storage": "10Mi"}}}]);

    let resources = build_sidecar_resources(json!({"status.volumeBytes": 1000 << 20, CONTAINERS_PATH: containers}));
    assert_eq!(resources["limits"]["ephemeral-storage"], "2192Mi");
}

#[test]
fn node_cache_pod_has_init_container_only_if_workload_image_is_needed() {
    let containers_with_home = json!([{"name": "main", "env": [{"name": "HOME", "value": "/tmp"}]}]);

    for (overrides, expected) in [
        (json!({}), true),
        (json!({RUN_AS_USER_PATH: 7}), true),
        (json!({RUN_AS_USER_PATH: 0}), false),
        (json!({RUN_AS_USER_PATH: 7, CONTAINERS_PATH: containers_with_home}), false),
        (json!({RUN_AS_USER_PATH: 0, "spec.template.spec.runtimeClassName": "kata"}), true),
    ] {
        let pod_spec: PodSpec = from_value(build_pod_spec(overrides.clone(), ClusterSetup::WithNodeCache)).unwrap();

        let has_init_container = iter_all_containers(&pod_spec).any(|container| container.name == INIT_CONTAINER);
        assert_eq!(has_init_container, expected, "{overrides}");
        assert!(pod_spec.volumes.iter().flatten().any(|volume| volume.csi.is_some()), "{overrides}");
    }
}

#[test]
fn node_cache_is_not_used_with_user_namespace_or_claim() {
    for overrides in [
        json!({RUN_AS_USER_PATH: 0, "spec.template.spec.hostUsers": false}),
        json!({RUN_AS_USER_PATH: 0, "spec.volume.claim": {}}),
    ] {
        let pod_spec: PodSpec = from_value(build_pod_spec(overrides.clone(), ClusterSetup::WithNodeCache)).unwrap();

        assert!(pod_spec.volumes.iter().flatten().all(|volume| volume.csi.is_none()), "{overrides}");
        assert!(iter_all_containers(&pod_spec).any(|container| container.name == INIT_CONTAINER), "{overrides}");
    }
}

#[test]
fn node_cache_owner_is_workload_user_only_if_template_sets_run_as_user() {
    for (overrides, expected) in
        [(json!({}), false), (json!({RUN_AS_USER_PATH: 7}), true), (json!({RUN_AS_USER_PATH: 0}), true)]
    {
        let pod_spec = from_value(build_pod_spec(overrides.clone(), ClusterSetup::WithNodeCache)).unwrap();

        let is_workload_user = get_node_cache_owner(&pod_spec).is_workload_user;
        assert_eq!(is_workload_user, expected, "{overrides}");
    }
}

#[test]
fn pod_without_init_container_mounts_start_gate() {
    let pod_spec = build_pod_spec(json!({RUN_AS_USER_PATH: 0}), ClusterSetup::WithNodeCache);

    let mounts = pod_spec["containers"][0]["volumeMounts"].as_array().unwrap();
    assert_eq!(mounts.last().unwrap()["mountPath"], "/var/run/vitrine-gate");
}

#[test]
fn injected_containers_have_cpu_limit_only_under_quota() {
    for (cluster_setup, expected) in
        [(ClusterSetup::Default, json!([null, null])), (ClusterSetup::WithCpuQuota, json!(["500m", "500m"]))]
    {
        let pod_spec = build_pod_spec(json!({}), cluster_setup);
        assert_eq!(get_injected_fields(&pod_spec, "/resources/limits/cpu"), expected);
    }
}

#[test]
fn injected_containers_have_seccomp_profile_only_if_template_has_one() {
    let with_profile = json!({"spec.template.spec.securityContext.seccompProfile.type": "RuntimeDefault"});

    for (overrides, expected) in
        [(json!({}), json!([null, null])), (with_profile, json!(["RuntimeDefault", "RuntimeDefault"]))]
    {
        let pod_spec = build_pod_spec(overrides, ClusterSetup::Default);
        assert_eq!(get_injected_fields(&pod_spec, "/securityContext/seccompProfile/type"), expected);
    }
}

#[test]
fn claim_size_defaults_to_size_limit() {
    let claim = build_claim(&make_run(&json!({"spec.volume": {"claim": {}, "sizeLimit": "2Gi"}}))).unwrap();
    assert_eq!(claim["spec"], json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}));
}
