//! How a host Run ends: exit codes, signals, cleanup of the run directory, and reuse of the Run's name.

use std::{
    fs,
    process::{Child, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    harness::HostRunner,
    support::{BlockMode, GitServer, LOOPBACK, assert_contains, build_git_command, run_checked, wait_until},
};

const SIGINT_EXIT_CODE: i32 = 130;
const SIGKILL_EXIT_CODE: i32 = 137;

fn send_signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// The import gives the run directory nested read-only directories, which the cleanup must be able to remove.
fn create_runner_with_import() -> HostRunner {
    let runner = HostRunner::new();
    runner.create_import("lib").commit_files(&[("a/b/c", "1")]);
    runner
}

#[test]
fn workload_exit_code_and_stdout_are_forwarded() {
    let runner = create_runner_with_import();

    let output = runner.run_workload("echo output; exit 7");

    assert_eq!(output.exit_code, 7);
    assert_eq!(output.stdout, "output");
    assert!(!runner.get_run_dir().exists());
}

#[test]
fn killed_workload_exits_137_and_run_directory_is_removed() {
    let runner = create_runner_with_import();

    runner.run_workload("kill -KILL $$").expect_exit_code(SIGKILL_EXIT_CODE);

    assert!(!runner.get_run_dir().exists());
}

#[test]
fn clone_with_unpushed_work_is_retained_and_never_overwritten() {
    for script in [
        "echo x >new",
        "echo x >README",
        "git commit -q --allow-empty -m x",
        "echo x >README; git stash -q",
        "git commit -q --allow-empty -m x; git tag local; git reset -q HEAD^",
    ] {
        let runner = HostRunner::new();
        let run = runner.start_run();
        run.run_shell(script).expect_success();
        drop(run);

        let entries = fs::read_dir(runner.get_run_dir()).unwrap();
        let remaining_names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(remaining_names, ["work"], "{script}");
        assert_contains(&runner.run_workload("true").expect_failure(), &["unpushed work"]);

        // The retained clone reaches its remote directly, without a relay.
        run_checked(build_git_command(&runner.get_run_dir().join("work")).arg("fetch"), b"");
    }
}

#[test]
fn name_of_running_run_is_refused() {
    let runner = create_runner_with_import();
    let _run = runner.start_run();

    assert_contains(&runner.run_workload("true").expect_failure(), &["still running"]);
}

#[test]
fn run_name_is_reusable_after_runner_is_killed() {
    let runner = create_runner_with_import();
    let run = runner.start_run();

    send_signal(&run.child, Signal::KILL);
    drop(run);

    assert_eq!(runner.run_workload("cat ../imports/lib/a/b/c").expect_success(), "1");
}

#[test]
fn sigint_during_workload_exits_130_and_removes_run_directory() {
    let runner = create_runner_with_import();
    let mut run = runner.start_run();
    // Otherwise `wait` would close stdin, and the workload could exit before it receives the signal.
    let _open_stdin = run.child.stdin.take();

    send_signal(&run.child, Signal::INT);

    assert_eq!(run.child.wait().unwrap().code(), Some(SIGINT_EXIT_CODE));
    assert!(!runner.get_run_dir().exists());
}

#[test]
fn sigint_during_blocked_launch_exits_130_and_removes_run_directory() {
    let runner = HostRunner::new();
    let server = GitServer::start_http(LOOPBACK);
    server.get_or_create_repo("lib").commit_files(&[("a/b", "1")]);
    runner.add_import_from_url("lib", &server.get_repo_url("lib"));
    server.update_config(|config| config.block_mode = BlockMode::AllRequests);

    let mut child = runner.build_command(&[], "true").stdin(Stdio::null()).spawn().unwrap();
    wait_until("a blocked request", || !server.list_blocked_repos().is_empty());
    send_signal(&child, Signal::INT);

    assert_eq!(child.wait().unwrap().code(), Some(SIGINT_EXIT_CODE));
    assert!(!runner.get_run_dir().exists());
}
