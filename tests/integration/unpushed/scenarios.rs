//! Initial states of a clone that several test modules share.

use std::fs;

use super::fixture::{Fixture, create_runner};
use crate::support::{LfsStore, LfsUser};

/// Creates one commit on `side`, two on `main`, and an edited file.
/// Defines the shell function `corrupt REVISION`, which overwrites a loose object.
pub const CORRUPTION_SETUP_SCRIPT: &str = r#"git checkout -qb side; commit_file on-side; git checkout -q main
    commit_file first; commit_file src/second; echo edit >README
    get_path() { git rev-parse "$1" | sed 's|..|.git/objects/&/|'; }
    corrupt() { path=$(get_path "$1"); rm -f $path; echo garbage >$path; }
"#;

/// Starts a Run whose Repo tracks `*.bin` with Git LFS, and has a pointer to an object that is only on the remote.
pub fn start_with_lfs(lfs_user: &LfsUser) -> Fixture {
    let mut runner = create_runner();
    runner.app_upstream.commit_files(&[
        (".gitattributes", "*.bin filter=lfs -text\n"),
        ("remote.bin", &LfsStore::format_pointer(b"remote")),
    ]);
    runner.env.extend(lfs_user.get_env_vars());
    Fixture::start(runner)
}

/// Starts a Run whose Repo has the import `lib` as a submodule, and checks the submodule out.
pub fn start_with_submodule() -> Fixture {
    let runner = create_runner();
    let lib = runner.create_import("lib");
    runner.grant_import_with_history("app", "lib");
    let commit = lib.commit_files(&[("file", "1\n")]);
    lib.begin_commit().with_branch("other").with_file("other", "").commit();

    let gitmodules = format!("[submodule \"lib\"]\npath = lib\nurl = {}\n", lib.path().display());
    runner.app_upstream.commit_files(&[(".gitmodules", &gitmodules)]);
    let entries = format!("{}\n160000 commit {commit}\tlib\n", runner.app_upstream.run_git(&["ls-tree", "HEAD"]));
    let tree = runner.app_upstream.run_git_with_stdin(&["mktree"], entries.as_bytes());
    runner.app_upstream.commit_tree(&tree);

    let fixture = Fixture::start(runner);
    fixture.run_script("git submodule -q update --init");
    fixture
}

/// Creates work with a branch, a tag and a stash, and returns a bundle of it in the format of version 0.2.0.
pub fn create_legacy_bundle(fixture: &Fixture) -> Vec<u8> {
    fixture.run_script(
        "git checkout -qb side; commit_file on-side; git checkout -q --detach; commit_file tagged; git tag v1
        git checkout -q main; seq 1000 >long; git add long; commit_file one; echo stashed >README; git stash -q
        echo edit >>long; echo new >new; git add -A; tree=$(git write-tree); git reset -q
        export GIT_COMMITTER_NAME=Vitrine GIT_COMMITTER_EMAIL=vitrine@localhost
        files=$(git commit-tree -p HEAD -m 'Uncommitted changes' $tree)
        {
            printf '# v2 git bundle\\n-%s \\n%s refs/vitrine/work\\n' $(git rev-parse origin/main) $files
            printf '%s refs/vitrine/other/%s\\n' $(git rev-parse side) side $(git rev-parse v1) tags-v1 \\
                $(git rev-parse stash) stash-0
            echo
            printf '%s\\n' ^origin/main $files side v1 stash | git pack-objects -q --revs --thin --delta-base-offset --stdout
        } >.git/legacy.bundle",
    );
    fs::read(fixture.get_work_path().join(".git/legacy.bundle")).unwrap()
}
