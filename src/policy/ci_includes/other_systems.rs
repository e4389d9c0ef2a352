//! The includes of the CI systems that need only a few rules each.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{
    CiSystem, Include,
    document::{find_strings, find_values, has_yaml_extension, split_words},
    reference::{parse_reference, parse_yaml_reference},
};

const BUILDKITE_UPLOAD_COMMAND: &str = "pipeline upload";

/// Matches `load 'path'` and `load(path: "path")`.
static JENKINS_LOAD_STEP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u:\b)load[ \t]*\(?[ \t]*(?:path:[ \t]*)?['"]([^'"\n]+)['"]"#).expect("the pattern is valid")
});

/// The annotations with which Pipelines as Code loads a task or a pipeline. A task's name may end with a number.
const TEKTON_ANNOTATION_PREFIXES: [&str; 2] =
    ["pipelinesascode.tekton.dev/task", "pipelinesascode.tekton.dev/pipeline"];

/// A template is relative to the including file. `path@NAME` is in the repository resource `NAME`.
pub fn list_azure_includes(directory: &str, documents: &Value) -> Vec<Include> {
    let mut includes = Vec::new();
    for template in find_strings(documents, "template") {
        let (path, repository) = template.split_once('@').unwrap_or((template, ""));
        let directories = match repository {
            "" => vec![directory],
            "self" => vec![directory, ""],
            _ => Vec::new(),
        };

        let path = path.replace('\\', "/");
        includes.extend(directories.into_iter().filter_map(|base| parse_yaml_reference(CiSystem::Azure, base, &path)));
    }
    includes
}

pub fn list_bitbucket_includes(documents: &Value) -> Vec<Include> {
    let imports = find_values(documents, "imports").into_iter().filter_map(Value::as_object);
    let sources = imports.flat_map(|sources_by_name| sources_by_name.values()).filter_map(Value::as_str);
    parse_root_references(CiSystem::Bitbucket, sources.filter(|source| !names_other_repository(source)))
}

pub fn list_bitrise_includes(documents: &Value) -> Vec<Include> {
    let local_items = find_values(documents, "include").into_iter().filter(|item| item["repository"].is_null());
    parse_root_references(CiSystem::Bitrise, local_items.filter_map(|item| item["path"].as_str()))
}

/// Finds the files that `buildkite-agent pipeline upload` reads, in a pipeline or in a script.
pub fn list_buildkite_includes(content: &str) -> Vec<Include> {
    let upload_lines = content.lines().filter(|line| line.contains(BUILDKITE_UPLOAD_COMMAND));
    let paths = upload_lines.flat_map(split_words).filter(|word| has_yaml_extension(word));
    parse_root_references(CiSystem::Buildkite, paths)
}

/// Finds the configurations with which the orbs `continuation` and `path-filtering` continue a pipeline.
pub fn list_circleci_includes(documents: &Value) -> Vec<Include> {
    let values = ["configuration_path", "config-path", "mapping"].map(|key| find_strings(documents, key));

    // Each line of `mapping` starts with a regular expression, and may end with the path of a configuration.
    let lines = values.into_iter().flatten().flat_map(str::lines);
    let paths = lines.filter_map(|line| line.split_whitespace().last());
    parse_root_references(CiSystem::CircleCi, paths)
}

pub fn list_jenkins_includes(content: &str) -> Vec<Include> {
    let mut includes = Vec::new();
    for captures in JENKINS_LOAD_STEP.captures_iter(content) {
        // A variable at the start is usually the workspace, which is the repository's root.
        let path = match captures[1].split_once('/') {
            Some((first_segment, remainder)) if first_segment.starts_with('$') => remainder,
            _ => &captures[1],
        };
        includes.extend(parse_reference("", path).map(|pattern| Include { pattern, system: Some(CiSystem::Jenkins) }));
    }
    includes
}

pub fn list_semaphore_includes(directory: &str, documents: &Value) -> Vec<Include> {
    let mut includes = Vec::new();
    for path in find_strings(documents, "pipeline_file") {
        includes.extend(parse_yaml_reference(CiSystem::Semaphore, directory, path));
    }
    for path in find_strings(documents, "commands_file") {
        includes.extend(parse_reference(directory, path).map(|pattern| Include { pattern, system: None }));
    }
    includes
}

pub fn list_tekton_includes(documents: &Value) -> Vec<Include> {
    let annotations = find_values(documents, "annotations").into_iter().filter_map(Value::as_object).flatten();
    let values = annotations
        .filter(|(name, _)| TEKTON_ANNOTATION_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
        .filter_map(|(_, value)| value.as_str());
    parse_root_references(CiSystem::Tekton, values.flat_map(split_words))
}

pub fn list_travis_includes(documents: &Value) -> Vec<Include> {
    let items = find_values(documents, "import").into_iter();
    let sources = items.filter_map(|item| item.as_str().or(item["source"].as_str()));
    let local_sources = sources.filter(|source| !names_other_repository(source));

    let paths = local_sources.map(|source| source.split_once('@').map_or(source, |(path, _revision)| path));
    parse_root_references(CiSystem::Travis, paths)
}

/// Returns true for a source of the form `repository:path`.
fn names_other_repository(source: &str) -> bool {
    source.contains(':')
}

fn parse_root_references<'a>(system: CiSystem, paths: impl Iterator<Item = &'a str>) -> Vec<Include> {
    paths.filter_map(|path| parse_yaml_reference(system, "", path)).collect()
}
