//! The files of the same project that a GitLab pipeline or its child pipelines include.

use serde_json::Value;

use super::{
    CiSystem, Include,
    document::{find_values, list_items},
    reference::{parse_reference, parse_yaml_reference},
};

/// The prefix of the variables that have the pipeline's own commit or branch, such as `CI_COMMIT_SHA`.
const OWN_REVISION_VARIABLE_PREFIX: &str = "CI_COMMIT_";

/// Finds `include` at any depth, which covers `trigger:include`, `spec:include` and hidden jobs.
pub fn list_includes(documents: &Value) -> Vec<Include> {
    let paths = find_values(documents, "include").into_iter().flat_map(list_local_paths);
    // GitLab resolves each path from the repository's root, even in a nested include.
    paths.filter_map(|path| parse_yaml_reference(CiSystem::GitLab, "", &path)).collect()
}

/// Parses a project's setting `ci_config_path`. Returns `None` if it is empty, or names a file outside the project.
pub fn parse_ci_config_path(setting: &str) -> Option<Include> {
    if setting.contains('@') {
        return None;
    }
    Some(Include { pattern: parse_reference("", setting)?, system: Some(CiSystem::GitLab) })
}

/// Returns the paths that one item of `include` reads from the pipeline's own commit.
fn list_local_paths(item: &Value) -> Vec<String> {
    if let Some(path) = item.as_str().or(item["local"].as_str()) {
        return vec![path.into()];
    }

    if item["ref"].as_str().is_some_and(is_own_revision) {
        return list_items(&item["file"]).into_iter().filter_map(Value::as_str).map(Into::into).collect();
    }

    if let Some((address, version)) = item["component"].as_str().and_then(|component| component.rsplit_once('@'))
        && is_own_revision(version)
        && let Some((_, name)) = address.rsplit_once('/')
    {
        return vec![format!("templates/{name}.yml"), format!("templates/{name}/template.yml")];
    }
    Vec::new()
}

fn is_own_revision(revision: &str) -> bool {
    revision.contains(OWN_REVISION_VARIABLE_PREFIX)
}
