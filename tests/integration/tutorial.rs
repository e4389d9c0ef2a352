//! Runs the host runner commands of docs/tutorial.md.

use std::{fs, path::Path, process::Command};

use tempfile::TempDir;

use crate::{
    harness::{CommandOutput, VITRINE_BINARY},
    support::{assert_contains, isolate_git_env},
};

const PROJECT_ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Returns the tutorial's `sh` code blocks that need no cluster, edited to write only below `$HOME`.
fn read_tutorial_script() -> String {
    let page = fs::read_to_string(format!("{PROJECT_ROOT}/docs/tutorial.md")).unwrap();
    let host_runner_section = page.split("## On a cluster").next().unwrap();
    let block_starts = host_runner_section.split("```sh\n").skip(1);
    let script: String = block_starts.map(|remainder| remainder.split("```").next().unwrap()).collect();

    script
        .replace("cargo install --locked --path .", "")
        .replace("/tmp/example", "$HOME/example")
        .replace("run shop --host", "run shop --host --state-dir $HOME/state")
}

#[test]
fn tutorial_commands_succeed_on_host_runner() {
    let home = TempDir::new().unwrap();
    let binary_directory = Path::new(VITRINE_BINARY).parent().unwrap();
    let search_path = format!("{}:{}", binary_directory.display(), std::env::var("PATH").unwrap());

    let mut command = Command::new("sh");
    command.args(["-ec", &read_tutorial_script()]).current_dir(PROJECT_ROOT);
    isolate_git_env(&mut command).env("PATH", search_path).env("HOME", home.path()).env_remove("XDG_CACHE_HOME");
    let stdout = CommandOutput::capture(&mut command).expect_success();

    assert_contains(&stdout, &["Add the example\npricing\n", "Read-only imports", "2 RepoImports", "payroll\npricing"]);
}
