//! No new commit may change a protected path, and the Repo selects which paths are protected.

use serde_json::json;

use super::fixture::*;
use crate::{fixtures::commit_on_pull_request_ref, support::assert_contains};

#[test]
fn push_changing_protected_path_in_any_commit_is_refused_with_path() {
    let runner = create_runner();
    let run = runner.start_run();

    for (change_script, expected_path) in [
        ("echo more >>.github/workflows/ci.yml", WORKFLOW_PATH),
        ("echo new >.github/workflows/new.yml", ".github/workflows/new.yml"),
        ("rm .github/workflows/ci.yml", WORKFLOW_PATH),
        ("mv .github/workflows/ci.yml ci.yml", WORKFLOW_PATH),
        ("chmod +x .github/workflows/ci.yml", WORKFLOW_PATH),
        ("echo '* @me' >codeowners", "codeowners"),
        ("mkdir -p own/workflows; echo x >own/workflows/x.yml; ln -s own .gitea", ".gitea"),
        ("mkdir .gitea; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),.gitea", ".gitea"),
    ] {
        run.run_shell(&format!("git reset -q --hard origin/main; {change_script}; git add -A; git commit -qm change"))
            .expect_success();
        let change_commit = run.get_head_commit();

        // After the revert, the pushed tip does not differ from `main` in any protected path.
        let output = assert_push_is_refused(&run, "git revert --no-edit HEAD", expected_path);

        assert_contains(&output, &[&change_commit[..12], "protectedPaths"]);
        assert_eq!(runner.app_upstream.resolve_revision("agent/x"), None);
    }
}

#[test]
fn refused_push_does_not_affect_later_push() {
    let runner = create_runner();
    let run = runner.start_run();
    assert_push_is_refused(&run, &build_edit_script(WORKFLOW_PATH), WORKFLOW_PATH);

    assert_push_succeeds(&run, &format!("git reset -q --hard origin/main; {}", build_edit_script("README")));

    assert_eq!(runner.app_upstream.resolve_revision("agent/x"), Some(run.get_head_commit()));
}

#[test]
fn push_changing_sibling_of_protected_path_succeeds() {
    let runner = create_runner();

    assert_push_succeeds(&runner.start_run(), &build_edit_script(".github/README.md"));
}

#[test]
fn commit_only_on_pull_request_ref_is_checked_as_new() {
    let runner = create_runner();
    let commit = commit_on_pull_request_ref(&runner.app_upstream, 1, WORKFLOW_PATH, "untrusted\n");

    let script = "git fetch -q origin refs/pull/1/head; git checkout -q FETCH_HEAD";
    let output = assert_push_is_refused(&runner.start_run(), script, WORKFLOW_PATH);

    assert_contains(&output, &[&commit[..12]]);
}

#[test]
fn custom_protected_paths_replace_defaults() {
    let runner = create_runner();
    set_push_fields(&runner, json!({"protectedPaths": ["deploy/**"]}));
    let run = runner.start_run();

    assert_push_succeeds(&run, &build_edit_script(WORKFLOW_PATH));
    assert_push_is_refused(&run, &build_edit_script("deploy/key"), "deploy/key");
    assert_contains(&run.read_file("AGENTS.md"), &["changes `deploy/**`"]);
}

#[test]
fn additional_protected_paths_extend_defaults() {
    let runner = create_runner();
    set_push_fields(&runner, json!({"additionalProtectedPaths": ["deploy/**"]}));
    let run = runner.start_run();

    for path in ["deploy/key", WORKFLOW_PATH] {
        assert_push_is_refused(&run, &format!("git reset -q --hard origin/main; {}", build_edit_script(path)), path);
    }
}

#[test]
fn empty_protected_paths_disable_check() {
    let runner = create_runner();
    set_push_fields(&runner, json!({"protectedPaths": []}));

    assert_push_succeeds(&runner.start_run(), &build_edit_script(WORKFLOW_PATH));
}
