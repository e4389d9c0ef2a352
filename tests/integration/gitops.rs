//! Runs the Argo CD health checks from docs/gitops.md in a Lua interpreter.

use std::{fs, process::Command};

use serde_json::Value;

use crate::harness::CommandOutput;

const KINDS_WITH_READY_CONDITION: [&str; 4] = ["Repo", "RepoImport", "GitHost", "RunTemplate"];

/// Returns the Lua source of the health check for `kind`.
fn read_health_check(kind: &str) -> String {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/gitops.md")).unwrap();
    let mut yaml_blocks = page.split("```yaml\n").filter_map(|remainder| remainder.split("```").next());
    let config_map_yaml = yaml_blocks.find(|block| block.starts_with("data:")).unwrap();

    let config_map: Value = serde_saphyr::from_str(config_map_yaml).unwrap();
    let key = format!("resource.customizations.health.vitrine.dev_{kind}");
    config_map["data"][key].as_str().unwrap().to_owned()
}

/// Returns the health of an object of generation 1 whose status is the Lua table `status`.
fn run_health_check(kind: &str, status: &str) -> String {
    let health_check = read_health_check(kind);
    let script = format!(
        "obj = {{metadata = {{generation = 1}}, status = {status}}}\n\
         print((function()\n{health_check}\nend)().status)"
    );
    CommandOutput::capture_with_stdin(Command::new("lua5.4").arg("-"), &script).expect_success()
}

#[test]
fn health_is_progressing_until_generation_is_observed() {
    for kind in KINDS_WITH_READY_CONDITION {
        assert_eq!(run_health_check(kind, "{observedGeneration = -1}"), "Progressing", "{kind}");
    }
}

#[test]
fn health_follows_ready_condition() {
    for (ready, reason, expected) in [
        ("False", "Probing", "Progressing"),
        ("False", "CredentialRejected", "Degraded"),
        ("True", "Reachable", "Healthy"),
    ] {
        let condition = format!("{{type = 'Ready', status = '{ready}', reason = '{reason}'}}");
        let status = format!("{{observedGeneration = 1, conditions = {{{condition}}}}}");
        for kind in KINDS_WITH_READY_CONDITION {
            assert_eq!(run_health_check(kind, &status), expected, "{kind} with reason {reason}");
        }
    }
}

#[test]
fn health_of_run_follows_phase() {
    for (phase, expected) in
        [("Blocked", "Progressing"), ("Running", "Progressing"), ("Succeeded", "Healthy"), ("Refused", "Degraded")]
    {
        assert_eq!(run_health_check("Run", &format!("{{phase = '{phase}'}}")), expected, "{phase}");
    }
}
