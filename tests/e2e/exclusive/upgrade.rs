//! An upgrade from the last release while Runs are running, parked and finished. `hack/last-release` builds that
//! release from the git history.

use std::path::PathBuf;

use serde_json::json;
use vitrine::api::Phase;

use crate::{
    harness::{COMMIT_SCRIPT, CaptureOutput, Namespace, Run, Volume, cluster, operator},
    support::{Upstream, assert_only_adds_fields},
};

/// Prints the inode number, the mtime and the path of every file in the clone and the imports, and the file `draft`.
const DESCRIBE_FILES_SCRIPT: &str = "find . $VITRINE_IMPORTS -mindepth 1 -printf '%i %T@ %p\\n' | sort; cat draft";

fn install_last_release() {
    let source_directory =
        PathBuf::from(std::env::var_os("LAST_RELEASE_DIR").expect("run the tests through hack/cluster exec"));
    assert!(
        cluster::get_state_directory().join("last-release.image-id").exists(),
        "the last release's image is not loaded; run hack/last-release and hack/image --last-release"
    );

    cluster::build_command(concat!(env!("CARGO_MANIFEST_DIR"), "/hack/deploy"))
        .env("VITRINE_CHART", source_directory.join("charts/vitrine"))
        .arg("--set=image.tag=last-release")
        .capture_output()
        .expect_success();
    operator::wait_for_replicas(1);
}

#[test]
fn upgrade_from_last_release_preserves_running_parked_and_finished_runs() {
    let ns = Namespace::new_exclusive();
    ns.wait_for_other_namespaces_deleted();
    install_last_release();

    let (app, [lib]) = ns.create_repo_with_imports("app", ["lib"]);
    let volume = Volume::new_local(&ns);
    let finished_run = ns.build_run("finished", "app").with_script(&format!("{COMMIT_SCRIPT}; exit 3")).create();
    let running_run = ns.build_run("running", "app").start();
    let parked_run = ns.build_run("parked", "app").with_volume_claim(&volume).start();
    assert_eq!(running_run.wait_for_pod()["spec"]["initContainers"][0]["image"], "localhost/vitrine:last-release");

    let old_lib_commit = lib.commit_files(&[("refreshed", "before parking")]);
    parked_run.run_shell(&format!("vitrine pull-base; {COMMIT_SCRIPT}; echo draft >draft"));
    let expected_files = parked_run.run_shell(DESCRIBE_FILES_SCRIPT);
    let old_run_state = parked_run.run_shell_json("cat ../run.json");
    parked_run.park();
    finished_run.wait_for_phase(Phase::Failed);
    let expected_finished_object = finished_run.get_object();

    ns.deploy_operator(json!({}));
    let new_lib_commit = lib.commit_files(&[("later", "after the upgrade")]);
    app.commit_files(&[("base", "moved")]);

    assert_old_sidecar_works_with_new_operator(&running_run, &app, &lib, &new_lib_commit);

    parked_run.resume();
    assert_eq!(parked_run.run_shell(DESCRIBE_FILES_SCRIPT), expected_files);
    assert_only_adds_fields(&old_run_state, &parked_run.run_shell_json("cat ../run.json"));
    parked_run.assert_import_at_commit("lib", &lib, &old_lib_commit);
    assert_resumed_run_refreshes_and_keeps_work(&parked_run, &app, &lib, &new_lib_commit);

    // The new CRD may add default values, but the unchanged `resourceVersion` shows that the Run was not written.
    assert_only_adds_fields(&expected_finished_object, &finished_run.get_object());
    assert_eq!(finished_run.wait_for_unpushed_work().commits, 1);
    finished_run.fetch_kept_work(&app);

    ns.build_run("new", "app").with_script("true").create().wait_for_phase(Phase::Succeeded);
}

fn assert_old_sidecar_works_with_new_operator(run: &Run, app: &Upstream, lib: &Upstream, lib_commit: &str) {
    run.run_shell("vitrine pull-base; test -e base");
    run.assert_import_at_commit("lib", lib, lib_commit);
    run.assert_push_succeeds(app, "agent/running");

    run.run_shell("echo draft >draft");
    run.finish_workload();
    assert_eq!(run.fetch_kept_file(app, "draft"), "draft");
}

fn assert_resumed_run_refreshes_and_keeps_work(run: &Run, app: &Upstream, lib: &Upstream, lib_commit: &str) {
    run.run_shell("vitrine pull-base");
    run.assert_import_at_commit("lib", lib, lib_commit);

    run.finish_workload();
    let work = run.wait_for_unpushed_work();
    assert_eq!(work.commits, 2, "expected the workload's commit and the merge commit of pull-base");
    assert_eq!(work.files, 1);
    run.fetch_kept_work(app);
}
