//! Per-namespace limits whose tests need particular chart values, or an operator with no other load.

use serde_json::json;
use vitrine::{api::Phase, error::Reason};

use crate::{
    harness::{
        NODE_IP, Namespace,
        manifests::{build_env_patch, build_manifest},
        operator,
    },
    support::{FakeForge, Forge},
};

/// Returns the peak resident memory of the operator's process.
fn get_peak_memory_mib() -> u64 {
    let peak_kib: u64 = operator::run_shell("grep VmHWM /proc/1/status | tr -dc 0-9").parse().unwrap();
    peak_kib / 1024
}

fn restart_operator() {
    operator::kill_leader();
    operator::wait_for_replicas(1);
}

/// Creates a Run and a RunTemplate, both with `variable_count` environment variables. The Run's Repo does not exist.
fn create_large_objects(ns: &Namespace, name: &str, variable_count: usize) {
    let run = ns.build_run(name, "missing").with_container(build_env_patch(variable_count)).into_manifest();
    let template = build_manifest("RunTemplate", name, json!({"run": run["spec"]}));
    ns.run_kubectl_with_objects(&["create"], &[run, template]).expect_success();
}

#[test]
fn operator_memory_does_not_grow_with_template_size() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({}));
    restart_operator();
    let idle_mib = get_peak_memory_mib();

    // The `over-*` objects have about 1 MB each. The `under-*` objects are just below the limit of 10,000 JSON values.
    for index in 0..24 {
        create_large_objects(&ns, &format!("over-{index}"), 33_000);
        create_large_objects(&ns, &format!("under-{index}"), 3200);
    }
    for index in 0..24 {
        ns.get_run(&format!("over-{index}")).wait_for_failure(Phase::Refused, Reason::LimitExceeded);
        ns.get_run(&format!("under-{index}")).wait_for_failure(Phase::Blocked, Reason::RepoNotFound);
        ns.wait_for_ready_reason("runtemplates", &format!("over-{index}"), "LimitExceeded");
        ns.wait_for_ready_reason("runtemplates", &format!("under-{index}"), "Available");
    }
    let watch_mib = get_peak_memory_mib();

    // A restarted operator receives all objects in a list response instead of watch events.
    restart_operator();
    ns.build_run("last", "missing").create().wait_for_failure(Phase::Blocked, Reason::RepoNotFound);
    let list_mib = get_peak_memory_mib();

    eprintln!("peak memory: {idle_mib} MiB idle, {watch_mib} MiB after the watch, {list_mib} MiB after the list");
    assert!(watch_mib.max(list_mib) < idle_mib + 80);
    ns.delete_and_wait();
}

#[test]
fn concurrent_comments_stop_at_forge_write_limit_with_two_replicas() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({"replicas": 2}));

    let forge = FakeForge::start_gitlab(NODE_IP);
    forge.commit_file("agent/x", "fix", "fix\n");
    let pull_request_number = forge.open_pull_request("agent/x", "main");
    ns.apply_secret("git", forge.create_secret());
    let spec = json!({"url": forge.get_repo_url(), "forge": {"kind": "GitLab"}, "push": {"branches": ["agent/*"]}});
    ns.apply_repo("app", spec);

    let script = "for n in $(seq 80); do vitrine pr comment --body $n & done 2>&1 | grep -c 'limit of 50 writes'";
    let run = ns
        .build_run("comments", "app")
        .with_spec(json!({"work": {"pullRequest": pull_request_number}}))
        .with_script(script)
        .create();

    assert_eq!(run.wait_for_output(), "30");
    assert_eq!(forge.list_bot_comments(pull_request_number).len(), 50);
    assert_eq!(run.get_status().forge_writes, Some(50));
}

/// Creates the Runs `filler-0` to `filler-229`, which together exceed a cache quota of 16 MiB. Their pod template is
/// invalid, so they start no pods.
fn create_filler_runs(ns: &Namespace) {
    // The cache stores all 64 KiB of each Run's `expectImports`, so about 200 Runs fill the quota.
    let import_names: Vec<_> = (0..256).map(|index| format!("{index:0>250}")).collect();
    let build_filler = |index: usize| {
        ns.build_run(&format!("filler-{index}"), "app")
            .with_spec(json!({"expectImports": import_names}))
            .with_pod_spec(json!({"shareProcessNamespace": true}))
            .into_manifest()
    };

    let manifests: Vec<_> = (0..230).map(build_filler).collect();
    ns.run_kubectl_with_objects(&["create"], &manifests).expect_success();
}

#[test]
fn cache_quota_refuses_only_full_namespace_until_runs_are_deleted() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({"resources": {"requests": {"memory": "128Mi"}, "limits": {"memory": "128Mi"}}}));
    ns.create_repo("app");

    create_filler_runs(&ns);
    ns.get_run("filler-229").wait_for_failure(Phase::Refused, Reason::CacheQuotaExceeded);

    let other_ns = ns.create_sibling();
    other_ns.create_repo("app");
    other_ns.build_run("unaffected", "app").with_script("true").create().wait_for_phase(Phase::Succeeded);

    let collection_path = format!("/apis/vitrine.dev/v1alpha1/namespaces/{}/runs", ns.name);
    ns.run_kubectl(&["delete", "--raw", &collection_path]).expect_success();
    ns.build_run("after-deletion", "app").with_script("true").create().wait_for_phase(Phase::Succeeded);
}
