//! A running host Run, in which a test executes commands as if it were the workload.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use serde_json::Value;

use super::CommandOutput;
use crate::support::{Upstream, decode_output};

/// Gives a script's own git commands an author. The git commands that Vitrine spawns do not inherit a shell function.
const GIT_IDENTITY_SCRIPT: &str = "git() { command git -c user.name=Agent -c user.email=agent@example.com \"$@\"; }\n";

/// Dropping this value ends the workload, and waits for the host runner to exit.
pub struct RunningRun {
    /// The host runner's process.
    pub child: Child,
    workload_env: Vec<(String, String)>,
    pub run_dir: PathBuf,
}

impl RunningRun {
    /// Prints the workload's environment and the line `ready`, and then blocks until stdin is closed.
    pub(super) const WORKLOAD_SCRIPT: &str = "env -0; echo; echo ready; exec cat";

    /// Spawns `command`, whose workload must be `WORKLOAD_SCRIPT`, and waits for the workload to start.
    #[track_caller]
    pub(super) fn start(mut command: Command, run_dir: PathBuf) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();

        let stdout = BufReader::new(child.stdout.take().unwrap());
        let env_lines: Vec<_> = stdout.lines().map(Result::unwrap).take_while(|line| line != "ready").collect();
        if env_lines.is_empty() {
            let output = child.wait_with_output().unwrap();
            panic!("the Run did not start: {}", decode_output(&output.stderr));
        }

        let workload_env = env_lines
            .join("\n")
            .split('\0')
            .filter_map(|assignment| assignment.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        Self { child, workload_env, run_dir }
    }

    /// Runs `script` with `sh -e` in `work/`, with the workload's environment.
    pub fn run_shell(&self, script: &str) -> CommandOutput {
        let mut command = Command::new("sh");
        command.args(["-ec", &format!("{GIT_IDENTITY_SCRIPT}{script}")]);
        command.env_clear().envs(self.workload_env.clone());
        command.current_dir(self.run_dir.join("work"));
        CommandOutput::capture(&mut command)
    }

    /// Runs `vitrine pull-base`, which must succeed, and returns the digest as JSON.
    #[track_caller]
    pub fn run_pull_base(&self) -> Value {
        self.run_shell("vitrine pull-base -o json").expect_json()
    }

    /// Returns the commit that is checked out in `work/`.
    #[track_caller]
    pub fn get_head_commit(&self) -> String {
        self.run_shell("git rev-parse HEAD").expect_success()
    }

    pub fn get_import_path(&self, name: &str) -> PathBuf {
        self.run_dir.join("imports").join(name)
    }

    /// `path` is relative to the run directory.
    pub fn read_file(&self, path: &str) -> String {
        fs::read_to_string(self.run_dir.join(path)).unwrap()
    }

    pub fn read_run_state(&self) -> Value {
        serde_json::from_str(&self.read_file("run.json")).unwrap()
    }

    /// Asserts that the files of the import `name`, `run.json` and the context file all match the HEAD of `upstream`.
    #[track_caller]
    pub fn assert_import_is_current(&self, name: &str, upstream: &Upstream) {
        let head_commit = upstream.get_head_commit();
        upstream.assert_snapshot(&head_commit, &self.get_import_path(name));

        let run_state = self.read_run_state();
        let imports = run_state["imports"].as_array().unwrap();
        let import = imports.iter().find(|import| import["name"] == name).unwrap();
        assert_eq!(import["commit"], head_commit);

        assert!(self.read_file("AGENTS.md").contains(&head_commit), "AGENTS.md does not name commit {head_commit}");
    }
}

impl Drop for RunningRun {
    fn drop(&mut self) {
        // `wait` first closes stdin, which makes the workload exit.
        self.child.wait().ok();
    }
}
