//! Starts `vitrine run app --host` as a process, with temporary manifest, cache and state directories.

use std::{cell::RefCell, fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{CommandOutput, RunningRun, VITRINE_BINARY};
use crate::support::{Upstream, isolate_git_env};

/// The exit code of `vitrine run` when the Run is refused.
pub const REFUSED_EXIT_CODE: i32 = 125;

const VITRINE_API_VERSION: &str = "vitrine.dev/v1alpha1";

/// Every Run is named `run`, and works on the Repo `app`.
pub struct HostRunner {
    temp_dir: TempDir,
    /// The remote of the Repo `app`, until a test overwrites that Repo's manifest.
    pub app_upstream: Upstream,
    /// Keeps the repositories of `create_import` on disk.
    import_upstreams: RefCell<Vec<Upstream>>,
    /// Additional flags for `vitrine run`.
    pub flags: Vec<String>,
    /// Additional environment variables for `vitrine run`.
    pub env: Vec<(&'static str, String)>,
}

impl HostRunner {
    /// Registers the Repo `app`, with a local remote whose only file is `README`.
    pub fn new() -> Self {
        let runner = Self {
            temp_dir: TempDir::new().unwrap(),
            app_upstream: Upstream::create_empty(),
            import_upstreams: RefCell::default(),
            flags: Vec::new(),
            env: Vec::new(),
        };
        fs::create_dir(runner.get_path("manifests")).unwrap();

        runner.app_upstream.commit_files(&[("README", "app\n")]);
        runner.write_repo_manifest("app", json!({"url": runner.app_upstream.path()}));
        runner
    }

    /// Returns the path of `name` in the runner's temporary directory.
    pub fn get_path(&self, name: &str) -> PathBuf {
        self.temp_dir.path().join(name)
    }

    pub fn get_run_dir(&self) -> PathBuf {
        self.get_path("state/default/run")
    }

    /// Creates or overwrites the manifest of an object whose top-level `field` is `value`.
    fn write_manifest(&self, api_version: &str, kind: &str, name: &str, field: &str, value: Value) {
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, field: value});
        fs::write(self.get_path(&format!("manifests/{kind}-{name}.json")), object.to_string()).unwrap();
    }

    pub fn write_repo_manifest(&self, name: &str, spec: Value) {
        self.write_manifest(VITRINE_API_VERSION, "Repo", name, "spec", spec);
    }

    pub fn write_secret_manifest(&self, name: &str, string_data: Value) {
        self.write_manifest("v1", "Secret", name, "stringData", string_data);
    }

    /// Writes a Repo that allows pushes to `agent/*`, and its Secret `<name>-git`.
    pub fn write_private_repo(&self, name: &str, url: &str, secret: Value) {
        let secret_name = format!("{name}-git");
        self.write_secret_manifest(&secret_name, secret);

        let spec = json!({"url": url, "secretRef": {"name": secret_name}, "push": {"branches": ["agent/*"]}});
        self.write_repo_manifest(name, spec);
    }

    pub fn grant_import(&self, repo: &str, target: &str) {
        self.write_import_manifest(repo, target, json!({"history": false}));
    }

    pub fn grant_import_with_history(&self, repo: &str, target: &str) {
        self.write_import_manifest(repo, target, json!({"history": true}));
    }

    fn write_import_manifest(&self, repo: &str, target: &str, mut spec: Value) {
        spec["repoRef"] = json!({"name": repo});
        spec["targetRef"] = json!({"name": target});
        self.write_manifest(VITRINE_API_VERSION, "RepoImport", &format!("{repo}-{target}"), "spec", spec);
    }

    /// Creates an empty local repository, registers it as the Repo `name`, and lets `app` import it.
    pub fn create_import(&self, name: &str) -> Upstream {
        let upstream = Upstream::create_empty();
        self.add_import_from_url(name, upstream.path().to_str().unwrap());
        self.import_upstreams.borrow_mut().push(upstream.clone());
        upstream
    }

    /// Registers `url` as the Repo `name`, and lets `app` import it.
    pub fn add_import_from_url(&self, name: &str, url: &str) {
        self.write_repo_manifest(name, json!({"url": url}));
        self.grant_import("app", name);
    }

    pub fn add_flag(&mut self, flag: &str) {
        self.flags.push(flag.into());
    }

    /// Puts a `git` on `PATH` that runs the shell commands in `prelude`, and then the real git.
    pub fn install_git_wrapper(&mut self, prelude: &str) {
        let wrapper_directory = self.get_path("bin");
        let original_path = std::env::var("PATH").unwrap();
        let real_git = CommandOutput::capture(Command::new("sh").args(["-c", "command -v git"])).expect_success();

        let wrapper = wrapper_directory.join("git");
        fs::create_dir(&wrapper_directory).unwrap();
        fs::write(&wrapper, format!("#!/bin/sh\n{prelude}\nexec {real_git} \"$@\"\n")).unwrap();
        fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();

        self.env.push(("PATH", format!("{}:{original_path}", wrapper_directory.display())));
    }

    /// Returns the command for a Run whose workload is the shell script `script`.
    /// `wrapper` is a command line that precedes `vitrine`, such as `strace` with its arguments. It may be empty.
    pub fn build_command(&self, wrapper: &[&str], script: &str) -> Command {
        let command_line = [wrapper, &[VITRINE_BINARY]].concat();
        let mut command = Command::new(command_line[0]);
        command.args(&command_line[1..]);

        command.args(["run", "app", "--host", "--name=run"]);
        command.arg("-f").arg(self.get_path("manifests"));
        command.arg("--state-dir").arg(self.get_path("state"));
        command.arg("--cache-dir").arg(self.get_path("cache"));
        command.args(&self.flags);
        command.args(["--", "sh", "-ec", script]);

        isolate_git_env(&mut command);
        for variable in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
            command.env_remove(variable).env_remove(variable.to_uppercase());
        }
        command.envs(self.env.clone());
        command
    }

    /// Starts a Run whose workload is the shell script `script`, and waits for the Run to finish.
    pub fn run_workload(&self, script: &str) -> CommandOutput {
        CommandOutput::capture(&mut self.build_command(&[], script))
    }

    /// Asserts that a Run is refused before its workload starts, and that it leaves no run directory. Returns stderr.
    #[track_caller]
    pub fn run_expecting_refusal(&self) -> String {
        let output = self.run_workload("echo started");
        assert_eq!(output.exit_code, REFUSED_EXIT_CODE, "{}", output.join_streams());
        assert_eq!(output.stdout, "", "the workload started: {}", output.stderr);
        assert!(!self.get_run_dir().exists(), "the refused Run left its run directory");
        output.stderr
    }

    /// Starts a Run that keeps running until the returned value is dropped.
    #[track_caller]
    pub fn start_run(&self) -> RunningRun {
        self.start_run_with_wrapper(&[])
    }

    #[track_caller]
    pub fn start_run_with_wrapper(&self, wrapper: &[&str]) -> RunningRun {
        RunningRun::start(self.build_command(wrapper, RunningRun::WORKLOAD_SCRIPT), self.get_run_dir())
    }

    /// Returns every file in the cache directory whose path ends with `suffix`.
    pub fn list_cache_files(&self, suffix: &str) -> Vec<PathBuf> {
        walkdir::WalkDir::new(self.get_path("cache"))
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file())
            .map(|entry| entry.into_path())
            .filter(|path| path.to_str().unwrap().ends_with(suffix))
            .collect()
    }
}

impl Drop for HostRunner {
    fn drop(&mut self) {
        // `TempDir` cannot remove the read-only directories of an import.
        vitrine::util::fs::remove_all(&self.get_path("state")).ok();
    }
}
