//! Publishes the Kubernetes Events that describe a change of a Run's status.

use kube::{ResourceExt, runtime::events::EventType};

use crate::{
    api::{ConditionStatus, ImportStatus, Phase, Run, RunStatus, condition_type, describe_missing_paths},
    error::Reason,
    git::Commit,
    operator::context::Operator,
    util::Name,
};

pub fn publish_status_events(operator: &Operator, run: &Run, old_status: &RunStatus, new_status: &RunStatus) {
    if let Some(failure) = &new_status.failure
        && old_status.failure.as_ref() != Some(failure)
    {
        operator.publish_event(run, EventType::Warning, failure.reason, &failure.message);
    }

    publish_commit_event(operator, run, old_status, new_status);
    for message in describe_new_missing_paths(old_status, new_status) {
        operator.publish_event(run, EventType::Warning, Reason::PathNotFound, &message);
    }

    if old_status.phase != new_status.phase && !matches!(new_status.phase, Phase::Pending | Phase::Blocked) {
        publish_phase_events(operator, run, new_status);
    }
}

pub fn format_repo_commit(name: &Name, commit: Option<Commit>) -> String {
    match commit {
        Some(commit) => format!("{name} at {commit}"),
        None => format!("{name} at no commit"),
    }
}

/// Publishes the commits of a launch or a refresh. The event truncates a long list, but the operator's log has all of
/// it.
fn publish_commit_event(operator: &Operator, run: &Run, old_status: &RunStatus, new_status: &RunStatus) {
    let commits = describe_new_commits(&run.spec.repo_ref.name, old_status, new_status);
    if commits.is_empty() {
        return;
    }

    let reason = if old_status.work.is_none() { "Launched" } else { "Refreshed" };
    operator.publish_event(run, EventType::Normal, reason, &commits.join(", "));
}

/// Describes all commits if `new_status` records the launch, and otherwise those of the refreshed imports.
fn describe_new_commits(repo_name: &Name, old_status: &RunStatus, new_status: &RunStatus) -> Vec<String> {
    let Some(work) = &new_status.work else { return Vec::new() };
    let is_launch = old_status.work.is_none();

    let mut commits = Vec::new();
    if is_launch {
        commits.push(format_repo_commit(repo_name, work.commit));
    }
    for import in &new_status.imports {
        if is_launch || was_refreshed(import, old_status) {
            commits.push(format_repo_commit(&import.name, import.commit));
        }
    }
    commits
}

/// Describes the missing `snapshot.paths` of each import for which they differ from `old_status`.
fn describe_new_missing_paths(old_status: &RunStatus, new_status: &RunStatus) -> Vec<String> {
    let mut messages = Vec::new();
    for import in &new_status.imports {
        let old_paths = old_status.find_import(&import.name).map(|old_import| &old_import.missing_paths);
        if old_paths != Some(&import.missing_paths)
            && let Some(message) = describe_missing_paths(&import.missing_paths)
        {
            messages.push(format!("import {}: {message}", import.name));
        }
    }
    messages
}

fn was_refreshed(import: &ImportStatus, old_status: &RunStatus) -> bool {
    old_status.find_import(&import.name).is_some_and(|old_import| old_import.refresh_commits != import.refresh_commits)
}

/// Publishes the new phase, and a warning if the Run has stopped and may have unpushed work.
fn publish_phase_events(operator: &Operator, run: &Run, status: &RunStatus) {
    let is_warning = matches!(status.phase, Phase::Failed | Phase::Refused);
    let message = status.conditions.get(condition_type::READY).map_or("", |ready| &ready.message);
    let event_type = if is_warning { EventType::Warning } else { EventType::Normal };
    operator.publish_event(run, event_type, status.phase, message);

    if status.phase.has_stopped()
        && let Some(work) = &status.unpushed_work
        && work.get_condition_status() != ConditionStatus::False
    {
        operator.publish_event(run, EventType::Warning, condition_type::UNPUSHED_WORK, &work.describe(&run.name_any()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn make_launched_status() -> RunStatus {
        let imports = json!([{"name": "docs", "path": "/imports/docs"}, {"name": "lib", "path": "/imports/lib"}]);
        from_value(json!({"work": {"path": "/work", "repoUID": "app"}, "imports": imports})).unwrap()
    }

    #[test]
    fn launch_lists_repo_and_all_imports() {
        let commits = describe_new_commits(&"app".parse().unwrap(), &RunStatus::default(), &make_launched_status());
        assert_eq!(commits, ["app at no commit", "docs at no commit", "lib at no commit"]);
    }

    #[test]
    fn missing_paths_are_described_only_when_they_change() {
        let mut new_status = make_launched_status();
        new_status.imports[1].missing_paths.push("dcos".into());

        let expected = "import lib: the commit lacks `dcos`, which the Repo's snapshot.paths lists";
        assert_eq!(describe_new_missing_paths(&RunStatus::default(), &new_status), [expected]);
        assert!(describe_new_missing_paths(&new_status, &new_status).is_empty());
    }

    #[test]
    fn refresh_lists_only_changed_imports() {
        let commit: Commit = "1".repeat(40).parse().unwrap();
        let mut new_status = make_launched_status();
        new_status.imports[1].commit = Some(commit);
        new_status.imports[1].refresh_commits.push(commit);

        let commits = describe_new_commits(&"app".parse().unwrap(), &make_launched_status(), &new_status);
        assert_eq!(commits, [format!("lib at {commit}")]);
    }
}
