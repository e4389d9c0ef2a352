//! The clone in a Run's `work/` directory: its refs, index and files, and the revision that `--ref` checks out.

use std::fs;

use gix::bstr::ByteSlice;
use serde_json::json;

use crate::{
    fixtures::commit_on_pull_request_ref,
    harness::{CommandOutput, HostRunner},
    support::{assert_contains, build_git_command, generate_random_bytes, run_checked},
};

#[test]
fn work_clone_matches_git_clone() {
    let runner = HostRunner::new();
    let app = &runner.app_upstream;
    let first_commit = app.get_head_commit();
    app.begin_commit().with_branch("feature").with_file("f", "f").commit();
    app.run_git(&["tag", "-a", "-m", "One", "v1"]);
    app.commit_files(&[
        (".gitattributes", "*.bat eol=crlf\n*.c ident\n"),
        ("a.bat", "a\n"),
        ("a.c", "$Id$\n"),
        ("dir/b", "b\n"),
    ]);
    app.begin_commit().with_executable("run", "x").with_symlink("link", "dir").with_submodule("module").commit();

    let plain_clone = runner.get_path("plain-clone");
    run_checked(build_git_command(app.path()).args(["clone", "-q", "."]).arg(&plain_clone), b"");
    let run = runner.start_run();

    for arguments in ["for-each-ref", "log", "ls-files --stage --eol", "status", "config branch.main.merge"] {
        let expected = CommandOutput::capture(build_git_command(&plain_clone).args(arguments.split(' ')));
        let actual = run.run_shell(&format!("git {arguments}"));
        assert_eq!(actual.expect_success(), expected.expect_success(), "git {arguments}");
    }
    run.run_shell(&format!("diff -r -x .git . {}", plain_clone.display())).expect_success();
    run.run_shell(&format!("git fsck --strict; git diff-files --quiet; git cat-file -e {first_commit}"))
        .expect_success();
}

#[test]
fn clone_index_has_valid_cache_tree_extension() {
    let runner = HostRunner::new();
    runner
        .app_upstream
        .begin_commit()
        .with_file("a/b/one", "1")
        .with_file("a/two", "2")
        .with_file("c/three", "3")
        .with_submodule("a/sub")
        .commit();

    let run = runner.start_run();

    let index = fs::read(run.run_dir.join("work/.git/index")).unwrap();
    assert!(index.contains_str(b"\x005 2\n"), "expected a root cache tree entry with 5 files and 2 subtrees");

    // `git commit` reuses the cached ids of unchanged trees, so a wrong id would appear as an extra change.
    run.run_shell("git fsck; echo 4 >c/three; git commit -qam Change").expect_success();
    assert_eq!(run.run_shell("git show --format= --name-status; git status -s").expect_success(), "M\tc/three");
}

#[test]
fn files_of_new_clone_have_identical_mtime() {
    let runner = HostRunner::new();
    let mut builder = runner.app_upstream.begin_commit();
    for index in 0..300 {
        builder = builder.with_file(format!("{}/{index}", index % 20), generate_random_bytes(index, 30_000));
    }
    builder.with_file("large", generate_random_bytes(0, 3_000_000)).commit();

    let distinct_mtime_count = runner.run_workload("git ls-files -z | xargs -0 stat -c %y | sort -u | wc -l");

    assert_eq!(distinct_mtime_count.expect_success(), "1");
}

#[test]
fn ref_flag_checks_out_branch_tag_or_commit() {
    let mut runner = HostRunner::new();
    let app = runner.app_upstream.clone();
    let first_commit = app.get_head_commit();
    app.run_git(&["tag", "-a", "-m", "One", "v1"]);
    let branch_commit = app.begin_commit().with_branch("with\"quote").with_file("f", "f").commit();
    let pull_request_commit = commit_on_pull_request_ref(&app, 1, "p", "p");
    app.commit_files(&[("later", "")]);

    for (revision, expected_branch, expected_commit) in [
        ("with\"quote", Some("with\"quote"), &branch_commit),
        ("v1", None, &first_commit),
        (&first_commit[..10], None, &first_commit),
        (&pull_request_commit, None, &pull_request_commit),
    ] {
        runner.flags = vec![format!("--ref={revision}")];
        let run = runner.start_run();

        assert_eq!(run.get_head_commit(), *expected_commit, "{revision}");
        assert_eq!(run.run_shell("git status --porcelain").expect_success(), "", "{revision}");

        let work = &run.read_run_state()["work"];
        assert_eq!(work["branch"], json!(expected_branch), "{revision}");
        assert_eq!(work["commit"], *expected_commit, "{revision}");
    }
}

#[test]
fn ref_flag_that_names_no_commit_refuses_run() {
    let mut runner = HostRunner::new();
    let tree_id = runner.app_upstream.run_git(&["rev-parse", "HEAD^{tree}"]);
    // This Run puts the tree object in the mirror.
    runner.run_workload("true").expect_success();

    for revision in ["missing", "--upload-pack=x", &"1".repeat(40), &tree_id] {
        runner.flags = vec![format!("--ref={revision}")];
        assert_contains(&runner.run_expecting_refusal(), &["no branch, tag, other ref or commit"]);
    }
}

#[test]
fn shallow_remote_gives_valid_shallow_clone() {
    let runner = HostRunner::new();
    let head_commit = runner.app_upstream.commit_files(&[("b", "2")]);
    let shallow_remote = runner.get_path("shallow");
    let mut clone_command = build_git_command(runner.app_upstream.path());
    run_checked(clone_command.args(["clone", "-q", "--no-local", "--depth=1", "."]).arg(&shallow_remote), b"");
    runner.write_repo_manifest("app", json!({"url": shallow_remote}));

    assert_eq!(runner.run_workload("git fsck; git rev-list HEAD").expect_success(), head_commit);
}
