//! The relay's limits on a push: pack size, memory, number of refs and length of a ref name.

use crate::{
    harness::PrivateApp,
    support::{assert_contains, assert_not_contains},
};

const PUSH_SCRIPT: &str = "git push origin HEAD:refs/heads/agent/x";

/// Returns a script that pushes `branch_count` new branches in one `git push`.
fn build_push_branches_script(branch_count: usize) -> String {
    format!(
        "git commit -q --allow-empty -m change
        seq -f 'create refs/heads/agent/%g HEAD' {branch_count} | git update-ref --stdin
        git push -q origin 'refs/heads/agent/*:refs/heads/agent/*'"
    )
}

fn count_agent_branches(app: &PrivateApp) -> usize {
    app.upstream.run_git(&["for-each-ref", "refs/heads/agent"]).lines().count()
}

#[test]
fn push_over_size_limit_is_refused() {
    let mut app = PrivateApp::start();
    app.runner.add_flag("--max-fetch-bytes=1Mi");
    let run = app.runner.start_run();
    run.run_shell("head -c 2000000 /dev/urandom >large; git add .; git commit -qm large").expect_success();

    let output = run.run_shell(PUSH_SCRIPT).expect_failure();

    assert_contains(&output, &["over the limit of 1048576 bytes"]);
    assert_eq!(count_agent_branches(&app), 0);
}

#[test]
fn push_over_memory_limit_is_refused() {
    let mut app = PrivateApp::start();
    app.runner.add_flag("--max-fetch-bytes=1Mi");
    app.runner.add_flag("--memory-limit=400Mi");
    let run = app.runner.start_run();

    // The branch exists, so the relay must read the pushed commit to check for a fast-forward.
    app.upstream.run_git(&["branch", "agent/x"]);
    // The 140 MB commit message compresses to less than the size limit.
    let create_commit = r"head -c 140000000 /dev/zero | tr '\0' m | git commit-tree -p HEAD HEAD^{tree}";
    run.run_shell(&format!("git reset -q --hard $({create_commit})")).expect_success();

    let output = run.run_shell(PUSH_SCRIPT).expect_failure();

    assert_contains(&output, &["git needs more than 128", "resources.limits.memory"]);
    assert_eq!(app.upstream.resolve_revision("agent/x"), Some(app.upstream.get_head_commit()));
}

#[test]
fn push_at_ref_limit_succeeds() {
    let app = PrivateApp::start();

    app.runner.start_run().run_shell(&build_push_branches_script(1000)).expect_success();

    assert_eq!(count_agent_branches(&app), 1000);
}

#[test]
fn push_over_ref_limit_is_refused_with_count_and_limit() {
    for branch_count in [1001, 5000] {
        let app = PrivateApp::start();

        let output = app.runner.start_run().run_shell(&build_push_branches_script(branch_count)).expect_failure();

        assert_contains(&output, &[&format!("the push has {branch_count} refs, which exceeds the limit of 1000")]);
        assert_not_contains(&output, &["bad band"]);
        assert_eq!(count_agent_branches(&app), 0);
    }
}

#[test]
fn push_with_oversized_ref_name_is_refused() {
    let app = PrivateApp::start();
    let script = format!("git push origin HEAD:refs/heads/agent/{}x", "x/".repeat(2500));

    let output = app.runner.start_run().run_shell(&script).expect_failure();

    assert_contains(&output, &["exceeds the limit of 4096 bytes"]);
}
