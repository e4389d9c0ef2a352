//! Node and operator faults that Vitrine handles without an administrator, and the storage budget for kept work.

use std::time::Duration;

use serde_json::{Value, json};
use vitrine::{
    api::Phase,
    error::{FailureOrigin, Reason},
};

use crate::{
    harness::{
        COMMIT_SCRIPT, IDLE_SCRIPT, Namespace, SecondNode, StartCounter, Volume, WORKLOAD_CONTAINER, cluster,
        manifests::build_broken_dns_patch, node, operator,
    },
    support::{assert_contains, wait_until},
};

#[test]
fn power_loss_ends_runs_and_keeps_last_checkpoint() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({}));
    let app = ns.create_repo("app");
    let node = SecondNode::add(&ns);
    let volume = Volume::new_local(&ns);

    let script = format!("echo source >source; git add source; {COMMIT_SCRIPT}; {IDLE_SCRIPT}");
    let build_run = |name| {
        ns.build_run(name, "app")
            .with_script(&script)
            .with_checkpoint_interval(1)
            .with_pod_spec(node.build_fast_failover_patch())
    };
    let ephemeral_run = build_run("ephemeral").start();
    let persistent_run = build_run("persistent").with_volume_claim(&volume).start();
    for run in [&ephemeral_run, &persistent_run] {
        assert_eq!(run.wait_for_pod()["spec"]["nodeName"], SecondNode::NAME);
        run.wait_for_checkpoint(1, 0);
    }

    node.kill();

    for (run, expected_phase) in [(&ephemeral_run, Phase::Failed), (&persistent_run, Phase::Suspended)] {
        assert_eq!(run.wait_for_failure(expected_phase, Reason::PodLost).origin, FailureOrigin::Infra);
        assert_eq!(run.get_unpushed_work_reason(), "PartlyKept");
        assert_eq!(run.fetch_kept_file(&app, "source"), "source");
    }

    // The Run resumes only after its old pod is force-deleted, because that pod could still be writing to the volume.
    persistent_run.set_suspend(false);
    assert_contains(&persistent_run.wait_for_failure(Phase::Starting, Reason::PodLost).message, &["--force"]);
    ns.run_kubectl(&["delete", "pod", &persistent_run.get_pod_name(), "--force"]).expect_success();
    persistent_run.wait_for_phase(Phase::Running);
}

#[test]
fn node_pressure_eviction_is_infra_failure() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({}));
    ns.create_repo("app");
    let node = SecondNode::add(&ns);
    let volume = Volume::new_local(&ns);

    // Each workload exits on SIGTERM, which is earlier than the timestamp that the kubelet records for the eviction.
    let build_run = |name, exit_code: i32| {
        ns.build_run(name, "app")
            .with_script(&format!("trap 'exit {exit_code}' TERM; sleep 86400 & wait"))
            .with_pod_spec(node.build_node_selector_patch())
    };
    let ephemeral_run = build_run("ephemeral", 0).start();
    let persistent_run = build_run("persistent", 1).with_volume_claim(&volume).start();

    node.cause_disk_pressure();

    assert_eq!(ephemeral_run.wait_for_failure(Phase::Failed, Reason::Evicted).origin, FailureOrigin::Infra);
    assert_eq!(persistent_run.wait_for_failure(Phase::Suspended, Reason::Evicted).origin, FailureOrigin::Infra);
}

#[test]
fn operator_outage_at_workload_exit_loses_no_work() {
    /// Exceeds the 45 s for which the sidecar retries requests other than the final upload.
    const OUTAGE_DURATION: Duration = Duration::from_secs(50);

    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({}));
    ns.create_repo("app");
    let volume = Volume::new_local(&ns);
    let long_grace_run =
        ns.build_run("long-grace", "app").with_pod_spec(json!({"terminationGracePeriodSeconds": 600})).start();
    let persistent_run = ns.build_run("persistent", "app").with_volume_claim(&volume).start();

    operator::stop_all_replicas();
    for run in [&long_grace_run, &persistent_run] {
        run.run_shell(COMMIT_SCRIPT);
        run.signal_workload("USR1");
    }
    std::thread::sleep(OUTAGE_DURATION);
    operator::set_replicas(1);

    long_grace_run.wait_for_phase(Phase::Succeeded);
    assert_eq!(long_grace_run.get_unpushed_work_reason(), "Kept");
    persistent_run.wait_for_failure(Phase::Suspended, Reason::WorkNotKept);
    assert_eq!(persistent_run.wait_for_unpushed_work().commits, 1);
}

/// Returns true if the kubelet has started the workload's container in `pod`, or has failed to create that container.
fn is_workload_start_attempted(pod: &Value) -> bool {
    cluster::find_container_status(pod, WORKLOAD_CONTAINER).is_some_and(|status| {
        let state = &status["state"];
        state["running"].is_object() || state["waiting"]["reason"] == "CreateContainerConfigError"
    })
}

#[test]
fn kubelet_restart_does_not_start_workload_before_setup() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({"nodeCache": {"enabled": true}}));
    ns.create_repo("app");
    let start_counter = StartCounter::listen();

    // The sidecar cannot reach the operator, so its setup never completes.
    let run = ns
        .build_run("gated", "app")
        .with_explicit_user()
        .with_counted_script(&start_counter, IDLE_SCRIPT)
        .with_pod_spec(build_broken_dns_patch())
        .create();
    wait_until("the sidecar to start", || ns.list_objects("events").iter().any(|event| event["reason"] == "Started"));

    node::restart_kubelet();
    wait_until("the kubelet's attempt to start the workload", || is_workload_start_attempted(&run.wait_for_pod()));

    let status = run.get_status();
    assert_eq!(start_counter.count_starts(&run.name), 0);
    assert_eq!(status.phase, Phase::Starting);
    assert_eq!(status.failure, None);

    ns.run_kubectl(&["delete", "run", &run.name, "--cascade=foreground"]).expect_success();
}

/// "Output" is untracked files. "Source" is commits and changes to tracked files.
#[test]
fn storage_budget_drops_output_before_source() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({"limits": {"keptBytesPerNamespace": "4Mi"}}));
    let app = ns.create_repo("app");
    let run_to_completion = |name: &str, script: &str| {
        let run = ns.build_run(name, "app").with_script(script).create();
        run.wait_for_phase(Phase::Succeeded);
        run
    };

    let output_run = run_to_completion("output", "head -c 1500K /dev/urandom >output");
    assert_eq!(output_run.get_unpushed_work_reason(), "Kept");

    // Output may use only half of the budget.
    let mixed_run = run_to_completion("mixed", "head -c 1500K /dev/urandom >output; echo edited >README.md");
    assert_contains(&mixed_run.wait_for_unpushed_work().left_out.concat(), &["`output`", "budget"]);
    assert_eq!(mixed_run.fetch_kept_file(&app, "README.md"), "edited");

    // An upload of commits evicts a finished Run's stored build output.
    let large_commit_script = format!("head -c 3M /dev/urandom >model; git add model; {COMMIT_SCRIPT}");
    let source_run = run_to_completion("source", &large_commit_script);
    assert_eq!(source_run.get_unpushed_work_reason(), "Kept");
    assert_eq!(output_run.get_unpushed_work_reason(), "NotKept");
    ns.wait_for_event("output", "OutputEvicted");

    // Source never evicts other source.
    let later_run = run_to_completion("later", &large_commit_script);
    assert_contains(&later_run.wait_for_unpushed_work().left_out.concat(), &["model", "budget"]);
    assert_eq!(source_run.get_unpushed_work_reason(), "Kept");
}
