//! A temporary home directory in which to run `vitrine`, and builders for YAML manifests.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    harness::{CommandOutput, VITRINE_BINARY},
    support::{Process, Upstream, isolate_git_env},
};

/// A temporary directory that is both the working directory and `$HOME` of each command. It has no kubeconfig.
pub struct CliEnvironment {
    home: TempDir,
}

/// The remotes of the Repos in `repos.yaml`. Dropping this value deletes them.
pub struct AppAndLib {
    pub app: Upstream,
    pub lib: Upstream,
}

impl CliEnvironment {
    pub fn new() -> Self {
        Self { home: TempDir::new().unwrap() }
    }

    pub fn get_path(&self, relative_path: impl AsRef<Path>) -> PathBuf {
        self.home.path().join(relative_path)
    }

    /// Creates the file and its parent directories, and returns its absolute path.
    pub fn write_file(&self, relative_path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.get_path(relative_path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Returns a `vitrine` command. `arguments` is split at whitespace.
    pub fn build_command(&self, arguments: &str) -> Command {
        self.build_command_for_program(VITRINE_BINARY.as_ref(), arguments)
    }

    pub fn build_command_for_program(&self, program: &Path, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(self.home.path());

        isolate_git_env(&mut command).env("HOME", self.home.path());
        for variable in ["KUBECONFIG", "KUBERNETES_SERVICE_HOST", "VITRINE_RUN_DIR", "XDG_CACHE_HOME"] {
            command.env_remove(variable);
        }
        command
    }

    pub fn run_vitrine(&self, arguments: &str) -> CommandOutput {
        CommandOutput::capture(&mut self.build_command(arguments))
    }

    pub fn run_vitrine_with_stdin(&self, arguments: &str, stdin: &str) -> CommandOutput {
        CommandOutput::capture_with_stdin(&mut self.build_command(arguments), stdin)
    }

    /// Writes `repos.yaml`, in which the Repo `app` imports `lib`. Each repository has its own name in `README.md`.
    pub fn create_app_and_lib_repos(&self) -> AppAndLib {
        let repos = AppAndLib { app: Upstream::create_empty(), lib: Upstream::create_empty() };

        let mut manifests = String::new();
        for (name, upstream) in [("app", &repos.app), ("lib", &repos.lib)] {
            upstream.commit_files(&[("README.md", name)]);
            manifests += &build_repo_manifest_with_url(name, upstream.path().to_str().unwrap());
        }
        manifests += &build_import_manifest("app", "lib");

        self.write_file("repos.yaml", manifests);
        repos
    }

    /// Starts a host Run of the Repo `app` in `repos.yaml`. The Run ends when the returned process is dropped.
    pub fn start_host_run(&self, flags: &str) -> Process {
        let mut command = self.build_command(&format!("run app --host -f repos.yaml {flags} -- sh -c"));
        let process = Process::start(command.arg("echo workload started; exec cat"));
        process.wait_for_output("workload started");
        process
    }
}

/// Runs `vitrine` in a new, empty environment.
pub fn run_vitrine(arguments: &str) -> CommandOutput {
    CliEnvironment::new().run_vitrine(arguments)
}

/// Returns the sorted relative paths of the files and symlinks below `directory`, except those in `.git`.
pub fn list_files(directory: &Path) -> Vec<String> {
    walkdir::WalkDir::new(directory)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ".git")
        .flatten()
        .filter(|entry| !entry.file_type().is_dir())
        .map(|entry| entry.path().strip_prefix(directory).unwrap().to_string_lossy().into_owned())
        .collect()
}

/// Returns the name of each object in a Kubernetes `List`.
pub fn list_item_names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(|item| item["metadata"]["name"].as_str().unwrap()).collect()
}

/// Returns a YAML document of 6 lines that ends inside `spec`. Tests assert on line numbers, and append fields.
pub fn build_repo_manifest_with_url(name: &str, url: &str) -> String {
    format!(
        "---
apiVersion: vitrine.dev/v1alpha1
kind: Repo
metadata: {{name: {name}}}
spec:
  url: {url}
"
    )
}

pub fn build_repo_manifest(name: &str) -> String {
    build_repo_manifest_with_url(name, &format!("https://git.example.com/{name}.git"))
}

/// Returns a YAML document of 7 lines that ends inside `spec`. Tests assert on line numbers, and append fields.
pub fn build_import_manifest(repo: &str, target: &str) -> String {
    format!(
        "---
apiVersion: vitrine.dev/v1alpha1
kind: RepoImport
metadata: {{name: {repo}-{target}}}
spec:
  repoRef: {{name: {repo}}}
  targetRef: {{name: {target}}}
"
    )
}

pub fn build_history_import_manifest(repo: &str, target: &str) -> String {
    build_import_manifest(repo, target) + "  history: true\n"
}

/// Adds `metadata.namespace` to a manifest from one of the builders above.
pub fn set_namespace(manifest: String, namespace: &str) -> String {
    manifest.replacen("{name:", &format!("{{namespace: {namespace}, name:"), 1)
}
