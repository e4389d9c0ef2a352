//! The node cache shares a small disk with a kubelet that has the default eviction thresholds.

use serde_json::{Value, json};

use crate::{
    harness::{Namespace, Pod, SecondNode, cluster, driver, git::GeneratedTree},
    support::{Upstream, wait_until, wait_until_ok},
};

/// The kubelet's default `imagefs.available` threshold, which applies if the images are on the same disk.
const EVICTION_BYTES_PERCENT: f64 = 15.0;
/// The kubelet's default `nodefs.inodesFree` threshold.
const EVICTION_INODES_PERCENT: f64 = 5.0;

/// Deploys the node cache with the chart's default `nodeCache.minFree`, which `hack/deploy` would override. Creates the
/// Repo `app` with the import `lib`, and returns the upstream repository of `lib`.
fn deploy_with_default_min_free(ns: &Namespace) -> Upstream {
    let defaults: Value = serde_saphyr::from_str(include_str!("../../../../charts/vitrine/values.yaml")).unwrap();
    ns.deploy_operator(json!({"nodeCache": {"enabled": true, "minFree": defaults["nodeCache"]["minFree"]}}));

    let (_, [lib]) = ns.create_repo_with_imports("app", ["lib"]);
    ns.set_service_accounts("app", &["default"]);
    lib
}

/// Asserts that the driver refuses a pod on `node`, and that the disk stays above the eviction thresholds meanwhile.
fn assert_refused_without_disk_pressure(ns: &Namespace, node: &SecondNode, expected_setting: &str) {
    let disk_path = node.get_disk_path();
    let pod = Pod::create(ns, "large", node.build_node_selector_patch());

    std::thread::scope(|scope| {
        let wait_thread = scope.spawn(|| pod.assert_mount_refused(&["code = ResourceExhausted", expected_setting]));
        while !wait_thread.is_finished() {
            let usage = rustix::fs::statvfs(&disk_path).unwrap();
            let bytes_percent = 100.0 * usage.f_bavail as f64 / usage.f_blocks as f64;
            let inodes_percent = 100.0 * usage.f_ffree as f64 / usage.f_files as f64;
            assert!(bytes_percent > EVICTION_BYTES_PERCENT, "{bytes_percent:.1}% of the bytes are available");
            assert!(inodes_percent > EVICTION_INODES_PERCENT, "{inodes_percent:.1}% of the inodes are available");
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    });

    assert_eq!(node.get_condition("DiskPressure")["status"], "False");
}

#[test]
fn tree_with_too_many_bytes_is_refused_before_eviction_threshold() {
    let ns = Namespace::new_exclusive();
    let node = SecondNode::add(&ns);
    let lib = deploy_with_default_min_free(&ns);
    node.fill_disk(23);
    // The tree needs 15% of the disk's bytes.
    GeneratedTree { directory_count: 1, files_per_directory: 300, bytes_per_file: 1 << 20 }.commit_to(&lib);

    assert_refused_without_disk_pressure(&ns, &node, "nodeCache.minFree.bytesPercent");
}

#[test]
fn tree_with_too_many_files_is_refused_before_eviction_threshold() {
    let ns = Namespace::new_exclusive();
    let node = SecondNode::add(&ns);
    let lib = deploy_with_default_min_free(&ns);
    node.fill_inodes(13);
    // The tree needs 11% of the disk's inodes.
    GeneratedTree { directory_count: 15, files_per_directory: 1000, bytes_per_file: 0 }.commit_to(&lib);

    assert_refused_without_disk_pressure(&ns, &node, "nodeCache.minFree.inodesPercent");
}

#[test]
fn run_bypasses_cache_when_disk_is_nearly_full() {
    let ns = Namespace::new_exclusive();
    let node = SecondNode::add(&ns);
    let lib = deploy_with_default_min_free(&ns);
    node.fill_disk(18);

    let run =
        ns.build_run("uncached", "app").with_explicit_user().with_pod_spec(node.build_node_selector_patch()).start();

    assert!(!cluster::has_csi_volume(&run.wait_for_pod()));
    run.assert_snapshot("lib", &lib, &lib.get_head_commit());
}

#[test]
fn unused_tree_is_evicted_when_other_files_fill_disk() {
    let ns = Namespace::new_exclusive();
    let node = SecondNode::add(&ns);
    let lib = deploy_with_default_min_free(&ns);
    let used_commit = lib.get_head_commit();
    let running_pod = Pod::create(&ns, "running", node.build_node_selector_patch());
    running_pod.wait_until_ready();

    let unused_commit =
        GeneratedTree { directory_count: 1, files_per_directory: 100, bytes_per_file: 1 << 20 }.commit_to(&lib);
    Pod::create(&ns, "deleted", node.build_node_selector_patch()).wait_until_ready();
    ns.run_kubectl(&["delete", "pod", "deleted"]).expect_success();
    assert!(driver::has_tree_on(SecondNode::NAME, &unused_commit));

    node.fill_disk(17);

    wait_until("the unused tree to be evicted", || !driver::has_tree_on(SecondNode::NAME, &unused_commit));
    wait_until_ok("20% of the disk to be available", || {
        let usage = rustix::fs::statvfs(node.get_disk_path()).unwrap();
        let available_percent = 100 * usage.f_bavail / usage.f_blocks;
        if available_percent >= 20 { Ok(()) } else { Err(format!("{available_percent}% is available")) }
    });
    assert!(driver::has_tree_on(SecondNode::NAME, &used_commit));
    assert_eq!(running_pod.run_shell("cat /vitrine/imports/lib/README.md"), "lib");
}
