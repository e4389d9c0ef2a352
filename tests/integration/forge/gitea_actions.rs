//! `vitrine pr checks` and `vitrine pr log`, with workflow runs of a real Gitea.

use serde_json::json;

use super::fixture::{ForgeRun, ForgeRunBuilder, list_check_states};
use crate::support::{Forge, GiteaForge, GiteaRunner, assert_contains, assert_not_contains};

/// Opens a pull request with the workflows `CI` and `Docs`, which both have a job `test`. Only that of `CI` fails.
fn run_workflows(forge: &GiteaForge) -> u64 {
    let write_workflow = |name: &str| {
        let workflow =
            json!({"name": name, "on": "push", "jobs": {"test": {"runs-on": name, "steps": [{"run": "true"}]}}});
        format!("echo '{workflow}' >.gitea/workflows/{name}.yaml")
    };
    let script = format!(
        "git switch -qc agent/x; mkdir -p .gitea/workflows; {}; {}",
        write_workflow("CI"),
        write_workflow("Docs")
    );
    forge.get_gitea().commit_with_script(&forge.repo_full_name, &script);

    GiteaRunner::register(forge.get_gitea(), &forge.repo_full_name, "CI").fail_next_job("log of CI");
    GiteaRunner::register(forge.get_gitea(), &forge.repo_full_name, "Docs").pass_next_job("log of Docs");
    forge.open_pull_request("agent/x", "main")
}

#[track_caller]
fn assert_each_check_has_own_log(run: &ForgeRun) {
    for workflow in ["CI", "Docs"] {
        let log = run.run_vitrine_json(&format!("pr log '{workflow} / test (push)'"));
        assert!(log["end"].as_str().unwrap().ends_with(&format!("log of {workflow}")), "{log:#}");
    }
}

/// On Gitea 1.25, the number in a run's URL is the run's id only in the first repository that has runs.
#[test]
fn each_job_has_its_own_log_or_its_url() {
    let first_forge = GiteaForge::start_on_new_server();
    let number = run_workflows(&first_forge);
    let run = ForgeRunBuilder::new(&first_forge).with_pull_request(number).start();
    assert_eq!(
        list_check_states(&run.get_failing_checks(number)),
        ["CI / test (push) failed", "Docs / test (push) passed"]
    );
    assert_each_check_has_own_log(&run);

    let forge = first_forge.create_next_repo();
    let number = run_workflows(&forge);
    let bot_run = ForgeRunBuilder::new(&forge).with_pull_request(number).start();
    let output = bot_run.run_shell("vitrine pr log 'CI / test (push)'").expect_failure();
    assert_contains(&output, &["https://", &format!("/{}/actions/runs/", forge.repo_full_name)]);
    assert_not_contains(&output, &["log of CI", "CredentialRejected"]);

    let owner_secret = forge.get_gitea().build_secret(&forge.get_repo_url());
    assert_each_check_has_own_log(
        &ForgeRunBuilder::new(&forge).with_secret(owner_secret).with_pull_request(number).start(),
    );
}
