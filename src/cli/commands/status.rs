//! `vitrine status`: shows a Run's phase, imports and failure. A Run on a cluster is read from its status.
//! A host Run, or the Run in which the command is running, is read from `run.json`.

use std::fmt::{Display, Write};

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;

use crate::{
    api::{ConditionStatus, ImportStatus, Phase, Run, RunStatus, condition_type, describe_missing_paths},
    cli::{
        global_args::GlobalArgs,
        output::{self, OutputArgs, format_revision},
        run_locator::{RunLocation, RunSelector},
    },
    error::Reason,
    git::Commit,
    run_dir::{RunDir, socket},
    util::{
        Name,
        text::{escape, to_single_line},
    },
};

const RESOLVED_STATE: &str = "Resolved";

/// Show a Run's phase, its imports, and the cause of any failure
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  vitrine status fix-42
  vitrine status fix-42 -o json | jq -r '.status.imports[].commit'")]
pub struct StatusArgs {
    #[command(flatten)]
    selector: RunSelector,
    #[command(flatten)]
    output: OutputArgs,
}

impl StatusArgs {
    pub fn run(self, global_args: &GlobalArgs) -> Result<()> {
        match self.selector.locate_run(global_args)? {
            RunLocation::Local(run_dir) => self.print_local_status(&run_dir),
            RunLocation::Cluster(run_name) => self.print_cluster_status(run_name, global_args),
        }
    }

    fn print_cluster_status(&self, run_name: &Name, global_args: &GlobalArgs) -> Result<()> {
        let run: Run = global_args.with_cluster(async |cluster| cluster.get(run_name).await)?;
        match self.output.format {
            Some(format) => format.print(&run),
            None => output::write_stdout(describe_run(run_name, run)),
        }
    }

    fn print_local_status(&self, run_dir: &RunDir) -> Result<()> {
        let state = run_dir.read_state()?.context("the Run's setup has not finished; retry in a few seconds")?;
        if let Some(format) = self.output.format {
            return format.print(&state);
        }

        let mut fields = FieldList::default();
        fields.push("Run", &state.run);
        fields.push("Namespace", &state.namespace);
        fields.push("Repo", &state.work.repo);
        if socket::is_server_reachable(run_dir) {
            fields.push("Phase", Phase::Running);
        }
        fields.push("Work", format_work_line(&state.work.path, state.work.branch.as_deref(), state.work.commit));

        let imports = state.imports.iter().map(|import| ImportRow {
            name: &import.name,
            state: match &import.stale {
                _ if import.refreshing.is_some() => "Refreshing".into(),
                Some(failure) => format_stale_state(failure.reason),
                None => RESOLVED_STATE.into(),
            },
            revision: format_revision(import.branch.as_deref(), import.commit),
            path: &import.path,
            message: import.stale.as_ref().map(|failure| failure.message.as_str()),
            missing_paths: &import.missing_paths,
        });
        output::write_stdout(format_status(fields, &imports.collect::<Vec<_>>()))
    }
}

/// Lines of the form `Label: value`, with aligned values.
#[derive(Default)]
struct FieldList {
    text: String,
}

impl FieldList {
    fn push(&mut self, label: &str, value: impl Display) {
        let _ = writeln!(self.text, "{:11} {value}", format!("{label}:"));
    }

    fn push_optional(&mut self, label: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.push(label, value);
        }
    }
}

struct ImportRow<'a> {
    name: &'a str,
    state: String,
    revision: String,
    path: &'a str,
    message: Option<&'a str>,
    missing_paths: &'a [String],
}

fn describe_run(run_name: &Name, run: Run) -> String {
    let status = run.status.unwrap_or_default();

    let mut fields = FieldList::default();
    fields.push("Run", run_name);
    fields.push_optional("Namespace", run.metadata.namespace);
    fields.push("Repo", &run.spec.repo_ref.name);
    push_lifecycle_fields(&mut fields, &status);
    push_work_fields(&mut fields, run_name, &status);
    push_audit_fields(&mut fields, &status);

    let imports = status.imports.iter().map(|import| ImportRow {
        name: &import.name,
        state: format_import_state(&status, import),
        revision: format_revision(import.branch.as_deref(), import.commit),
        path: &import.path,
        message: import.message.as_deref().filter(|message| is_unreported_message(&status, message)),
        missing_paths: &import.missing_paths,
    });
    format_status(fields, &imports.collect::<Vec<_>>())
}

fn push_lifecycle_fields(fields: &mut FieldList, status: &RunStatus) {
    fields.push_optional("Created by", status.created_by.as_ref().map(escape));
    fields.push("Phase", status.phase);
    if let Some(failure) = &status.failure {
        fields.push("Reason", format_args!("{} (origin {})", failure.reason, failure.origin.as_str()));
        fields.push("Message", to_single_line(&failure.message));
    }
    fields.push_optional("Exit code", status.exit_code);
    fields.push_optional("Started", status.start_time.map(format_time));
    fields.push_optional("Finished", status.finish_time.map(format_time));
    fields.push_optional("Pod", status.pod_name.as_ref());
}

fn push_work_fields(fields: &mut FieldList, run_name: &Name, status: &RunStatus) {
    if let Some(work) = &status.work {
        fields.push("Work", format_work_line(&work.path, work.branch.as_deref(), work.commit));
    }
    if let Some(unpushed) = &status.unpushed_work
        && unpushed.get_condition_status() != ConditionStatus::False
    {
        fields.push("Unpushed", unpushed.describe(run_name));
    }
    fields.push_optional("Checkpoint", status.get_kept_work().and_then(|stored| stored.time).map(format_time));
}

/// Adds what has happened since the launch: grant changes, refreshes, pushes and the pull request.
fn push_audit_fields(fields: &mut FieldList, status: &RunStatus) {
    if let Some(grants_changed) = status.conditions.get(condition_type::GRANTS_CHANGED)
        && grants_changed.is_true()
    {
        fields.push("Grants", to_single_line(&grants_changed.message));
    }

    for import in status.imports.iter().filter(|import| !import.refresh_commits.is_empty()) {
        let commits: Vec<_> =
            import.launch_commit.iter().chain(&import.refresh_commits).map(Commit::to_short_hex).collect();
        fields.push("Refreshed", format_args!("{}: {}", import.name, commits.join(", then ")));
    }
    for push in &status.pushes {
        fields.push("Pushed", format_revision(Some(&push.branch), Some(push.commit)));
    }
    for refused_push in &status.refused_pushes {
        fields.push("Refused", refused_push);
    }
    fields.push_optional("Proposed", status.pull_request.as_ref().map(|pull_request| escape(&pull_request.url)));
}

fn format_import_state(status: &RunStatus, import: &ImportStatus) -> String {
    let has_launched = status.work.is_some();
    match import.reason {
        Some(reason) if has_launched => format_stale_state(reason),
        Some(reason) => reason.to_string(),
        None if !has_launched && import.commit.is_none() => Phase::Pending.to_string(),
        None => RESOLVED_STATE.into(),
    }
}

fn format_stale_state(reason: Reason) -> String {
    format!("Stale ({reason})")
}

fn format_time(time: Timestamp) -> String {
    format!("{time:.0} ({} ago)", output::format_age(time))
}

fn format_work_line(path: &str, branch: Option<&str>, commit: Option<Commit>) -> String {
    format!("{}, started at {}", escape(path), format_revision(branch, commit))
}

/// Returns true unless the Run's failure includes an import's `message`. A long failure is truncated.
pub fn is_unreported_message(status: &RunStatus, message: &str) -> bool {
    status.failure.as_ref().is_none_or(|failure| !failure.message.contains(message))
}

/// Formats `message` with the prefix `import NAME: `, unless `message` already has that prefix.
pub fn format_import_message(name: &str, message: &str) -> String {
    let prefix = format!("import {name}: ");
    format!("{prefix}{}", to_single_line(message.trim_prefix(&prefix)))
}

/// Formats up to three paragraphs: the fields, the table of imports, and the imports' errors and warnings.
fn format_status(fields: FieldList, imports: &[ImportRow]) -> String {
    let mut paragraphs = vec![fields.text];
    if !imports.is_empty() {
        let rows =
            imports.iter().map(|row| [row.name.into(), row.state.clone(), row.revision.clone(), escape(row.path)]);
        paragraphs.push(output::format_table(["IMPORT", "STATUS", "REVISION", "PATH"], rows));
    }

    let mut messages = String::new();
    for row in imports {
        let warning = describe_missing_paths(row.missing_paths);
        for message in [row.message, warning.as_deref()].into_iter().flatten() {
            let _ = writeln!(messages, "{}", format_import_message(row.name, message));
        }
    }
    if !messages.is_empty() {
        paragraphs.push(messages);
    }
    paragraphs.join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn get_first_import_state(status: Value) -> String {
        let status: RunStatus = from_value(status).unwrap();
        format_import_state(&status, &status.imports[0])
    }

    #[test]
    fn unresolved_import_before_launch_is_pending() {
        assert_eq!(get_first_import_state(json!({"imports": [{"name": "lib", "path": "/lib"}]})), "Pending");
    }

    #[test]
    fn failed_import_after_launch_is_stale() {
        let status = json!({
            "work": {"path": "/work", "repoUID": "1"},
            "imports": [{"name": "lib", "path": "/lib", "reason": "RemoteTimeout"}],
        });
        assert_eq!(get_first_import_state(status), "Stale (RemoteTimeout)");
    }

    #[test]
    fn import_message_has_prefix_once() {
        for message in ["timed out", "import lib: timed out"] {
            assert_eq!(format_import_message("lib", message), "import lib: timed out");
        }
    }

    #[test]
    fn describe_run_prints_only_fields_that_are_set() {
        let spec = from_value(json!({"repoRef": {"name": "app"}, "template": {}})).unwrap();
        let description = describe_run(&"fix".parse().unwrap(), Run::new("fix", spec));

        assert_eq!(description, "Run:        fix\nRepo:       app\nPhase:      Pending\n");
    }
}
