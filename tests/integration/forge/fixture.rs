//! Starts Runs on a forge's repository, and inspects the JSON output of the forge commands.

use std::fs;

use serde_json::{Value, json};

use crate::{
    harness::{CommandOutput, HostRunner, RunningRun},
    support::{CheckOutcome, FakeForge, Forge, ForgeKind, LOOPBACK, assert_contains},
};

/// Posts a pull request and a comment that contain slash commands: at the start of a line, after a carriage return and
/// after a zero-width space.
pub const SLASH_COMMANDS_SCRIPT: &str = r#"text=$(printf '/approve\nFixes #1\n\r/ready\n\342\200\213/merge\nSee a/b')
    vitrine pr create --title Fix --body "$text"
    vitrine pr comment --body "$text""#;

/// Configures a Run on a forge's repository. The Repo allows pushes to `agent/*`.
pub struct ForgeRunBuilder {
    runner: HostRunner,
    repo_spec: Value,
}

impl ForgeRunBuilder {
    pub fn new(forge: &dyn Forge) -> Self {
        let kind = match forge.kind() {
            ForgeKind::GitHub => "GitHub",
            ForgeKind::GitLab => "GitLab",
            ForgeKind::Gitea => "Gitea",
        };
        let repo_spec = json!({
            "url": forge.get_repo_url(),
            "secretRef": {"name": "app-git"},
            "push": {"branches": ["agent/*"]},
            "forge": {"kind": kind},
        });
        Self { runner: HostRunner::new(), repo_spec }.with_secret(forge.create_secret())
    }

    /// Sets the Secret that both git and the forge API use.
    pub fn with_secret(self, secret_data: Value) -> Self {
        self.runner.write_secret_manifest("app-git", secret_data);
        self
    }

    /// Sets a separate Secret for the forge API.
    pub fn with_api_secret(self, secret_data: Value) -> Self {
        self.runner.write_secret_manifest("app-api", secret_data);
        self.with_forge_field("secretRef", json!({"name": "app-api"}))
    }

    /// Sets `spec.forge.<name>` of the Repo.
    pub fn with_forge_field(mut self, name: &str, value: Value) -> Self {
        self.repo_spec["forge"][name] = value;
        self
    }

    pub fn without_forge(mut self) -> Self {
        self.repo_spec.as_object_mut().unwrap().remove("forge");
        self
    }

    pub fn with_flag(mut self, flag: &str) -> Self {
        self.runner.add_flag(flag);
        self
    }

    pub fn with_pull_request(self, number: u64) -> Self {
        self.with_flag(&format!("--pull-request={number}"))
    }

    #[track_caller]
    pub fn start(self) -> ForgeRun {
        self.runner.write_repo_manifest("app", self.repo_spec);
        ForgeRun { run: self.runner.start_run(), _runner: self.runner }
    }
}

/// A running Run that owns its runner.
pub struct ForgeRun {
    run: RunningRun,
    _runner: HostRunner,
}

impl ForgeRun {
    #[track_caller]
    pub fn start(forge: &dyn Forge) -> Self {
        ForgeRunBuilder::new(forge).start()
    }

    pub fn run_shell(&self, script: &str) -> CommandOutput {
        self.run.run_shell(script)
    }

    /// Runs `vitrine <arguments> -o json`, which must succeed, and returns its output.
    #[track_caller]
    pub fn run_vitrine_json(&self, arguments: &str) -> Value {
        self.run_shell(&format!("vitrine {arguments} -o json")).expect_json()
    }

    /// Runs `vitrine pr checks <number> -o json`, and returns its output. A failed check must make the command exit 1.
    #[track_caller]
    pub fn get_failing_checks(&self, number: u64) -> Value {
        self.get_checks(&number.to_string(), 1)
    }

    /// Runs `vitrine pr checks <arguments> -o json`, which must exit with `expected_exit_code`, and returns its output.
    #[track_caller]
    pub fn get_checks(&self, arguments: &str, expected_exit_code: i32) -> Value {
        let output = self.run_shell(&format!("vitrine pr checks {arguments} -o json"));
        assert_eq!(output.exit_code, expected_exit_code, "{}", output.join_streams());
        output.parse_json()
    }

    #[track_caller]
    pub fn get_head_commit(&self) -> String {
        self.run.get_head_commit()
    }

    pub fn read_context_file(&self) -> String {
        self.run.read_file("AGENTS.md")
    }

    /// `path` is absolute, or relative to `work/`.
    pub fn read_work_file(&self, path: &str) -> String {
        fs::read_to_string(self.run.run_dir.join("work").join(path)).unwrap()
    }

    /// Commits a new file called `name`, and returns the commit.
    #[track_caller]
    pub fn commit_file(&self, name: &str) -> String {
        self.run_shell(&format!("echo {name} >{name}; git add {name}; git commit -qm {name}")).expect_success();
        self.get_head_commit()
    }

    /// Commits the file `fix`, opens a pull request from the Run, and returns its number.
    #[track_caller]
    pub fn create_pull_request(&self) -> u64 {
        self.commit_file("fix");
        self.run_vitrine_json("pr create --title Fix")["number"].as_u64().unwrap()
    }
}

pub fn start_fake_forges() -> [FakeForge; 2] {
    [FakeForge::start_github(LOOPBACK), FakeForge::start_gitlab(LOOPBACK)]
}

pub struct MemberPullRequest {
    pub number: u64,
    pub head_commit: String,
}

/// Opens a pull request from `agent/x` to `main` as the user `member`. It adds the file `fix`.
pub fn open_member_pull_request(forge: &dyn Forge) -> MemberPullRequest {
    let head_commit = forge.commit_file("agent/x", "fix", "fix\n");
    MemberPullRequest { number: forge.open_pull_request("agent/x", "main"), head_commit }
}

/// Opens a member's pull request whose CI job `unit` has failed with `log`.
pub fn open_pull_request_with_failed_job(forge: &FakeForge, log: &str) -> MemberPullRequest {
    let pull_request = open_member_pull_request(forge);
    forge.add_ci_job(&pull_request.head_commit, "unit", CheckOutcome::Failed, log.into());
    pull_request
}

/// Returns the trimmed string `field` of each object in the JSON array `items`.
#[track_caller]
pub fn collect_field<'a>(items: &'a Value, field: &str) -> Vec<&'a str> {
    items.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().trim()).collect()
}

/// Returns `<name> <state>` for each check in the output of `vitrine pr checks`, sorted by name.
#[track_caller]
pub fn list_check_states(checks: &Value) -> Vec<String> {
    let names = collect_field(&checks["checks"], "name");
    let states = collect_field(&checks["checks"], "state");

    let mut lines: Vec<_> = names.iter().zip(states).map(|(name, state)| format!("{name} {state}")).collect();
    lines.sort();
    lines
}

/// Asserts that `object` has every field of `expected`. It may have other fields too.
#[track_caller]
pub fn assert_fields(object: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(object.get(name), Some(value), "field `{name}` of {object:#}");
    }
}

/// Asserts that a command failed with the reason `CredentialRejected`, and that its error names `permission`.
#[track_caller]
pub fn assert_missing_permission(output: CommandOutput, permission: &str) {
    assert_ne!(output.exit_code, 0, "{}", output.stdout);
    assert!(output.stderr.ends_with("(CredentialRejected, origin Infra)"), "{}", output.stderr);
    assert_contains(&output.stderr, &["lacks", permission]);
}
