//! The CLI's commands and flags, hidden ones included, and its JSON output.

use std::{fs, process::Command};

use regex::Regex;
use serde_json::Value;

use super::snapshot_file::assert_matches_snapshot;
use crate::{
    harness::{CommandOutput, HostRunner, VITRINE_BINARY},
    support::isolate_git_env,
};

fn describe_argument(argument: &clap::Arg) -> String {
    let mut parts = Vec::new();
    parts.extend(argument.get_index().map(|index| format!("positional {index}")));
    parts.extend(argument.get_long().map(|long| format!("--{long}")));
    parts.extend(argument.get_all_aliases().into_iter().flatten().map(|alias| format!("--{alias}")));
    parts.extend(argument.get_short().map(|short| format!("-{short}")));
    parts.push(format!("{:?}", argument.get_action()));
    if argument.is_required_set() {
        parts.push("required".into());
    }
    parts.extend(argument.get_env().map(|name| format!("env={}", name.display())));
    parts.extend(argument.get_default_values().iter().map(|value| format!("default={}", value.display())));
    parts.extend(argument.get_possible_values().iter().map(|value| format!("value={}", value.get_name())));
    parts.join(" ")
}

/// Appends one line for `command`, one for each of its arguments, and the lines of its subcommands.
fn list_flags(parent: &str, command: &clap::Command, lines: &mut Vec<String>) {
    let path = format!("{parent} {}", command.get_name()).trim().to_owned();
    lines.push(format!("{path}: aliases {:?}", command.get_all_aliases().collect::<Vec<_>>()));
    let is_inherited = |argument: &clap::Arg| argument.is_global_set() && !parent.is_empty();
    for argument in command.get_arguments().filter(|argument| !is_inherited(argument) && argument.get_id() != "help") {
        lines.push(format!("{path}: {}", describe_argument(argument)));
    }
    for subcommand in command.get_subcommands().filter(|subcommand| subcommand.get_name() != "help") {
        list_flags(&path, subcommand, lines);
    }
}

#[test]
fn flags_match_snapshot() {
    let mut command = vitrine::cli::build_command();
    command.build();
    let mut lines = Vec::new();
    list_flags("", &command, &mut lines);
    lines.sort();
    assert_matches_snapshot("cli-flags.txt", &lines.join("\n"));
}

/// Replaces commit ids, paths and messages, which vary between runs or may be reworded.
fn normalize_json(value: &Value) -> String {
    let mut output = format!("{value:#}");
    for (pattern, replacement) in [
        (r#""[0-9a-f]{40}""#, r#""COMMIT""#),
        (r#""(file://)?/[^"]*""#, r#""PATH""#),
        (r#""message": ".*""#, r#""message": "TEXT""#),
    ] {
        output = Regex::new(pattern).unwrap().replace_all(&output, replacement).into_owned();
    }
    output
}

#[test]
fn json_output_matches_snapshot() {
    let runner = HostRunner::new();
    let lib = runner.create_import("lib");
    lib.commit_files(&[("edited", "1"), ("removed", "1")]);
    let _run = runner.start_run();
    lib.begin_commit().with_file("edited", "2").with_file("added", "1").with_removed_path("removed").commit();
    fs::write(runner.get_path("notes.txt"), "notes").unwrap();

    let mut snapshot = String::new();
    for arguments in [
        "check --host -f manifests",
        "import list -f manifests",
        "import graph -f manifests",
        "import add app lib --export",
        "repo add app https://git.example.com/app.git --export",
        "run app --name fix --image busybox --export",
        "status run --host --state-dir state",
        "pull-base run --host --state-dir state",
        "asset add run notes.txt --yes --host --state-dir state",
    ] {
        let mut command = Command::new(VITRINE_BINARY);
        command.args(arguments.split(' ')).args(["-o", "json"]).current_dir(runner.get_path(""));
        isolate_git_env(&mut command).env("HOME", runner.get_path("")).env_remove("KUBECONFIG");

        let output = CommandOutput::capture(&mut command).expect_json();
        snapshot += &format!("$ vitrine {arguments} -o json\n{}\n\n", normalize_json(&output));
    }
    assert_matches_snapshot("cli-json.txt", &snapshot);
}
