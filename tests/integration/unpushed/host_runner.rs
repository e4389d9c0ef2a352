//! When the host runner retains a Run's clone after the workload exits.

use std::fs;

use tempfile::TempDir;

use super::fixture::create_runner;
use crate::{
    fixtures,
    support::{assert_contains, build_git_command, run_checked},
};

const GIT_IDENTITY_SCRIPT: &str = "git config user.name a; git config user.email a@example.com";

#[test]
fn untouched_clone_is_removed() {
    let runner = create_runner();
    fixtures::commit_edge_case_tree(&runner.app_upstream);
    let attributes = "crlf text\nmixed text eol=crlf\nlf text eol=crlf\nauto text=auto\n";
    runner.app_upstream.commit_files(&[
        (".gitattributes", attributes),
        ("crlf", "a\r\n"),
        ("mixed", "a\r\nb\n"),
        ("lf", "a\n"),
        ("auto", "a\r\n"),
    ]);
    for script in ["true", "touch crlf lf auto; git status >/dev/null", "true"] {
        let output = runner.run_workload(script);
        assert_eq!(output.exit_code, 0, "{script}: {}", output.stderr);
        assert!(!runner.get_run_dir().exists(), "{script}: {}", output.stderr);
    }
}

#[test]
fn clone_is_retained_for_each_kind_of_work() {
    for (script, expected) in [
        ("git commit -q --allow-empty -m one; touch new", "1 commit and 1 uncommitted file"),
        ("echo edit >README", "1 uncommitted file"),
        ("echo edit >README; git stash -q", "1 stash"),
    ] {
        let runner = create_runner();
        assert_contains(&runner.run_workload(&format!("{GIT_IDENTITY_SCRIPT}; {script}")).stderr, &["kept", expected]);
        assert!(runner.get_run_dir().join("work/README").exists(), "{script}");
    }
}

#[test]
fn name_of_retained_clone_is_refused_until_its_work_is_pushed() {
    let runner = create_runner();
    runner
        .run_workload(&format!("{GIT_IDENTITY_SCRIPT}; git commit -q --allow-empty -m one; touch new"))
        .expect_success();
    assert_contains(&runner.run_workload("true").expect_failure(), &["unpushed work"]);

    let work_dir = runner.get_run_dir().join("work");
    run_checked(build_git_command(&work_dir).args(["push", "-q", "origin", "HEAD:main"]), b"");
    fs::remove_file(work_dir.join("new")).unwrap();
    runner.run_workload("true").expect_success();
}

#[test]
fn clone_is_retained_if_result_is_unknown() {
    for (script, expected_cause) in [
        ("rm -rf .git", "`.git` (No such file"),
        ("mv .git $OUT/git; ln -s $OUT/git .git", "`.git` (Not a directory"),
        ("mv .git/objects/pack $OUT; ln -s $OUT/pack .git/objects/pack", "`.git/objects/pack`"),
        ("echo $OUT >.git/objects/info/alternates", "alternate object stores"),
        ("git worktree add -q $OUT/tree", "outside work/: `tree`"),
        ("echo garbage >.git/index", "invalid index"),
        (": >.git/index", "invalid index"),
        ("mkdir .git/reftable", "reftable"),
        ("git init -q --separate-git-dir $OUT/git tool", "`tool/.git`"),
    ] {
        let mut runner = create_runner();
        let outside = TempDir::new().unwrap();
        runner.env.push(("OUT", outside.path().to_str().unwrap().into()));
        assert_contains(&runner.run_workload(script).stderr, &["kept", expected_cause]);
        assert!(runner.get_run_dir().join("work/README").exists(), "{script}");
    }
}
