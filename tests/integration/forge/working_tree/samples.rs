//! The shell scripts of the sample Runs, with a stub in place of the agent.

use std::fs;

use serde_json::Value;

use super::fixture::Fixture;
use crate::{
    harness::CommandOutput,
    support::{assert_contains, assert_not_contains},
};

const AGENTS: [(&str, &str); 3] = [("claude-code", "claude"), ("codex", "codex"), ("opencode", "opencode")];

/// Runs the script of each sample with `agent_script` as its agent, and passes the result to `check`.
fn run_each_sample(agent_script: &str, check: impl Fn(&Fixture, CommandOutput)) {
    for (sample_name, program_name) in AGENTS {
        let sample_path = format!("{}/config/samples/run-{sample_name}.yaml", env!("CARGO_MANIFEST_DIR"));
        let manifest: Value = serde_saphyr::from_str(&fs::read_to_string(sample_path).unwrap()).unwrap();
        let sample_script = manifest["spec"]["template"]["spec"]["containers"][0]["args"][0].as_str().unwrap();

        // OpenCode's sample first lists the sessions.
        let stub_script = format!("#!/bin/sh\n[ \"$1\" != session ] || exit 0\n{agent_script}\n");
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(program_name), stub_script).unwrap();
        fs::write(directory.path().join("sample"), sample_script).unwrap();

        let fixture = Fixture::start();
        let output = fixture.run.run_shell(&format!(
            "chmod +x {0}/*; PATH={0}:$PATH TASK='Resolve issue 7.' AGENT_SECONDS=3300 sh -e {0}/sample",
            directory.path().display()
        ));
        check(&fixture, output);
    }
}

#[test]
fn finished_agent_has_summary_and_issue_in_pull_request() {
    run_each_sample("echo edit >README; git commit -qam 'Round once'; echo 'I fixed the sum.'", |fixture, output| {
        assert_contains(&output.expect_success(), &["I fixed the sum."]);

        let pull_request = fixture.get_only_pull_request();
        assert_eq!(pull_request.title, "Round once");
        assert_contains(&pull_request.body, &["The agent finished. Issue: #7\n\nI fixed the sum."]);
    });
}

#[test]
fn timeout_is_added_to_pull_request_that_agent_opened() {
    // `timeout` handles SIGALRM as the expiry of its timer.
    let agent_script = "touch new; vitrine pr create --all --title Title --body Body; kill -ALRM $PPID; exec sleep 600";
    run_each_sample(agent_script, |fixture, output| {
        output.expect_exit_code(124);
        assert_contains(&fixture.get_only_pull_request().body, &["Body", "did not finish: it timed out"]);
    });
}

#[test]
fn failed_agent_has_exit_code_in_pull_request() {
    run_each_sample("touch new; exit 3", |fixture, output| {
        output.expect_exit_code(3);

        let pull_request = fixture.get_only_pull_request();
        assert_eq!(pull_request.title, "Update new");
        assert_contains(&pull_request.body, &["did not finish: it failed with exit code 3"]);
        assert_not_contains(&pull_request.body, &["The agent finished"]);
    });
}
