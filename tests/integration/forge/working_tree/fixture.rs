//! A Run on the GitHub fake, with assertions on what `vitrine pr create` proposes or refuses.

use crate::{
    forge::fixture::{ForgeRun, ForgeRunBuilder},
    support::{FakeForge, Forge, LOOPBACK, PullRequestSummary, assert_contains},
};

pub const CREATE_ALL: &str = "vitrine pr create --all --fill";

/// `commit_file NAME [CONTENT]` commits one file, with its name as the message. `install_hook NAME SCRIPT` adds a hook.
const SHELL_FUNCTIONS: &str = r#"
commit_file() { echo "${2:-$1}" >"$1"; git add "$1"; git commit -qm "$1"; }
install_hook() { printf '#!/bin/sh\n%s\n' "$2" >".git/hooks/$1"; chmod +x ".git/hooks/$1"; }
"#;

/// Prints everything that a refusal must not change.
const PRINT_STATE_SCRIPT: &str = "git rev-parse HEAD --symbolic-full-name HEAD; git for-each-ref; git ls-files --stage
    git --no-optional-locks status --porcelain; git diff; ls -I COMMIT_EDITMSG .git";

pub struct Fixture {
    pub run: ForgeRun,
    pub forge: FakeForge,
}

impl Fixture {
    pub fn start() -> Self {
        Self::start_with(|forge| ForgeRunBuilder::new(forge))
    }

    /// `prepare_run` can also add commits and pull requests to the forge.
    pub fn start_with(prepare_run: impl FnOnce(&FakeForge) -> ForgeRunBuilder) -> Self {
        let forge = FakeForge::start_github(LOOPBACK);
        Self { run: prepare_run(&forge).start(), forge }
    }

    #[track_caller]
    pub fn from_script(script: &str) -> Self {
        let fixture = Self::start();
        fixture.run_script(script);
        fixture
    }

    /// Runs `script`, which must succeed, and returns its stdout.
    #[track_caller]
    pub fn run_script(&self, script: &str) -> String {
        self.run.run_shell(&format!("{SHELL_FUNCTIONS}{script}")).expect_success()
    }

    #[track_caller]
    pub fn get_only_pull_request(&self) -> PullRequestSummary {
        let mut pull_requests = self.forge.list_pull_requests();
        assert_eq!(pull_requests.len(), 1, "{pull_requests:?}");
        pull_requests.remove(0)
    }

    /// Runs `script`, and returns the paths that the only pull request then changes.
    #[track_caller]
    pub fn propose_and_list_paths(&self, script: &str) -> Vec<String> {
        self.run_script(script);

        let PullRequestSummary { base_branch, head_branch, .. } = self.get_only_pull_request();
        let range = format!("origin/{base_branch}...origin/{head_branch}");
        let paths = self.run_script(&format!("git diff --name-only --no-renames --ignore-submodules=none {range}"));
        paths.lines().map(Into::into).collect()
    }

    /// Asserts that `command` fails with `expected_parts` in its output, and changes neither the clone nor the forge.
    #[track_caller]
    pub fn assert_refused(&self, command: &str, expected_parts: &[&str]) {
        self.assert_no_effect(|| assert_contains(&self.run.run_shell(command).expect_failure(), expected_parts));
    }

    #[track_caller]
    pub fn assert_nothing_to_propose(&self, command: &str) {
        self.assert_no_effect(|| {
            assert_contains(&self.run_script(&format!("{command} 2>&1")), &["nothing to propose"])
        });
    }

    #[track_caller]
    fn assert_no_effect(&self, action: impl FnOnce()) {
        let clone_state = self.run_script(PRINT_STATE_SCRIPT);
        let pull_requests = self.forge.list_pull_requests();
        let default_branch_tip = self.forge.get_branch_tip("agent/run");

        action();

        assert_eq!(self.run_script(PRINT_STATE_SCRIPT), clone_state);
        assert_eq!(self.forge.list_pull_requests(), pull_requests);
        assert_eq!(self.forge.get_branch_tip("agent/run"), default_branch_tip);
    }
}
