//! The node cache when its driver is killed, its node restarts, its disk is full, or the chart is uninstalled.

use std::fs;

use serde_json::{Value, json};
use vitrine::{api::Phase, error::Reason};

use crate::{
    harness::{
        Namespace, Pod, Volume,
        cluster::{self, get_first_container_id},
        driver, enter_first_node, expect_str,
        git::GeneratedTree,
        operator,
    },
    support::{assert_contains, generate_random_bytes, run_checked, wait_until, wait_until_ok},
};

/// Creates an exclusive namespace, and deploys the chart with the node cache enabled and `node_cache_values`.
fn deploy_with_node_cache(mut node_cache_values: Value) -> Namespace {
    let ns = Namespace::new_exclusive();
    ns.wait_for_other_namespaces_deleted();

    node_cache_values["enabled"] = json!(true);
    ns.deploy_operator(json!({"nodeCache": node_cache_values}));
    ns
}

/// Returns the number of entries in a subdirectory of the node cache, or 0 if the subdirectory does not exist.
fn count_cache_entries(subdirectory: &str) -> usize {
    fs::read_dir(driver::get_cache_directory().join(subdirectory)).map_or(0, Iterator::count)
}

/// Deletes all Runs and pods of `ns`, and waits until the driver has removed their mounts and directories.
#[track_caller]
fn delete_pods_and_assert_cleanup(ns: &Namespace) {
    ns.run_kubectl(&["delete", "runs,pods", "--all", "--wait=false"]).expect_success();

    wait_until_ok("the removal of all pods, mounts and volume directories", || {
        let incomplete_layer_count = driver::count_incomplete_layers();
        let pod_count = ns.list_objects("pods").len();
        let mount_points = driver::list_mount_points();
        let directory_count = count_cache_entries("volumes") + count_cache_entries("scratch");

        if incomplete_layer_count == 0 && pod_count == 0 && mount_points.is_empty() && directory_count == 0 {
            Ok(())
        } else {
            Err(format!(
                "{pod_count} pods, {directory_count} directories, {incomplete_layer_count} incomplete layers \
                 and the mounts {mount_points:?} remain"
            ))
        }
    });
}

#[test]
fn driver_crash_exposes_no_partial_tree_and_preserves_running_pods() {
    let ns = deploy_with_node_cache(json!({}));
    let (app, [lib]) = ns.create_repo_with_imports("app", ["lib"]);
    let old_commit = lib.get_head_commit();
    let running_run = ns.build_run("running", "app").with_explicit_user().start();
    running_run.run_shell("echo draft >draft");

    GeneratedTree { directory_count: 60, files_per_directory: 1000, bytes_per_file: 0 }.commit_to(&lib);
    assert_run_gets_complete_tree_after_crash_during_fetch(&ns);
    assert_runs_get_complete_tree_after_crash_during_mount(&ns);

    running_run.assert_snapshot("lib", &lib, &old_commit);
    running_run.run_shell("git add draft");
    running_run.assert_push_succeeds(&app, "agent/x");
    delete_pods_and_assert_cleanup(&ns);
}

/// Returns the manifest of a Run that prints the number of files in its import `lib`.
fn build_file_counting_run(ns: &Namespace, name: &str) -> Value {
    ns.build_run(name, "app").with_explicit_user().with_script("find ../imports/lib -type f | wc -l").into_manifest()
}

fn assert_run_gets_complete_tree_after_crash_during_fetch(ns: &Namespace) {
    let driver_pod = driver::wait_for_pod();
    ns.apply_objects(&[build_file_counting_run(ns, "fetching")]);
    let run = ns.get_run("fetching");

    // This loop does not sleep, because the layer is incomplete only briefly.
    while driver::count_incomplete_layers() == 0 {
        assert_eq!(run.get_status().start_time, None, "the Run started before the test saw an incomplete layer");
    }
    driver::kill_pod(&driver_pod);

    assert_eq!(run.wait_for_output(), "60000");
}

fn assert_runs_get_complete_tree_after_crash_during_mount(ns: &Namespace) {
    let driver_pod = driver::wait_for_pod();
    let run_names = ["a", "b", "c", "d", "e", "f"];
    ns.apply_objects(&run_names.map(|name| build_file_counting_run(ns, name)));

    wait_until("the driver to start mounting a new volume", || count_cache_entries("volumes") > 2);
    driver::kill_pod(&driver_pod);

    for name in run_names {
        assert_eq!(ns.get_run(name).wait_for_output(), "60000", "Run {name}");
    }
}

#[test]
fn restarted_pod_keeps_its_commits_after_node_reboot() {
    let ns = deploy_with_node_cache(json!({}));
    let (_, [lib]) = ns.create_repo_with_imports("app", ["lib"]);
    ns.set_service_accounts("app", &["default"]);
    let pod = Pod::create(&ns, "server", json!({}));
    let run = ns.build_run("running", "app").with_explicit_user().start();
    let pod_before_reboot = pod.wait_until_ready();
    lib.commit_files(&[("README.md", "changed")]);

    // A reboot removes all mounts.
    for mount_point in driver::list_mount_points() {
        run_checked(enter_first_node().args(["umount", &mount_point]), b"");
    }
    operator::restart_node();

    let old_container_id = get_first_container_id(&pod_before_reboot);
    ns.wait_for_object("pods", "server", |object| get_first_container_id(object) != old_container_id);
    assert_eq!(pod.run_shell("cat /vitrine/imports/lib/README.md"), "lib");
    assert_eq!(Pod::create(&ns, "later", json!({})).run_shell("cat /vitrine/imports/lib/README.md"), "changed");
    run.wait_for_failure(Phase::Failed, Reason::PodLost);
    delete_pods_and_assert_cleanup(&ns);
}

#[test]
fn tree_over_budget_is_evicted_only_when_unused() {
    let ns = deploy_with_node_cache(json!({"budget": 1}));
    let (_, [lib]) = ns.create_repo_with_imports("app", ["lib"]);
    ns.set_service_accounts("app", &["default"]);
    let commit_and_mount = |name, content| {
        let commit = lib.commit_files(&[(name, content)]);
        Pod::create(&ns, name, json!({})).wait_until_ready();
        commit
    };
    let base_commit = commit_and_mount("first", "1");
    let used_commit = commit_and_mount("second", "2");
    let unused_commit = commit_and_mount("third", "3");

    // The restarted driver must still know which layers are in use.
    driver::kill_pod(&driver::wait_for_pod());
    ns.run_kubectl(&["delete", "pod", "first", "third"]).expect_success();

    wait_until("the eviction of the unused tree", || !driver::has_tree(&unused_commit));
    assert!(driver::has_tree(&base_commit));
    assert!(driver::has_tree(&used_commit));
    let contents = ns.run_kubectl(&["exec", "second", "--", "sh", "-c", "cat /vitrine/imports/lib/*"]).expect_success();
    assert_eq!(contents, "lib12");

    delete_pods_and_assert_cleanup(&ns);
    wait_until("the eviction of the remaining trees", || {
        !driver::has_tree(&base_commit) && !driver::has_tree(&used_commit)
    });
}

#[test]
fn pod_waits_on_full_disk_until_unused_tree_is_evicted() {
    let ns = deploy_with_node_cache(json!({}));
    // The disk has space for the driver's copy of the binary and for one tree of 8 MiB, but not for two such trees.
    let binary_bytes = fs::metadata(env!("CARGO_BIN_EXE_vitrine")).unwrap().len();
    let cache_volume = Volume::new_tmpfs(&ns, &(binary_bytes + (12 << 20)).to_string());
    ns.deploy_operator(json!({"nodeCache": {"enabled": true, "path": cache_volume.path()}}));

    let (_, [lib]) = ns.create_repo_with_imports("app", ["lib"]);
    ns.set_service_accounts("app", &["default"]);
    let old_commit = lib.begin_commit().with_file("large", generate_random_bytes(1, 8 << 20)).commit();
    let run = ns.build_run("running", "app").with_explicit_user().start();

    let new_commit = lib.begin_commit().with_file("large", generate_random_bytes(2, 8 << 20)).commit();
    let waiting_pod = Pod::create(&ns, "waiting", json!({}));
    waiting_pod.assert_mount_refused(&["code = ResourceExhausted", "import lib"]);
    run.assert_snapshot("lib", &lib, &old_commit);

    run.finish_workload();
    let mounted_blob_id = waiting_pod.run_shell("git hash-object /vitrine/imports/lib/large");
    assert_eq!(mounted_blob_id, lib.run_git(&["rev-parse", &format!("{new_commit}:large")]));

    ns.run_kubectl(&["delete", "runs,pods", "--all", "--cascade=foreground"]).expect_success();
}

#[test]
fn run_bypasses_cache_on_node_without_driver() {
    let ns = deploy_with_node_cache(json!({"nodeSelector": {"has-driver": "yes"}}));
    let (_, [lib]) = ns.create_repo_with_imports("app", ["lib"]);

    let run = ns.build_run("uncached", "app").with_explicit_user().start();

    assert!(!cluster::has_csi_volume(&run.wait_for_pod()));
    run.assert_snapshot("lib", &lib, &lib.get_head_commit());
}

#[test]
fn driver_removal_is_refused_while_pod_uses_its_volume() {
    let ns = deploy_with_node_cache(json!({}));
    ns.create_repo("app");
    let run = ns.build_run("running", "app").start();
    let qualified_pod_name = format!("{}/{}", ns.name, run.get_pod_name());
    let expected_fragments = [qualified_pod_name.as_str(), "stuck in Terminating"];
    let get_driver_uid = || expect_str(&driver::wait_for_pod()["metadata"]["uid"]).to_owned();
    let expected_driver_uid = get_driver_uid();

    // Both disabling the node cache and uninstalling the chart would remove the driver.
    assert_contains(&operator::try_deploy(&json!({})).expect_failure(), &expected_fragments);
    assert_contains(&operator::try_uninstall().expect_failure(), &expected_fragments);
    assert_eq!(get_driver_uid(), expected_driver_uid);

    run.finish_workload();
    ns.wait_for_object("pods", &run.get_pod_name(), |pod| pod["status"]["phase"] == "Succeeded");
    operator::try_uninstall().expect_success();
    delete_pods_and_assert_cleanup(&ns);

    // Reinstall the chart for later tests.
    ns.deploy_operator(json!({}));
}
