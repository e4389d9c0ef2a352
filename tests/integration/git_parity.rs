//! Runs common git commands in a Run's clone and in a plain clone of the same unusual repository, and asserts that the
//! output is the same.

use std::{fs, process::Command};

use serde_json::json;

use crate::{
    fixtures::{commit_on_pull_request_ref, write_blob, write_raw_tree},
    harness::{CommandOutput, HostRunner},
    support::{Auth, GitServer, LOOPBACK, OldestGit, Upstream, isolate_git_env},
};

/// The values of `$SIDE` in the Run's clone and in the plain clone.
const RUN_SIDE: &str = "ours";
const PLAIN_SIDE: &str = "theirs";

/// The start of both sides' global git config.
const COMMON_GIT_CONFIG: &str = r#"[user]
name = Test
email = test@example.com
[filter "uppercase"]
smudge = tr a-z A-Z
clean = tr A-Z a-z
"#;

/// Each line is a script that runs in both clones, in order. `$URL` is the Repo's URL, and `$OUT` is a separate output
/// directory for each side.
const PARITY_COMMANDS: &str = r#"
git version
git status --porcelain --branch
git ls-files --stage --eol
find . -path ./.git -prune -o -printf '%p %y %m %l %u\n' | LC_ALL=C sort
find . -path ./.git -prune -o -type f -exec cksum {} + | LC_ALL=C sort
git for-each-ref; git symbolic-ref HEAD; git symbolic-ref refs/remotes/origin/HEAD; git rev-parse @{upstream}
git branch -avv; git tag -n; git describe --always --tags; git log --all --graph --format='%H %d'
git reflog --format=%gs; git rev-parse --is-shallow-repository; git stash list
git remote get-url origin; git config remote.origin.url; git remote -v | grep ^origin
git remote show origin
git ls-remote; git ls-remote --heads --symref $URL; git ls-remote --tags --refs origin 'v*'
git fsck --no-dangling 2>&1 | grep -v ^Checking | LC_ALL=C sort -u
git fetch; git fetch --all --prune --quiet; git fetch --tags $URL; git pull --ff-only
GIT_PROTOCOL_FROM_USER=0 git fetch origin
env -i PATH="$PATH" GIT_CONFIG_GLOBAL="$GIT_CONFIG_GLOBAL" git fetch origin
git -c protocol.version=0 fetch origin pull/7/head:proposal; git log --format=%H proposal
git fetch origin '+refs/notes/*:refs/notes/*'; git notes list
git fetch origin no-such-ref
git clone -q $URL $OUT/whole; git -C $OUT/whole for-each-ref; git -C $OUT/whole config remote.origin.url
git clone -q --depth 1 --branch side ${URL%.git} $OUT/shallow; cd $OUT/shallow; git log --format=%H; git fetch -q --unshallow; git log --format=%H
git clone -q --mirror $URL $OUT/mirror; git -C $OUT/mirror for-each-ref
git clone -q . $OUT/local; git -C $OUT/local log --format=%H
git archive HEAD | cksum; git grep -c '' | LC_ALL=C sort; git blame -s README
git ls-files -z | xargs -0 touch -hc --; git status --porcelain; git checkout -q -- .
git switch -q side; git status -sb; git switch -q -
git switch -qc agent/$SIDE; for file in README a/f a.txt; do [ ! -f $file ] || echo edit >>$file; done; git diff --stat
chmod +x README; git add -A; git commit -qm edit; git ls-tree -r HEAD; git status --porcelain
echo more >>README; git stash -q; git stash pop -q; git commit -qam more
git push -qu origin HEAD; git rev-parse HEAD @{upstream}
git merge -q -m Merge origin/side; git push -q $URL HEAD; git ls-remote origin agent/$SIDE | cut -f1
git rebase -q origin/side; git cherry-pick proposal; git revert --no-edit HEAD; git log --format=%T
git worktree add -q .vitrine/worktrees/w side; cd .vitrine/worktrees/w; git fetch; git remote get-url origin; git worktree remove .
git gc -q; git bundle create -q $OUT/bundle HEAD; git bundle list-heads $OUT/bundle
git push -q origin origin/agent/$SIDE:refs/heads/agent/$SIDE; git remote rename origin up; git fetch -q up; git remote rename up origin
git init -q --bare $OUT/other.git; git remote set-url origin $OUT/other.git; git push -q origin HEAD:refs/heads/agent/stray; git -C $OUT/other.git branch
"#;

fn commit_unusual_files(upstream: &Upstream) {
    upstream
        .begin_commit()
        .with_executable("run.sh", "#!/bin/sh\n")
        .with_symlink("link", "README")
        .with_symlink("dangling", "/nowhere")
        .with_file(b"caf\xe9 \"name\"\n", "x")
        .with_file("deep/er/.hidden", "")
        .with_file("-dash", "-")
        .with_submodule("vendor/x")
        .with_file(".gitignore", "*.log\n")
        .with_file("kept.log", "tracked")
        .commit();
}

fn commit_files_with_attributes(upstream: &Upstream) {
    let attributes = "* text=auto\n\
        *.bat eol=crlf\n\
        *.id ident\n\
        *.u16 working-tree-encoding=UTF-16LE eol=crlf\n\
        *.up filter=uppercase\n\
        [attr]dos text eol=crlf\n\
        macro dos\n";
    let large_attributes = format!("{}* eol=crlf\n", "# padding\n".repeat(60_000));

    upstream
        .begin_commit()
        .with_file(".gitattributes", attributes)
        .with_file("a.bat", "a\nb\n")
        .with_file("a.id", "$Id$\n")
        .with_file("a.u16", "a\n")
        .with_file("a.up", "lowercase\n")
        .with_file("macro", "a\n")
        .with_file("binary.bat", "a\n\0")
        .with_symlink("link.bat", "README")
        .with_file("large/.gitattributes", large_attributes)
        .with_file("large/a", "a\n")
        .commit();
}

/// Git sorts the directory `a` after `a-b` and `a.txt`. This tree has it before them.
fn commit_unsorted_tree(upstream: &Upstream) {
    let blob = write_blob(upstream, b"old\n");
    let subtree = write_raw_tree(upstream, &[("100644", b"f", &blob)]);
    let entries: [(&str, &[u8], &str); 4] = [
        ("100644", b"README", &blob),
        ("40000", b"a", &subtree),
        ("100644", b"a-b", &blob),
        ("100644", b"a.txt", &blob),
    ];
    upstream.commit_tree(&write_raw_tree(upstream, &entries));
}

/// Creates refs with non-ASCII names, a quote, and the same name as a tag. The default branch's name is not UTF-8.
fn create_unusual_refs(upstream: &Upstream) {
    let ref_names: [&[u8]; 4] =
        [b"refs/heads/caf\xe9", "refs/tags/v1-\u{e9}".as_bytes(), b"refs/heads/a\"b", b"refs/heads/v1"];
    let commands: Vec<u8> = ref_names.into_iter().flat_map(|name| [b"update ", name, b" HEAD\n"].concat()).collect();
    upstream.run_git_with_stdin(&["update-ref", "--stdin"], &commands);

    fs::write(upstream.path().join("HEAD"), b"ref: refs/heads/caf\xe9\n").unwrap();
}

/// A private remote, a runner for it, and a global git config for each side.
struct ParityFixture {
    runner: HostRunner,
    upstream: Upstream,
    url: String,
    /// The `PATH` of both sides' commands.
    search_path: String,
    _server: GitServer,
}

impl ParityFixture {
    /// Creates the refs that `PARITY_COMMANDS` uses. `user_git_config` is added to the git config of both sides.
    fn start(search_path: String, user_git_config: &str) -> Self {
        let server = GitServer::start_http(LOOPBACK);
        server.update_config(|config| config.auth = Auth::Bearer("token".into()));
        let url = server.get_repo_url("app");

        let upstream = server.get_or_create_repo("app");
        upstream.commit_files(&[("README", "one\n")]);
        upstream.run_git(&["tag", "-a", "-m", "One", "v1"]);
        upstream.run_git(&["notes", "add", "-m", "Noted"]);
        upstream.begin_commit().with_branch("side").with_file("side", "side\n").commit();
        commit_on_pull_request_ref(&upstream, 7, "proposal", "new\n");

        let mut runner = HostRunner::new();
        let push = json!({"branches": ["agent/*"]});
        let spec = json!({"url": url, "secretRef": {"name": "git"}, "insecureHTTP": true, "push": push});
        runner.write_repo_manifest("app", spec);
        runner.write_secret_manifest("git", json!({"bearerToken": "token"}));

        let run_config = format!("{COMMON_GIT_CONFIG}{user_git_config}");
        let plain_config = run_config.clone() + &build_direct_access_config(&url);
        fs::write(runner.get_path("run.config"), run_config).unwrap();
        fs::write(runner.get_path("plain.config"), plain_config).unwrap();
        runner.env.push(("GIT_CONFIG_GLOBAL", runner.get_path("run.config").display().to_string()));
        runner.env.push(("PATH", search_path.clone()));

        Self { runner, upstream, url, search_path, _server: server }
    }

    /// Runs `script` outside any Run, in the runner's temporary directory.
    fn run_plain_shell(&self, script: &str) -> CommandOutput {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(self.runner.get_path(""));
        isolate_git_env(&mut command)
            .env("PATH", &self.search_path)
            .env("GIT_CONFIG_GLOBAL", self.runner.get_path("plain.config"));
        CommandOutput::capture(&mut command)
    }

    /// Prefixes `command` with the variables of `side`. Fixed dates and one author give both sides the same commit ids.
    fn build_script(&self, side: &str, command: &str) -> String {
        format!(
            "unset -f git
            export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'
            export SIDE={side} URL={url} OUT={output_directory}
            {command}",
            url = self.url,
            output_directory = self.runner.get_path(side).display(),
        )
    }

    fn compare_commands(&self) {
        let clone_script = format!("git clone -q {} clone; echo /.vitrine/ >>clone/.git/info/exclude", self.url);
        self.run_plain_shell(&clone_script).expect_success();
        let run = self.runner.start_run();

        for command in PARITY_COMMANDS.trim().lines() {
            let actual = run.run_shell(&self.build_script(RUN_SIDE, command));
            let expected = self.run_plain_shell(&format!("cd clone; {}", self.build_script(PLAIN_SIDE, command)));

            let label = format!("PATH={}\n{command}\n{}\n{}", self.search_path, actual.stderr, expected.stderr);
            assert_eq!(actual.exit_code, expected.exit_code, "{label}");
            assert_eq!(normalize_side(&actual.stdout), normalize_side(&expected.stdout), "{label}");

            let is_meant_to_fail = command.contains("no-such-ref");
            assert!(expected.exit_code == 0 || is_meant_to_fail, "the command fails in both clones: {label}");
        }

        // The last command pushes this branch after it has pointed `origin` at another repository.
        assert_eq!(self.upstream.resolve_revision("agent/stray"), None);
    }
}

/// Returns git config that sends the token to `url`, and accepts `url` without its `.git` suffix, as the relay does.
fn build_direct_access_config(url: &str) -> String {
    let url_without_suffix = url.trim_end_matches(".git");
    format!(
        "[http]\n\
         extraHeader = Authorization: Bearer token\n\
         proxy =\n\
         [url \"{url}\"]\n\
         insteadOf = {url_without_suffix}\n\
         insteadOf = {url}\n"
    )
}

fn normalize_side(stdout: &str) -> String {
    stdout.replace(PLAIN_SIDE, RUN_SIDE)
}

/// Runs the comparison twice: with the oldest supported git, and with the git on `PATH`.
fn assert_git_parity(prepare_upstream: fn(&Upstream), user_git_config: &str) {
    let default_path = std::env::var("PATH").unwrap();
    let oldest_git = OldestGit::locate();

    for search_path in [oldest_git.prepend_to_path(&default_path), default_path] {
        let fixture = ParityFixture::start(search_path, user_git_config);
        prepare_upstream(&fixture.upstream);
        fixture.compare_commands();
    }
}

#[test]
fn run_matches_plain_clone_with_unusual_files() {
    assert_git_parity(commit_unusual_files, "");
}

#[test]
fn run_matches_plain_clone_with_gitattributes() {
    assert_git_parity(commit_files_with_attributes, "");
}

#[test]
fn run_matches_plain_clone_with_autocrlf() {
    assert_git_parity(commit_unusual_files, "[core]\nautocrlf = true\n");
}

#[test]
fn run_matches_plain_clone_with_unsorted_tree() {
    assert_git_parity(commit_unsorted_tree, "");
}

#[test]
fn run_matches_plain_clone_with_non_utf8_ref_names() {
    assert_git_parity(create_unusual_refs, "");
}
