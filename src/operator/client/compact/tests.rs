//! Tests for the compact forms and the size limits.

use kube::ResourceExt;
use serde::Serialize;

use super::*;

/// Returns a pod spec with `variable_count` environment variables, which take about 25 bytes and 3 JSON values each.
fn create_pod_spec(variable_count: usize) -> Value {
    let env: Vec<_> = (0..variable_count).map(|index| json!({"name": format!("V{index}"), "value": "x"})).collect();
    json!({
        "containers": [{"name": "main", "env": env}],
        "initContainers": [{"name": "proxy", "restartPolicy": "Always", "image": "proxy"}],
    })
}

fn create_run(pod_spec: Value) -> Value {
    json!({"metadata": {"name": "r"}, "spec": {"repoRef": {"name": "app"}, "template": {"spec": pod_spec}}})
}

fn create_template(pod_spec: Value) -> Value {
    json!({"metadata": {"name": "t"}, "spec": {"run": create_run(pod_spec)["spec"]}})
}

fn parse_object<K: Compact>(object: &Value) -> MaybeInvalid<K> {
    parse_compact(object.to_string().as_bytes()).unwrap()
}

#[track_caller]
fn to_compact_json<K: Compact + Serialize>(object: &Value) -> Value {
    match parse_object::<K>(object) {
        MaybeInvalid::Valid(object) => json!(object),
        MaybeInvalid::Invalid(object) => panic!("{}", object.cause),
    }
}

#[track_caller]
fn get_limit_cause<K: Compact>(object: &Value) -> String {
    let MaybeInvalid::Invalid(object) = parse_object::<K>(object) else { panic!("expected an invalid object") };
    assert_eq!(object.reason, Reason::LimitExceeded);
    object.cause
}

#[test]
fn compact_run_is_independent_of_template_size() {
    let mut large_run = create_run(create_pod_spec(3000));
    large_run["metadata"]["annotations"] = json!({"note": "x".repeat(200_000)});
    large_run["metadata"]["labels"] = json!({"team": "a"});
    large_run["metadata"]["managedFields"] = json!([{"fieldsV1": large_run["spec"]}]);

    let mut compact = to_compact_json::<Run>(&large_run);
    compact["metadata"].as_object_mut().unwrap().remove("annotations");
    assert_eq!(compact, to_compact_json::<Run>(&create_run(create_pod_spec(0))));
}

#[test]
fn compact_run_keeps_container_names_and_restart_policies() {
    let expected =
        json!({"containers": [{"name": "main"}], "initContainers": [{"name": "proxy", "restartPolicy": "Always"}]});
    assert_eq!(to_compact_json::<Run>(&create_run(create_pod_spec(1)))["spec"]["template"]["spec"], expected);
}

#[test]
fn compact_run_drops_non_string_container_name() {
    let run = create_run(json!({"containers": [{"name": {"nested": [1, 2]}}]}));
    assert_eq!(to_compact_json::<Run>(&run)["spec"]["template"]["spec"]["containers"], json!([{}]));
}

#[test]
fn compact_template_keeps_only_repo_ref_of_run() {
    let compact = to_compact_json::<RunTemplate>(&create_template(create_pod_spec(3000)));
    assert_eq!(compact["spec"]["run"], json!({"repoRef": {"name": "app"}}));
}

#[test]
fn compact_pod_keeps_fields_of_state_machine() {
    let time = "2027-01-01T00:00:00Z";
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "p",
            "deletionTimestamp": time,
            "deletionGracePeriodSeconds": 5,
            "labels": {RUN_LABEL: "r"},
        },
        "spec": {
            "containers": [],
            "initContainers": [{"name": "proxy", "restartPolicy": "Always"}],
            "nodeName": "node",
            "terminationGracePeriodSeconds": 5,
        },
        "status": {
            "startTime": time,
            "conditions": [{"type": "Ready", "status": "False"}, {"type": "PodScheduled", "status": "True"}],
        },
    });
    let expected = pod.clone();
    pod["spec"]["containers"] = create_pod_spec(40_000)["containers"].take();

    assert_eq!(to_compact_json::<Pod>(&pod), expected);
}

#[test]
fn run_over_value_count_limit_is_invalid() {
    let cause = get_limit_cause::<Run>(&create_run(create_pod_spec(4000)));
    assert!(cause.starts_with("spec has 12014 JSON values"), "{cause}");
}

#[test]
fn run_over_byte_limit_is_invalid() {
    let cause = get_limit_cause::<Run>(&create_run(json!({"x": "x".repeat(300_000)})));
    assert!(cause.contains("exceeds the limit of 262144"), "{cause}");
}

#[test]
fn template_over_container_limit_is_invalid() {
    let template = create_template(json!({"containers": vec![json!({"name": "c"}); 65]}));
    assert!(get_limit_cause::<RunTemplate>(&template).starts_with("spec.run.template.spec has 65 containers"));
}

#[test]
fn launched_or_finished_run_is_exempt_from_limits() {
    let launched = json!({"phase": "Suspended", "work": {"path": "/work", "repoUID": "1"}});
    for status in [launched, json!({"phase": "Succeeded"})] {
        let mut run = create_run(create_pod_spec(40_000));
        run["status"] = status;
        std::assert_matches!(parse_object::<Run>(&run), MaybeInvalid::Valid(_));
    }
}

#[test]
fn invalid_repo_keeps_only_identity_and_own_finalizer() {
    let finalizers: Vec<_> =
        (0..2000).map(|index| format!("example.com/{index}")).chain([REPO_FINALIZER.into()]).collect();
    let repo = json!({"metadata": {"name": "a", "finalizers": finalizers, "labels": {"a": "b"}}, "spec": {"url": "u"}});
    let repo = parse_object::<Repo>(&repo);

    std::assert_matches!(repo, MaybeInvalid::Invalid(_));
    assert_eq!(repo.name_any(), "a");
    assert_eq!(repo.finalizers(), [REPO_FINALIZER]);
    assert!(repo.labels().is_empty());
}
