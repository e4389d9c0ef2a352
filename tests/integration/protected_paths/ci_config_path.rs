//! GitLab's project setting `ci_config_path` makes another file the CI configuration.

use serde_json::{Value, json};

use super::fixture::*;
use crate::{
    harness::HostRunner,
    support::{FakeForge, Forge, LOOPBACK, RateLimit, assert_contains},
};

/// Starts a GitLab whose CI configuration is `build/pipeline.yml`, which includes `build/jobs.yml`.
fn start_gitlab() -> FakeForge {
    let forge = FakeForge::start_gitlab(LOOPBACK);
    forge.set_ci_config_path("build/pipeline.yml");
    forge.commit_file("main", "build/pipeline.yml", "include: build/jobs.yml");
    forge
}

fn create_runner_for_forge(forge: &FakeForge, secret_data: Value) -> HostRunner {
    let runner = HostRunner::new();
    runner.write_secret_manifest("app-git", secret_data);
    let spec = json!({
        "url": forge.get_repo_url(),
        "secretRef": {"name": "app-git"},
        "push": {"branches": ["agent/*"]},
        "forge": {"kind": "GitLab"},
    });
    runner.write_repo_manifest("app", spec);
    runner
}

#[test]
fn selected_file_and_its_includes_are_refused() {
    let forge = start_gitlab();
    let runner = create_runner_for_forge(&forge, forge.create_secret());
    let run = runner.start_run();

    for path in ["build/pipeline.yml", "build/jobs.yml"] {
        assert_push_is_refused(&run, &format!("git reset -q --hard origin/main; {}", build_edit_script(path)), path);
    }
}

#[test]
fn push_with_token_that_cannot_read_setting_succeeds() {
    let forge = start_gitlab();
    let runner = create_runner_for_forge(&forge, forge.create_secret_with_permissions(&["write_repository"]));

    assert_push_succeeds(&runner.start_run(), &build_edit_script("README"));
}

#[test]
fn push_while_api_is_rate_limited_is_refused() {
    let forge = start_gitlab();
    let runner = create_runner_for_forge(&forge, forge.create_secret());
    forge.set_rate_limit(RateLimit::Primary);

    let output = runner.run_workload(PUSH_SCRIPT).expect_failure();

    assert_contains(&output, &["CI configuration path could not be read", "rate limiting"]);
}
