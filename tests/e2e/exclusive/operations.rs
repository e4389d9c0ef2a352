//! Operating the operator: its metrics and logs, its API writes when idle, and upgrading and uninstalling its chart.

use serde_json::{Value, json};
use vitrine::{api::Phase, error::Reason};

use crate::{
    harness::{Namespace, Run, cluster, expect_str, operator},
    support::{assert_contains, assert_not_contains, wait_until},
};

/// Returns true if `line` of the API server's metrics counts write requests in an API group that the operator writes.
fn is_write_counter(line: &str) -> bool {
    let has_label = |name: &str, value: &str| line.contains(&format!("{name}=\"{value}\""));

    line.starts_with("apiserver_request_total{")
        && ["vitrine.dev", "batch", "events.k8s.io"].iter().any(|group| has_label("group", group))
        && !["GET", "LIST", "WATCH"].iter().any(|verb| has_label("verb", verb))
}

/// Returns the number of write requests for Vitrine's resources, Jobs and events that the API server has received.
fn count_api_writes() -> u64 {
    let metrics = cluster::get_raw_body("/metrics").unwrap();
    let parse_value = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    metrics.lines().filter(|line| is_write_counter(line)).map(parse_value).sum()
}

/// Lets time pass in which the operator is known to be running.
fn wait_for_lease_renewals(renewal_count: usize) {
    for _ in 0..renewal_count {
        let last_renew_time = operator::get_lease_spec()["renewTime"].take();
        wait_until("the Lease to be renewed", || operator::get_lease_spec()["renewTime"] != last_renew_time);
    }
}

#[test]
fn operator_exposes_metrics_and_json_logs_and_writes_nothing_when_idle() {
    let ns = Namespace::new_exclusive();
    ns.wait_for_other_namespaces_deleted();
    // The new pod label restarts the operator, which resets its counters.
    ns.deploy_operator(json!({"podLabels": {"test": ns.name}}));
    create_objects_in_steady_states(&ns);

    assert_idle_operator_writes_nothing();
    assert_metrics_count_runs_and_fetches();
    assert_not_contains(&operator::get_metrics(), &[&ns.name, "missing-secret"]);
    assert_logs_are_json(&ns);
}

/// Creates valid and invalid Repos and RepoImports, and one blocked, one refused, one finished and one running Run.
fn create_objects_in_steady_states(ns: &Namespace) {
    ns.create_repo_with_imports("app", ["lib"]);
    ns.create_repo_import("dangling", "lib");
    ns.create_repo_with_spec("missing-secret", json!({"secretRef": {"name": "absent"}}));

    let blocked_run = ns.build_run("blocked", "missing-secret").create();
    let refused_run = ns.build_run("refused", "app").with_pod_spec(json!({"shareProcessNamespace": true})).create();
    ns.build_run("finished", "app").with_script("true").create().wait_for_phase(Phase::Succeeded);
    ns.build_run("running", "app").start();

    blocked_run.wait_for_failure(Phase::Blocked, Reason::SecretNotFound);
    refused_run.wait_for_phase(Phase::Refused);
    ns.wait_for_object("jobs", "finished", |job| job["status"]["completionTime"].is_string());
    ns.wait_for_object("jobs", "running", |job| job["status"]["ready"] == 1);
}

fn assert_idle_operator_writes_nothing() {
    let initial_write_count = count_api_writes();
    wait_for_lease_renewals(2);

    assert!(initial_write_count > 0);
    assert_eq!(count_api_writes(), initial_write_count);
}

fn assert_metrics_count_runs_and_fetches() {
    for (series, expected_value) in [
        ("vitrine_leader", 1.0),
        ("vitrine_runs_finished_total{phase=\"Succeeded\"}", 1.0),
        ("vitrine_refusals_total{reason=\"InvalidTemplate\"}", 1.0),
        ("vitrine_launch_seconds_count{stage=\"resolve\"}", 2.0),
        ("vitrine_launch_seconds_count{stage=\"start\"}", 2.0),
    ] {
        assert_eq!(operator::get_metric(series), Some(expected_value), "{series}");
    }

    for series in [
        "vitrine_fetches_total{result=\"fetched\"}",
        "vitrine_fetches_total{result=\"unchanged\"}",
        "vitrine_fetched_bytes_total",
        "vitrine_launch_failures_total{reason=\"SecretNotFound\"}",
    ] {
        assert!(operator::get_metric(series) > Some(0.0), "{series}");
    }
}

fn assert_logs_are_json(ns: &Namespace) {
    let logs = operator::get_logs();
    assert_contains(&logs, &[&ns.name, "SecretNotFound"]);

    for line in logs.lines() {
        let entry: Value = serde_json::from_str(line).expect(line);
        assert!(entry["level"].is_string() && entry["timestamp"].is_string(), "{line}");
    }
}

/// Returns the UIDs of all Repos, RepoImports, Runs, Jobs and pods in `ns`.
fn list_object_uids(ns: &Namespace) -> Vec<String> {
    ["repos", "repoimports", "runs", "jobs", "pods"]
        .into_iter()
        .flat_map(|plural| ns.list_objects(plural))
        .map(|object| expect_str(&object["metadata"]["uid"]).to_owned())
        .collect()
}

#[test]
fn upgrade_preserves_objects_and_uninstall_leaves_them_deletable() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({}));
    let (app, _) = ns.create_repo_with_imports("app", ["lib"]);
    let run = ns.build_run("running", "app").start();
    ns.wait_for_importer_count("lib", 1);
    let expected_uids = list_object_uids(&ns);

    ns.deploy_operator(json!({"logLevel": "debug", "stateDir": "/srv/custom"}));
    run.assert_fetch_and_push_succeed(&app);
    run.run_shell("vitrine pull-base");
    assert_state_directory_applies_only_to_new_run(&ns, &run);
    assert_eq!(list_object_uids(&ns), expected_uids);

    operator::try_uninstall().expect_success();
    assert_eq!(operator::list_pods(), Vec::<Value>::new());
    assert_eq!(list_object_uids(&ns), expected_uids);
    ns.delete_object("repo/lib");
    ns.wait_for_deletion("repos", "lib");
    ns.delete_and_wait();

    // Reinstall the chart for later tests.
    ns.deploy_operator(json!({}));
}

fn assert_state_directory_applies_only_to_new_run(ns: &Namespace, old_run: &Run) {
    assert_eq!(old_run.get_status().work.unwrap().path, format!("{}/work", old_run.get_directory()));

    let new_run = ns.build_run("new", "app").with_script("pwd").create();
    assert_eq!(new_run.wait_for_output(), format!("/srv/custom/{}/new/work", ns.name));
    ns.run_kubectl(&["delete", "run/new", "--cascade=foreground"]).expect_success();
}
