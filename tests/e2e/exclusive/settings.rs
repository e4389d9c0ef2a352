//! The effects of the chart's values. A deployment is slow, so each test checks several effects of one configuration.

use std::collections::HashSet;

use serde_json::json;
use vitrine::{
    api::Phase,
    error::{FailureOrigin, Reason},
};

use crate::{
    harness::{
        NODE_IP, Namespace, OperatorClient, Run, cluster, expect_str,
        git::{generate_numeric_names, write_blob, write_tree_of_directories, write_tree_of_files},
        operator,
    },
    support::{
        BlockMode, Proxy, SshKey, Sshd, Upstream, assert_contains, assert_not_contains, generate_random_bytes,
        wait_for, wait_until,
    },
};

#[test]
fn global_proxy_ca_and_known_hosts_work_across_certificate_renewal() {
    let ns = Namespace::new_exclusive();
    let proxy = Proxy::start(NODE_IP);
    let sshd = Sshd::start_at((NODE_IP, 22).into());
    let ssh_key = SshKey::generate("");
    sshd.authorize_key(&ssh_key);
    ns.deploy_operator(json!({
        "remotes": {
            "proxy": {"https": proxy.get_url()},
            "caBundle": ns.git_server.get_ca_pem(),
            "knownHosts": sshd.get_known_hosts(),
            "allowedHosts": [NODE_IP],
        },
        "podSecurityContext": {"runAsUser": 1_000_680_000},
        "certificateLifetimeSeconds": 6,
    }));

    // The Secret has no CA certificate, so the operator must use `remotes.caBundle`.
    let upstream = ns.git_server.get_or_create_repo("https");
    let secret_data = json!({"username": "robot", "password": ns.git_token});
    let run = ns.start_run_and_check_remote("https", &upstream, &ns.git_server.get_repo_url("https"), secret_data);
    assert!(proxy.count_requests_to(ns.git_server.address()) > 0);
    let is_api_server_proxied = proxy.list_requests().iter().any(|request_line| request_line.contains(":443 "));
    assert!(!is_api_server_proxied, "requests to the API server must bypass the proxy");

    let client = OperatorClient::from_run(&run);
    assert_ssh_uses_global_known_hosts(&ns, &sshd, &ssh_key);

    wait_for_certificate_renewals(&client);
    run.assert_fetch_and_push_succeed(&upstream);

    // The operator does not fall back to a direct connection.
    drop(proxy);
    run.try_run_shell("git fetch").expect_failure();
    run.commit_and_push("agent/unproxied").expect_failure();
}

fn assert_ssh_uses_global_known_hosts(ns: &Namespace, sshd: &Sshd, ssh_key: &SshKey) {
    let upstream = sshd.get_or_create_repo("scp");
    let secret_data = json!({"sshPrivateKey": ssh_key.private_key.trim_end()});
    ns.start_run_and_check_remote("scp", &upstream, &sshd.get_scp_url("scp"), secret_data);
}

/// Waits until the operator has served 4 different certificates. The first certificate has expired by then.
fn wait_for_certificate_renewals(client: &OperatorClient) {
    let mut certificates = HashSet::new();
    wait_until("3 renewals of the operator's certificate", || {
        certificates.insert(client.get_server_certificate());
        certificates.len() == 4
    });
}

/// Commits a tree with 9 levels of 10 entries each. All entries of a level refer to the same object.
fn commit_billion_file_tree(upstream: &Upstream) {
    let blob_id = write_blob(upstream, b"");
    let mut tree_id = write_tree_of_files(upstream, &blob_id, generate_numeric_names(10));
    for _ in 0..8 {
        tree_id = write_tree_of_directories(upstream, &tree_id, generate_numeric_names(10));
    }
    upstream.commit_tree(&tree_id);
}

#[test]
fn exceeded_limit_blocks_run_and_is_reported() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({
        "limits": {"fetchBytes": "1Mi", "snapshotBytes": "2Mi", "snapshotDepth": 12, "imports": 4, "fetches": 2},
        "remotes": {"timeoutSeconds": 3},
    }));

    let large_imports_run = assert_each_size_limit_blocks_its_import(&ns);
    let many_imports_run = assert_import_count_limit_blocks_run(&ns);

    let unresponsive_ns = ns.create_sibling();
    let timed_out_run = assert_unresponsive_remote_blocks_only_its_run(&ns, &unresponsive_ns);

    for run in [large_imports_run, many_imports_run, timed_out_run] {
        assert_eq!(run.get_job(), None, "Run {}", run.name);
    }
}

/// Returns the blocked Run.
fn assert_each_size_limit_blocks_its_import(ns: &Namespace) -> Run<'_> {
    let (_, [large_snapshot, deep_tree, large_pack, many_files]) =
        ns.create_repo_with_imports("app", ["bytes", "depth", "fetch", "files"]);
    large_snapshot.begin_commit().with_file("zeros", vec![0; 3 << 20]).commit();
    deep_tree.commit_files(&[(&["d"; 14].join("/"), "deep")]);
    large_pack.begin_commit().with_file("random", generate_random_bytes(1, 1500 << 10)).commit();
    commit_billion_file_tree(&many_files);

    let run = ns.build_run("large", "app").create();

    assert_eq!(run.wait_for_failure(Phase::Blocked, Reason::LimitExceeded).origin, FailureOrigin::Config);
    let expected_limits = ["snapshotBytes", "snapshotDepth", "fetchBytes", "snapshotFiles"];
    for (import, expected_limit) in run.get_status().imports.iter().zip(expected_limits) {
        assert_contains(import.message.as_deref().unwrap_or_default(), &[expected_limit]);
    }
    assert!(operator::get_metric("process_resident_memory_bytes").unwrap() < 128e6);
    run
}

/// Creates the Repos `a` to `e`, and returns the blocked Run.
fn assert_import_count_limit_blocks_run(ns: &Namespace) -> Run<'_> {
    ns.create_repo_with_imports("many-imports", ["a", "b", "c", "d", "e"]);

    let run = ns.build_run("many-imports", "many-imports").create();

    assert_contains(&run.wait_for_failure(Phase::Blocked, Reason::LimitExceeded).message, &["limits.imports"]);
    run
}

/// Returns the blocked Run, which is in `unresponsive_ns`.
fn assert_unresponsive_remote_blocks_only_its_run<'a>(ns: &Namespace, unresponsive_ns: &'a Namespace) -> Run<'a> {
    unresponsive_ns.git_server.update_config(|config| config.block_mode = BlockMode::AllRequests);
    unresponsive_ns.create_repo_with_imports("app", ["one", "two", "three"]);

    let run = unresponsive_ns.build_run("waiting", "app").create();

    ns.build_run("unaffected", "a").with_script("true").create().wait_for_phase(Phase::Succeeded);
    run.wait_for_failure(Phase::Blocked, Reason::RemoteTimeout);
    run
}

#[test]
fn file_larger_than_memory_limits_is_streamed() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({
        "resources": {"limits": {"memory": "128Mi"}},
        "run": {"resources": {"limits": {"memory": "64Mi"}}},
    }));
    let (_, [lib]) = ns.create_repo_with_imports("app", ["lib"]);

    // Random bytes are incompressible, so the file is as large in the pack as on disk.
    lib.run_git(&["config", "core.compression", "0"]);
    lib.begin_commit().with_file("large", generate_random_bytes(1, 160 << 20)).commit();

    let run = ns.build_run("large", "app").with_script("git hash-object $VITRINE_IMPORTS/lib/large").create();

    assert_eq!(run.wait_for_output(), lib.run_git(&["rev-parse", "HEAD:large"]));
    assert_eq!(operator::wait_for_leader()["status"]["containerStatuses"][0]["restartCount"], 0);
}

#[test]
fn watch_namespaces_allowed_hosts_and_delete_guard_are_enforced() {
    let ns = Namespace::new_exclusive();
    let second_ns = ns.create_sibling();
    let unwatched_ns = ns.create_sibling();
    ns.deploy_operator(json!({"watchNamespaces": [ns.name, second_ns.name], "deleteGuard": "Deny"}));
    unwatched_ns.create_repo("app");
    let unwatched_run = unwatched_ns.build_run("unwatched", "app").create();

    assert_operator_has_only_namespaced_permissions(&ns, &unwatched_ns);
    assert_pod_tokens_are_verified(&ns);

    assert_runs_succeed_in_each_namespace([&ns, &second_ns]);
    assert!(!unwatched_run.get_status().is_observed());
    assert_eq!(unwatched_ns.git_server.list_requests().len(), 0);

    assert_delete_guard_denies_deletion_of_imported_repo(&ns);
    assert_operator_restarts_after_watched_namespace_is_deleted(&ns, &second_ns);

    ns.deploy_operator(json!({"deleteGuard": "Deny", "remotes": {"allowedHosts": ["*.example.com"]}}));
    assert_unlisted_host_is_not_contacted(&unwatched_ns, &unwatched_run);

    // The delete guard must not prevent the deletion of a namespace that contains an imported Repo.
    ns.create_repo_import("app", "after-restart");
    ns.wait_for_importer_count("after-restart", 1);
    ns.delete_and_wait();
}

fn assert_operator_has_only_namespaced_permissions(watched_ns: &Namespace, unwatched_ns: &Namespace) {
    let impersonation_flag = format!("--as=system:serviceaccount:{}:vitrine", operator::NAMESPACE);

    for resource in ["secrets", "repos", "pods"] {
        let args = ["auth", "can-i", "get", resource, &impersonation_flag];
        assert_eq!(watched_ns.run_kubectl(&args).stdout, "yes");
        assert_eq!(unwatched_ns.run_kubectl(&args).stdout, "no");
    }

    let args = ["auth", "can-i", "create", "tokenreviews", "-A", &impersonation_flag];
    assert_eq!(watched_ns.run_kubectl(&args).stdout, "no");
}

/// With `watchNamespaces`, the operator must verify tokens without the permission to create TokenReviews.
fn assert_pod_tokens_are_verified(ns: &Namespace) {
    ns.create_repo("standalone");
    let run = ns.build_run("running", "standalone").create();
    run.wait_for_phase(Phase::Running);

    OperatorClient::from_run(&run).assert_only_pod_token_is_valid(&run);
    run.finish_workload();
}

/// Creates the Repo `app`, which imports the Repo `lib`, in both `namespaces`.
fn assert_runs_succeed_in_each_namespace(namespaces: [&Namespace; 2]) {
    let runs = namespaces.map(|ns| {
        ns.create_repo_with_imports("app", ["lib"]);
        ns.build_run("watched", "app").with_script("cat $VITRINE_IMPORTS/lib/README.md").create()
    });

    for run in runs {
        assert_eq!(run.wait_for_output(), "lib");
    }
}

fn assert_delete_guard_denies_deletion_of_imported_repo(ns: &Namespace) {
    ns.wait_for_importer_count("lib", 1);
    let error_output = ns.run_kubectl(&["delete", "repo/lib", "--wait=false"]).expect_failure();
    assert_contains(&error_output, &["denied", "imported by app"]);

    ns.delete_object("repoimport/app-lib");
    ns.wait_for_importer_count("lib", 0);
    ns.delete_object("repo/lib");
    ns.wait_for_deletion("repos", "lib");
}

/// Deletes `deleted_ns`, and creates the Repo `after-restart` in `ns`.
fn assert_operator_restarts_after_watched_namespace_is_deleted(ns: &Namespace, deleted_ns: &Namespace) {
    // The deletion removes the operator's Role in the namespace while Repos there still have the finalizer.
    deleted_ns.delete_and_wait();
    operator::kill_leader();

    ns.create_repo("after-restart");
    ns.build_run("after-restart", "after-restart").with_script("true").create().wait_for_phase(Phase::Succeeded);
}

fn assert_unlisted_host_is_not_contacted(ns: &Namespace, run: &Run) {
    let condition = ns.wait_for_ready_reason("repos", "app", "RemoteNotAllowed");
    assert_contains(expect_str(&condition["message"]), &["allowedHosts"]);

    run.wait_for_failure(Phase::Blocked, Reason::RemoteNotAllowed);
    assert_eq!(ns.git_server.list_requests().len(), 0);
}

const OPENSHIFT_CRD_NAME: &str = "securitycontextconstraints.security.openshift.io";

/// Installs a CRD in the API group by which the CLI detects OpenShift, and waits until the API server serves the group.
fn install_openshift_api(ns: &Namespace) {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    ns.apply_objects(&[json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": OPENSHIFT_CRD_NAME},
        "spec": {
            "group": "security.openshift.io",
            "scope": "Cluster",
            "names": {"plural": "securitycontextconstraints", "kind": "SecurityContextConstraints"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })]);

    wait_for("the API group security.openshift.io", || cluster::get_raw_body("/apis/security.openshift.io/v1"));
}

#[test]
fn cli_run_omits_run_as_user_and_seccomp_profile_on_openshift() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({}));
    ns.create_repo("app");
    install_openshift_api(&ns);

    let output = ns.run_vitrine("run app --name r --image localhost/busybox:dev --detach");
    // The CRD is deleted before any assertion, so that a failure does not affect later tests.
    ns.run_kubectl(&["delete", "crd", OPENSHIFT_CRD_NAME]).expect_success();

    output.expect_success();
    let job = wait_for("the Run's Job", || ns.get_run("r").get_job());
    assert_not_contains(&job["spec"].to_string(), &["runAsUser", "seccompProfile"]);
}
