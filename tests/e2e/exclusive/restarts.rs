//! Runs during operator faults: a crash, a leader change, a rolling upgrade, a node restart and corrupt mirrors.

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use vitrine::{
    api::{ConditionStatus, Phase},
    error::{FailureOrigin, Reason},
};

use crate::{
    harness::{
        COMMIT_SCRIPT, GitHostGuard, IDLE_SCRIPT, Namespace, Run, StartCounter, Volume, cluster, get_name, operator,
        unreadable_run::{create_deeply_nested_run, wait_until_refused_as_unreadable},
    },
    support::{BlockMode, PackMode, Upstream, generate_random_bytes, wait_until},
};

#[test]
fn operator_crash_in_any_phase_starts_each_run_exactly_once() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({}));
    let slow_ns = ns.create_sibling();
    let start_counter = StartCounter::listen();
    let (app, [lib]) = ns.create_repo_with_imports("app", ["lib"]);
    let build_run = |name, repo_name, script| ns.build_run(name, repo_name).with_counted_script(&start_counter, script);

    // Create a Run in each phase.
    let running_run = build_run("running", "app", IDLE_SCRIPT).create();
    let exiting_run = build_run("exiting", "app", IDLE_SCRIPT).create();
    let starting_run =
        build_run("starting", "app", "cat $VITRINE_IMPORTS/lib/README.md").with_scheduling_gate().create();
    let blocked_run = build_run("blocked", "created-later", "true").create();
    let finished_run = build_run("finished", "app", "true").create();
    running_run.wait_for_phase(Phase::Running);
    exiting_run.wait_for_phase(Phase::Running);
    starting_run.wait_for_phase(Phase::Starting);
    blocked_run.wait_for_failure(Phase::Blocked, Reason::RepoNotFound);
    finished_run.wait_for_phase(Phase::Succeeded);

    slow_ns.git_server.update_config(|config| config.block_mode = BlockMode::AllRequests);
    slow_ns.create_repo("app");
    let resolving_run = slow_ns.build_run("resolving", "app").with_counted_script(&start_counter, "true").create();
    wait_until("a fetch to be in flight", || !slow_ns.git_server.list_blocked_repos().is_empty());

    assert!(cluster::kill_container(&operator::wait_for_leader(), "operator"));
    operator::stop_all_replicas();

    // Let each Run make progress while the operator is down.
    slow_ns.git_server.update_config(|config| config.block_mode = BlockMode::Disabled);
    ns.create_repo("created-later");
    // The mirrors were deleted with the operator's pod. Also delete the commit of `starting_run` from the remote.
    let rewritten_commit = lib.begin_commit().with_history_rewrite().with_file("README.md", "rewritten").commit();
    lib.run_git(&["gc", "--quiet", "--prune=now"]);
    starting_run.remove_scheduling_gates();
    exiting_run.signal_workload("USR1");
    let unobserved_run = build_run("unobserved", "app", "true").create();

    operator::set_replicas(1);

    for run in [&exiting_run, &starting_run, &blocked_run, &finished_run, &resolving_run, &unobserved_run] {
        run.wait_for_phase(Phase::Succeeded);
        assert_eq!(start_counter.count_starts(&run.name), 1, "starts of Run {}", run.name);
    }
    assert_eq!(starting_run.get_logs(), "rewritten");
    assert_eq!(starting_run.get_import_commit("lib").as_ref(), Some(&rewritten_commit));

    running_run.run_shell("vitrine pull-base");
    running_run.assert_import_at_commit("lib", &lib, &rewritten_commit);
    running_run.assert_fetch_and_push_succeed(&app);
    assert_eq!(running_run.finish_workload().exit_code, Some(0));
    assert_eq!(start_counter.count_starts(&running_run.name), 1);
}

/// Generates load in rounds. Each round launches a new Run, and makes `running_run` refresh, fetch and push.
struct LoadGenerator<'a> {
    namespace: &'a Namespace,
    app: Upstream,
    lib: Upstream,
    running_run: Run<'a>,
    start_counter: StartCounter,
    round_count: usize,
}

impl<'a> LoadGenerator<'a> {
    fn new(namespace: &'a Namespace) -> Self {
        let (app, [lib]) = namespace.create_repo_with_imports("app", ["lib"]);
        let running_run = namespace.build_run("running", "app").start();
        Self { namespace, app, lib, running_run, start_counter: StartCounter::listen(), round_count: 0 }
    }

    /// Calls `disrupt` on another thread. Runs rounds until one round has started after `disrupt` has returned.
    fn run_rounds_during(&mut self, disrupt: impl FnOnce() + Send) {
        std::thread::scope(|scope| {
            let disruption_thread = scope.spawn(disrupt);
            loop {
                let is_last_round = disruption_thread.is_finished();
                self.run_round();
                if is_last_round {
                    break;
                }
            }
        });
    }

    fn run_round(&mut self) {
        self.round_count += 1;
        let round_number = self.round_count.to_string();
        let commit = self.lib.commit_files(&[("round", &round_number)]);
        let new_run = self
            .namespace
            .build_run(&format!("round-{round_number}"), "app")
            .with_counted_script(&self.start_counter, "cat $VITRINE_IMPORTS/lib/round")
            .create();

        self.running_run.run_shell("vitrine pull-base");
        self.running_run.assert_import_at_commit("lib", &self.lib, &commit);
        self.running_run.assert_fetch_and_push_succeed(&self.app);

        assert_eq!(new_run.wait_for_output(), round_number);
        assert_eq!(self.start_counter.count_starts(&new_run.name), 1);
    }
}

#[test]
fn runs_work_during_leader_change_and_rolling_upgrade() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({"replicas": 2}));
    let mut load = LoadGenerator::new(&ns);

    assert_runs_work_during_leader_change(&mut load);
    assert_runs_work_during_rolling_upgrade(&ns, &mut load);
}

fn assert_runs_work_during_leader_change(load: &mut LoadGenerator) {
    let old_leader = operator::wait_for_leader();

    load.run_rounds_during(|| {
        operator::run_kubectl(&["delete", "pod", get_name(&old_leader)]).expect_success();
    });

    assert_ne!(get_name(&operator::wait_for_leader()), get_name(&old_leader));
}

fn assert_runs_work_during_rolling_upgrade(ns: &Namespace, load: &mut LoadGenerator) {
    let old_pods = operator::list_pods();
    let old_pod_names: Vec<_> = old_pods.iter().map(get_name).collect();

    load.run_rounds_during(|| ns.deploy_operator(json!({"replicas": 2, "podLabels": {"release": "next"}})));

    assert!(operator::list_pods().iter().all(|pod| !old_pod_names.contains(&get_name(pod))));
}

fn list_volume_files(volume: &Volume) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(volume.path()).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

/// Inverts up to 64 bytes in the middle of every file in `volume`.
fn corrupt_volume_files(volume: &Volume) {
    for path in list_volume_files(volume) {
        let mut content = fs::read(&path).unwrap();
        let middle_index = content.len() / 2;
        for byte in content[middle_index..].iter_mut().take(64) {
            *byte ^= 0xff;
        }
        fs::write(path, content).unwrap();
    }
}

#[test]
fn persistent_mirrors_survive_crash_and_corruption_until_repo_deletion() {
    let ns = Namespace::new_exclusive();
    ns.wait_for_other_namespaces_deleted();
    let mirror_volume = Volume::new_local(&ns);
    let persistence = json!({"enabled": true, "storageClassName": mirror_volume.storage_class});
    ns.deploy_operator(json!({"mirrors": {"persistence": persistence, "maintenanceIntervalSeconds": 1}}));
    let (app, [lib]) = ns.create_repo_with_imports("app", ["lib"]);
    let running_run = ns.build_run("running", "app").start();

    assert_crash_during_fetch_preserves_other_mirror(&ns, &lib);

    corrupt_volume_files(&mirror_volume);
    assert_launch_succeeds(&ns, "after-corruption", &app, &lib);

    mirror_volume.delete_contents();
    assert_launch_succeeds(&ns, "after-deletion", &app, &lib);
    running_run.run_shell("vitrine pull-base");
    running_run.assert_import_at_commit("lib", &lib, &lib.get_head_commit());
    running_run.assert_fetch_and_push_succeed(&app);

    assert_repo_deletion_removes_mirrors(&ns, &mirror_volume);

    // The operator must stop using `mirror_volume` before that volume is dropped.
    ns.deploy_operator(json!({}));
}

fn assert_crash_during_fetch_preserves_other_mirror(ns: &Namespace, lib: &Upstream) {
    ns.git_server.update_config(|config| config.pack_mode = PackMode::Stalled);
    lib.begin_commit().with_file("large", generate_random_bytes(1, 1 << 20)).commit();
    let app_pack_count = ns.git_server.count_packs("app");
    let lib_pack_count = ns.git_server.count_packs("lib");
    let run = ns.build_run("interrupted", "app").with_script("true").create();
    wait_until("the transfer of a pack of lib to start", || ns.git_server.count_packs("lib") > lib_pack_count);

    operator::kill_leader();
    ns.git_server.update_config(|config| config.pack_mode = PackMode::Complete);

    run.wait_for_phase(Phase::Succeeded);
    assert_eq!(ns.git_server.count_packs("app"), app_pack_count, "a complete mirror must not be fetched again");
}

/// Starts the Run `run_name`, checks its clone and its snapshot, and deletes the Run.
fn assert_launch_succeeds(ns: &Namespace, run_name: &str, app: &Upstream, lib: &Upstream) {
    let run = ns.build_run(run_name, "app").start();
    run.assert_snapshot("lib", lib, &lib.get_head_commit());
    assert_eq!(run.run_shell("git fsck; git rev-parse HEAD"), app.get_head_commit());

    ns.delete_object(&format!("run/{run_name}"));
}

fn assert_repo_deletion_removes_mirrors(ns: &Namespace, mirror_volume: &Volume) {
    wait_until("the metric vitrine_mirrors to be 2", || operator::get_metric("vitrine_mirrors") == Some(2.0));
    assert!(operator::get_metric("vitrine_mirror_bytes").unwrap() > 1e6);

    ns.run_kubectl(&["delete", "runs,repoimports,repos", "--all"]).expect_success();

    wait_until("the deletion of all mirrors", || {
        operator::get_metric("vitrine_mirrors") == Some(0.0) && list_volume_files(mirror_volume).is_empty()
    });
}

#[test]
fn node_restart_parks_run_with_claim_and_fails_run_without_claim() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({}));
    ns.create_repo("app");
    let volume = Volume::new_local(&ns);
    let persistent_run = ns
        .build_run("persistent", "app")
        .with_volume_claim(&volume)
        .with_spec(json!({"ttlSecondsAfterFinished": 0}))
        .start();
    let ephemeral_run = ns.build_run("ephemeral", "app").start();
    persistent_run.run_shell("echo draft >draft");

    operator::restart_node();

    for (run, expected_phase) in [(&persistent_run, Phase::Suspended), (&ephemeral_run, Phase::Failed)] {
        assert_eq!(run.wait_for_failure(expected_phase, Reason::PodLost).origin, FailureOrigin::Infra);
        assert_eq!(run.wait_for_unpushed_work().get_condition_status(), ConditionStatus::Unknown);
    }

    persistent_run.resume();
    assert_eq!(persistent_run.run_shell("cat draft"), "draft");
}

#[test]
fn unpushed_work_is_reported_after_operator_outage() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({}));
    let app = ns.create_repo("app");
    let [run_before_outage, run_during_outage] =
        ["before-outage", "during-outage"].map(|name| ns.build_run(name, "app").start());
    run_before_outage.run_shell(COMMIT_SCRIPT);
    run_during_outage.run_shell(COMMIT_SCRIPT);
    run_before_outage.finish_workload();

    operator::stop_all_replicas();
    run_during_outage.signal_workload("USR1");
    ns.wait_for_object("pods", &run_during_outage.get_pod_name(), |pod| pod["status"]["phase"] == "Succeeded");
    operator::set_replicas(1);

    let work = run_during_outage.wait_for_unpushed_work();
    assert_eq!(work.commits, 1);
    assert_eq!(work.kept, None);
    run_before_outage.fetch_kept_work(&app);
}

#[test]
fn unreadable_run_does_not_block_operator_startup() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({}));
    ns.create_repo("app");
    create_deeply_nested_run(&ns, "nested");

    operator::kill_leader();

    ns.build_run("valid", "app").with_script("true").create().wait_for_phase(Phase::Succeeded);
    wait_until_refused_as_unreadable(&ns, "nested");
}

#[test]
fn template_triggers_once_per_importer_and_change_across_leader_crashes() {
    let ns = Namespace::new_exclusive();
    ns.deploy_operator(json!({"replicas": 2, "watchNamespaces": [ns.name]}));
    let _git_host = GitHostGuard::from_namespace_server(&ns, "--read *");
    let [lib, ..] = ["lib", "one", "two"].map(|name| ns.create_repo_with_spec(name, json!({"secretRef": null})));
    ns.create_repo_import("one", "lib");
    ns.create_repo_import("two", "lib");
    ns.apply_run_template("tests", "true", json!({}));
    ns.wait_for_observed_commit("tests", &lib.get_head_commit());

    // The leader crashes just after it has started to process the change.
    let first_commit = lib.commit_files(&[("step", "1")]);
    ns.request_probe("lib");
    operator::kill_leader();
    assert_triggered_runs_succeed(&ns, &first_commit, 2);

    // The leader crashes before it has observed the change.
    let second_commit = lib.commit_files(&[("step", "2")]);
    operator::kill_leader();
    operator::wait_for_replicas(2);
    ns.request_probe("lib");
    assert_triggered_runs_succeed(&ns, &second_commit, 4);

    ns.delete_and_wait();
}

/// Asserts that each importer's Run for `commit` succeeds, and that `ns` then has `expected_run_count` Runs in total.
#[track_caller]
fn assert_triggered_runs_succeed(ns: &Namespace, commit: &str, expected_run_count: usize) {
    let last_runs = ns.wait_for_finished_runs("tests", commit);
    assert!(last_runs.iter().all(|last_run| last_run["phase"] == "Succeeded"));
    assert_eq!(ns.list_objects("runs").len(), expected_run_count);
}
