//! How `vitrine pull-base` chooses the base branch and merges it into `work/`.

use std::fs;

use serde_json::{Value, json};

use crate::{
    harness::{HostRunner, RunningRun},
    support::{Upstream, assert_contains},
};

/// Omits the commit counts of `git status`, because the fetch of `pull-base` updates `origin/main`.
const PRINT_WORK_TREE_STATE_SCRIPT: &str = "git rev-parse HEAD; git status --no-ahead-behind; \
    git diff; git diff --cached; git stash list; git worktree list; cat *";

/// Returns one runner with the installed git, and one whose git lacks `merge-tree --write-tree`, as before git 2.38.
fn create_runners_with_current_and_old_git() -> [HostRunner; 2] {
    let mut old_git_runner = HostRunner::new();
    old_git_runner.install_git_wrapper(r#"case "$*" in *--write-tree*) exit 129;; esac"#);
    [HostRunner::new(), old_git_runner]
}

/// Commits the file `local` and edits `README` in `work/`, adds the file `remote` to the base, and runs `pull-base`.
/// Git has no configured author at that point. Returns the digest.
fn merge_base_into_diverged_clone(run: &RunningRun, app: &Upstream) -> Value {
    run.run_shell("git config user.useConfigOnly true").expect_success();
    run.run_shell("echo local >local; git add local; git commit -qm local; echo dirty >README").expect_success();
    app.commit_files(&[("remote", "remote\n")]);
    run.run_pull_base()
}

#[test]
fn clone_without_local_work_is_fast_forwarded() {
    for runner in create_runners_with_current_and_old_git() {
        let run = runner.start_run();

        let new_commit = runner.app_upstream.commit_files(&[("remote", "1\n")]);

        assert_eq!(run.run_pull_base()["base"]["to"], new_commit);
    }
}

#[test]
fn merge_of_renamed_default_branch_preserves_local_work() {
    for runner in create_runners_with_current_and_old_git() {
        let run = runner.start_run();
        runner.app_upstream.rename_default_branch("trunk");

        let digest = merge_base_into_diverged_clone(&run, &runner.app_upstream);

        assert_eq!(digest["base"]["state"], "merged");
        assert_eq!(run.run_shell("cat local remote README").expect_success(), "local\nremote\ndirty");
        assert_eq!(run.run_shell("git log -1 --format=%an").expect_success(), "Vitrine");
        assert_eq!(run.run_shell("git rev-parse HEAD^2").expect_success(), runner.app_upstream.get_head_commit());
    }
}

#[test]
fn conflicting_merge_changes_nothing_in_clone_and_still_refreshes_imports() {
    for runner in create_runners_with_current_and_old_git() {
        let app = &runner.app_upstream;
        let lib = runner.create_import("lib");
        let run = runner.start_run();
        merge_base_into_diverged_clone(&run, app);
        run.run_shell("echo secret >>.git/info/exclude; echo ignored >secret").expect_success();
        let merged_commit = app.get_head_commit();

        // The base conflicts with an uncommitted edit, an ignored file and a local commit, in that order.
        for (path, expected_message) in [("README", "README"), ("secret", "secret"), ("local", "conflicts in `local`")]
        {
            app.run_git(&["update-ref", "HEAD", &merged_commit]);
            app.commit_files(&[(path, "conflict\n")]);
            lib.commit_files(&[("a", path)]);
            let state_before = run.run_shell(PRINT_WORK_TREE_STATE_SCRIPT).expect_success();

            let output = run.run_shell("vitrine pull-base");

            assert_eq!(output.exit_code, 1, "{}", output.stdout);
            assert_contains(&output.stdout, &[expected_message, "work/ is unchanged"]);
            assert_eq!(run.run_shell(PRINT_WORK_TREE_STATE_SCRIPT).expect_success(), state_before, "{path}");
            run.assert_import_is_current("lib", &lib);
        }
    }
}

#[test]
fn pull_base_without_git_refreshes_imports_and_reports_skipped_merge() {
    let runner = HostRunner::new();
    let lib = runner.create_import("lib");
    let run = runner.start_run();
    runner.app_upstream.commit_files(&[("a", "1")]);
    lib.commit_files(&[("a", "1")]);

    let digest = run.run_shell("PATH=$VITRINE_RUN_DIR/.tools vitrine pull-base").expect_success();

    assert_contains(&digest, &["base: not merged", "no git"]);
    run.assert_import_is_current("lib", &lib);
    assert_eq!(run.read_run_state()["work"]["branch"], "main");
}

/// Runs `fault_script`, which must make the merge fail after it has written some files, and asserts that `pull-base`
/// restores `work/`. The merge writes the 1 MB file `z` last, through the filter `f`. `.git/bin` is first on `PATH`.
#[track_caller]
fn assert_failed_merge_is_rolled_back(fault_script: &str) {
    const PRINT_STATE_SCRIPT: &str = "git status --short; git rev-parse HEAD; git ls-files -s
        find . -path ./.git -prune -o -printf '%p %y %l\\n' | sort; cat edited";

    let runner = HostRunner::new();
    runner.app_upstream.commit_files(&[
        (".gitattributes", "z filter=f\n"),
        ("edited", "1"),
        ("removed/a", "1"),
        ("to-dir", "1"),
        ("to-link/a", "1"),
    ]);
    let run = runner.start_run();
    runner
        .app_upstream
        .begin_commit()
        .with_file("edited", "2")
        .with_removed_path("removed")
        .with_file("new/a", "2")
        .with_file("to-dir/a", "2")
        .with_symlink("to-link", "new")
        .with_file("z", "z".repeat(1_000_000))
        .commit();

    run.run_shell("echo local >>README").expect_success();
    run.run_shell(fault_script).expect_success();
    let state_before = run.run_shell(PRINT_STATE_SCRIPT).expect_success();

    let output = run.run_shell("PATH=$PWD/.git/bin:$PATH vitrine pull-base").expect_failure();

    assert_contains(&output, &["work/ is unchanged"]);
    assert_eq!(run.run_shell(PRINT_STATE_SCRIPT).expect_success(), state_before);
}

#[test]
fn merge_is_rolled_back_if_smudge_filter_fails() {
    assert_failed_merge_is_rolled_back(
        "git config filter.f.required true; git config filter.f.clean cat; git config filter.f.smudge false",
    );
}

#[test]
fn merge_is_rolled_back_if_hook_rejects_ref_update() {
    assert_failed_merge_is_rolled_back(
        r"hook=.git/hooks/reference-transaction
        printf '#!/bin/sh\n[ $1 != prepared ] || ! grep -q refs/heads/main\n' >$hook
        chmod +x $hook",
    );
}

#[test]
fn merge_is_rolled_back_if_disk_is_full() {
    // The git wrapper sets a file size limit. As on a nearly full disk, small writes succeed and large writes fail.
    assert_failed_merge_is_rolled_back(
        r#"mkdir .git/bin
        limit_size='case "$*" in *--ff-only*) trap "" XFSZ; ulimit -f 100; esac'
        printf '#!/bin/sh\n%s\nexec %s "$@"\n' "$limit_size" $(which git) >.git/bin/git
        chmod +x .git/bin/git"#,
    );
}

/// Returns a runner whose Repo allows pushes to `agent/*`, and has the refs `main`, `release-1`, `agent/fix` and `v1`.
fn create_runner_with_branches_and_tag() -> HostRunner {
    let runner = HostRunner::new();
    runner.write_repo_manifest("app", json!({"url": runner.app_upstream.path(), "push": {"branches": ["agent/*"]}}));
    for arguments in [["branch", "release-1"], ["branch", "agent/fix"], ["tag", "v1"]] {
        runner.app_upstream.run_git(&arguments);
    }
    runner
}

#[test]
fn base_branch_is_derived_from_ref_and_base_flags() {
    for (flags, expected_base) in [
        ("", "main"),
        ("--ref=HEAD", "main"),
        ("--ref=release-1", "release-1"),
        ("--ref=agent/fix", "main"),
        ("--ref=v1", "main"),
        ("--ref=agent/fix --base=release-1", "release-1"),
    ] {
        let mut runner = create_runner_with_branches_and_tag();
        runner.flags = flags.split_whitespace().map(Into::into).collect();

        let run = runner.start_run();
        assert_eq!(run.read_run_state()["work"]["base"], expected_base, "{flags}");
        assert_contains(&run.read_file("AGENTS.md"), &[&format!("merges the remote's branch `{expected_base}`")]);

        for branch in ["release-1", "main"] {
            runner.app_upstream.begin_commit().with_branch(branch).with_file("branch-name", branch).commit();
        }
        run.run_pull_base();
        assert_eq!(run.read_file("work/branch-name"), expected_base, "{flags}");

        let remote_head = run.run_shell("git symbolic-ref refs/remotes/origin/HEAD").expect_success();
        assert_eq!(remote_head, "refs/remotes/origin/main", "{flags}");
    }
}

#[test]
fn base_flag_that_names_tag_refuses_run() {
    let mut runner = create_runner_with_branches_and_tag();
    runner.add_flag("--base=v1");

    assert_contains(&runner.run_expecting_refusal(), &["RefNotFound", "work.base `v1` is not a branch"]);
}

#[test]
fn default_branch_with_non_utf8_name_is_merged() {
    let runner = HostRunner::new();
    let app = &runner.app_upstream;
    app.run_git_with_stdin(&["update-ref", "--stdin"], b"update refs/heads/caf\xe9 HEAD\n");
    fs::write(app.path().join("HEAD"), b"ref: refs/heads/caf\xe9\n").unwrap();
    let run = runner.start_run();

    let new_commit = app.commit_tree("HEAD^{tree}");

    assert_eq!(run.run_pull_base()["base"]["to"], new_commit);
}
