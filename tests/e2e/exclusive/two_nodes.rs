//! Two operator replicas and the node cache on two nodes. The tests drain, disconnect or kill the second node.

use serde_json::{Value, json};
use vitrine::api::Phase;

use crate::{
    harness::{
        IDLE_SCRIPT, Namespace, Run, SecondNode, StartCounter,
        cluster::{self, FIRST_NODE_NAME},
        driver::{self, TreeFetch},
        get_name, operator,
    },
    support::{BlockMode, wait_until, wait_until_ok},
};

fn delete_operator_pod(pod: &Value) {
    operator::run_kubectl(&["delete", "pod", get_name(pod)]).expect_success();
}

/// Deploys one replica on each node, and moves the Lease to the replica on the second node.
fn deploy_with_leader_on_second_node(ns: &Namespace) {
    ns.deploy_operator(json!({
        "replicas": 2,
        "tolerations": [SecondNode::get_toleration()],
        // The default request is larger than the second node's disk.
        "mirrors": {"ephemeralStorage": "256Mi", "budget": "128Mi"},
    }));

    wait_until_ok("a leader on the second node and a standby on the first", || {
        operator::wait_for_replicas(2);
        let leader = operator::wait_for_leader();
        let pods = operator::list_pods();
        let standby = pods.iter().find(|pod| pod["metadata"]["uid"] != leader["metadata"]["uid"]).unwrap();

        if leader["spec"]["nodeName"] != SecondNode::NAME {
            delete_operator_pod(&leader);
            Err("the leader was on the first node")
        } else if standby["spec"]["nodeName"] != FIRST_NODE_NAME {
            delete_operator_pod(standby);
            Err("the standby was on the second node")
        } else {
            Ok(())
        }
    });
}

/// Calls `disrupt` while Runs on the first node are running, starting and resolving. Asserts that those Runs, and one
/// created afterwards, succeed and start their workloads once.
fn assert_runs_survive(ns: &Namespace, disrupt: impl FnOnce()) {
    let start_counter = StartCounter::listen();
    let (app, [lib]) = ns.create_repo_with_imports("app", ["lib"]);
    let running_run = ns.build_run("running", "app").with_counted_script(&start_counter, IDLE_SCRIPT).start();

    let starting_run =
        ns.build_run("starting", "app").with_counted_script(&start_counter, "true").with_scheduling_gate().create();
    starting_run.wait_for_pod();

    let slow_ns = ns.create_sibling();
    slow_ns.git_server.update_config(|config| config.block_mode = BlockMode::AllRequests);
    slow_ns.create_repo("app");
    let resolving_run = slow_ns.build_run("resolving", "app").with_counted_script(&start_counter, "true").create();
    wait_until("a fetch to be in flight", || !slow_ns.git_server.list_blocked_repos().is_empty());

    starting_run.remove_scheduling_gates();
    disrupt();
    slow_ns.git_server.update_config(|config| config.block_mode = BlockMode::Disabled);
    let later_run = ns.build_run("later", "app").with_counted_script(&start_counter, "true").create();

    let commit = lib.commit_files(&[("README.md", "changed")]);
    running_run.run_shell("vitrine pull-base");
    running_run.assert_import_at_commit("lib", &lib, &commit);
    running_run.assert_fetch_and_push_succeed(&app);
    running_run.finish_workload();

    for run in [&running_run, &starting_run, &resolving_run, &later_run] {
        run.wait_for_phase(Phase::Succeeded);
        assert_eq!(start_counter.count_starts(&run.name), 1, "starts of Run {}", run.name);
    }
    assert_eq!(operator::wait_for_leader()["spec"]["nodeName"], FIRST_NODE_NAME);
}

/// Returns the number of replicas that report that they are the leader.
fn count_leaders() -> usize {
    let is_leader = |pod: &&Value| {
        let metrics = cluster::run_kubectl(&["get", "--raw", &operator::build_metrics_path(pod)]).stdout;
        metrics.lines().any(|line| line == "vitrine_leader 1")
    };
    operator::list_pods().iter().filter(is_leader).count()
}

#[test]
fn runs_survive_drain_of_leader_node() {
    let ns = Namespace::new_exclusive();
    let node = SecondNode::add(&ns);
    deploy_with_leader_on_second_node(&ns);

    assert_runs_survive(&ns, || node.drain());
}

#[test]
fn runs_survive_power_loss_of_leader_node() {
    let ns = Namespace::new_exclusive();
    let node = SecondNode::add(&ns);
    deploy_with_leader_on_second_node(&ns);

    assert_runs_survive(&ns, || node.kill());
}

#[test]
fn runs_survive_partition_of_leader_node_and_old_leader_steps_down() {
    let ns = Namespace::new_exclusive();
    let node = SecondNode::add(&ns);
    deploy_with_leader_on_second_node(&ns);

    assert_runs_survive(&ns, || node.disconnect());

    // The former leader must change nothing when it reconnects.
    let get_statuses = || ns.list_objects("runs").into_iter().map(|mut run| run["status"].take()).collect::<Vec<_>>();
    let expected_statuses = get_statuses();
    let expected_pod_count = ns.list_objects("pods").len();

    node.reconnect();
    node.wait_for_condition("Ready", "True");
    operator::wait_for_replicas(2);
    wait_until("exactly one replica to be the leader", || count_leaders() == 1);

    assert_eq!(get_statuses(), expected_statuses);
    assert_eq!(ns.list_objects("pods").len(), expected_pod_count);
}

/// Starts a Run on each node, and asserts that both have a volume of the node cache.
fn start_on_each_node<'a>(ns: &'a Namespace, name_prefix: &str) -> [Run<'a>; 2] {
    [FIRST_NODE_NAME, SecondNode::NAME].map(|node_name| {
        let selector = json!({"nodeSelector": {"kubernetes.io/hostname": node_name}});
        let run = ns
            .build_run(&format!("{name_prefix}-{node_name}"), "app")
            .with_explicit_user()
            .with_pod_spec(selector)
            .start();
        assert!(cluster::has_csi_volume(&run.wait_for_pod()), "Run {} does not use the node cache", run.name);
        run
    })
}

#[test]
fn node_cache_fetches_full_tree_once_then_diffs_on_each_node() {
    let ns = Namespace::new_exclusive();
    let _node = SecondNode::add(&ns);
    ns.deploy_operator(json!({"nodeCache": {"enabled": true}}));
    let (_, [lib]) = ns.create_repo_with_imports("app", ["lib"]);

    let old_commit = lib.get_head_commit();
    let old_runs = start_on_each_node(&ns, "old");
    let new_commit = lib.commit_files(&[("README.md", "changed")]);
    let new_runs = start_on_each_node(&ns, "new");

    for run in &old_runs {
        run.assert_snapshot("lib", &lib, &old_commit);
    }
    for run in &new_runs {
        run.assert_snapshot("lib", &lib, &new_commit);
    }
    for node_name in [FIRST_NODE_NAME, SecondNode::NAME] {
        assert_eq!(driver::list_fetches_on(node_name, &ns.name, "app"), [TreeFetch::Full], "{node_name}");
        assert_eq!(
            driver::list_fetches_on(node_name, &ns.name, "lib"),
            [TreeFetch::Full, TreeFetch::Diff],
            "{node_name}"
        );
    }
}
