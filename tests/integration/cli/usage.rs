//! `--help`, `--version`, shell completion, usage errors and a closed stdout.

use std::{
    net::Shutdown,
    os::{
        fd::OwnedFd,
        unix::{fs::symlink, net::UnixStream},
    },
    process::Command,
};

use super::fixture::{CliEnvironment, build_repo_manifest, run_vitrine};
use crate::{
    harness::{CommandOutput, VITRINE_BINARY},
    support::{assert_contains, assert_not_contains},
};

#[test]
fn version_flag_prints_crate_version() {
    assert_eq!(run_vitrine("--version").expect_success(), concat!("vitrine ", env!("CARGO_PKG_VERSION")));
}

#[test]
fn help_has_examples() {
    for command in [
        "run",
        "host add",
        "repo add",
        "repo rotate",
        "repo remove",
        "import add",
        "import list",
        "import graph",
        "import suggest",
        "status",
        "pull-base",
        "asset add",
        "check",
        "completion",
    ] {
        let help = run_vitrine(&format!("{command} --help")).expect_success();
        assert_contains(&help, &["Examples:", &format!("vitrine {command} ")]);
    }
}

#[test]
fn help_uses_plugin_name_when_run_as_kubectl_plugin() {
    let cli = CliEnvironment::new();
    let plugin_path = cli.get_path("kubectl-vitrine");
    symlink(VITRINE_BINARY, &plugin_path).unwrap();

    let mut command = cli.build_command_for_program(&plugin_path, "import add --help");
    let help = CommandOutput::capture(&mut command).expect_success();

    assert_contains(&help, &["Usage: kubectl vitrine import add", "  kubectl vitrine import add app lib"]);
}

#[test]
fn bash_completion_expands_subcommand() {
    let completion_script = run_vitrine("completion bash").expect_success();
    let script = format!(
        "{completion_script}
        COMP_WORDS=(vitrine import gr)
        COMP_CWORD=2
        _vitrine vitrine gr import
        echo ${{COMPREPLY[*]}}\n"
    );

    let completions = CommandOutput::capture_with_stdin(&mut Command::new("bash"), &script).expect_success();

    assert_eq!(completions, "graph");
}

#[test]
fn bash_completion_omits_hidden_commands() {
    assert_not_contains(&run_vitrine("completion bash").expect_success(), &["sidecar", "receive"]);
}

#[test]
fn invalid_run_flag_combination_is_usage_error() {
    for (arguments, expected_argument) in [
        ("run app", "--image"),
        ("run app --host -- true", "--filename"),
        ("run app --host -f m.yaml", "CMD"),
        ("run app -f m.yaml -- true", "--host"),
        ("run app --host -f m.yaml --detach -- true", "--detach"),
        ("run app --image i --state-dir d", "--state-dir"),
        ("run app --image i --max-imports 3", "--max-imports"),
        ("run app --image i -t", "--stdin"),
    ] {
        assert_contains(&run_vitrine(arguments).expect_exit_code(2), &[expected_argument]);
    }
}

#[test]
fn missing_kubeconfig_error_suggests_kubeconfig_flag() {
    let output = run_vitrine("repo list").expect_exit_code(1);

    assert_contains(&output, &["--kubeconfig", ".kube/config"]);
    assert_not_contains(&output, &["in-cluster"]);
}

#[test]
fn command_without_context_support_rejects_context_flag() {
    assert_contains(&run_vitrine("crds out --context other").expect_exit_code(1), &["takes no --context"]);
}

#[test]
fn closed_stdout_exits_141_without_error_message() {
    let cli = CliEnvironment::new();
    cli.write_file("m.yaml", build_repo_manifest("app"));

    for arguments in ["completion zsh", "import graph -f m.yaml", "run app --image i --export"] {
        // Closing the reader is not enough: a process that another test is spawning can briefly inherit a copy of it.
        let (reader, writer) = UnixStream::pair().unwrap();
        reader.shutdown(Shutdown::Both).unwrap();

        let output = CommandOutput::from(cli.build_command(arguments).stdout(OwnedFd::from(writer)).output().unwrap());

        assert_eq!(output.exit_code, 141, "{arguments}");
        assert_eq!(output.stderr, "", "{arguments}");
    }
}
