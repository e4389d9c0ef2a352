//! The local actions and reusable workflows that a workflow or an action uses.

use serde_json::Value;

use super::{
    CiSystem, Include,
    document::{find_strings, find_values, has_yaml_extension, list_mappings},
    reference::parse_reference,
};
use crate::policy::PathPattern;

const METADATA_FILE_GLOB: &str = "action.y*ml";

/// The keys of `runs` in an action's metadata that name a file, relative to the action's directory.
const ENTRY_POINT_KEYS: [&str; 4] = ["main", "pre", "post", "image"];

pub fn list_includes(directory: &str, documents: &Value) -> Vec<Include> {
    let checkout_prefixes = list_checkout_prefixes(documents);

    let mut includes = Vec::new();
    for uses in find_strings(documents, "uses") {
        includes.extend(parse_uses(uses));

        // `./` is the job's workspace, in which the repository can be a subdirectory.
        let uses_directory = format!("{}/", uses.trim());
        for path in checkout_prefixes.iter().filter_map(|prefix| uses_directory.strip_prefix(prefix)) {
            includes.extend(parse_uses(&format!("./{path}")));
        }
    }

    for runs in find_values(documents, "runs") {
        let files = ENTRY_POINT_KEYS.iter().filter_map(|key| runs.get(key)?.as_str());
        let patterns = files.filter_map(|file| parse_reference(directory, file));
        includes.extend(patterns.map(|pattern| Include { pattern, system: None }));
    }
    includes
}

/// Returns the files that the value of a `uses` key refers to, if they are in the same repository.
pub fn parse_uses(uses: &str) -> Vec<Include> {
    let uses = uses.trim().replace('\\', "/");
    let Some(path) = uses.strip_prefix("./").or(uses.strip_prefix("$/")) else { return Vec::new() };
    let path = path.trim_end_matches('/');

    // The directory of an action at the root is the whole repository, so only its metadata file is protected.
    if matches!(path, "" | ".") {
        return vec![build_parsed_include(PathPattern::new(METADATA_FILE_GLOB))];
    }

    let Some(pattern) = parse_reference("", path) else { return Vec::new() };
    if has_yaml_extension(path) {
        return vec![build_parsed_include(pattern)];
    }
    let metadata_file = build_parsed_include(pattern.join(METADATA_FILE_GLOB));
    vec![Include { pattern, system: None }, metadata_file]
}

fn build_parsed_include(pattern: PathPattern) -> Include {
    Include { pattern, system: Some(CiSystem::Actions) }
}

/// Returns `./PATH/` for each checkout step that has the input `path`.
fn list_checkout_prefixes(documents: &Value) -> Vec<String> {
    /// Bounds the number of pairs of a prefix and a `uses` key.
    const MAX_PREFIX_COUNT: usize = 32;

    let mut prefixes = Vec::new();
    for step in list_mappings(documents) {
        let is_checkout = step["uses"].as_str().is_some_and(|uses| uses.contains("/checkout@"));
        if is_checkout && let Some(path) = step["with"]["path"].as_str() {
            prefixes.push(format!("./{}/", path.trim_start_matches("./").trim_end_matches('/')));
        }
    }

    prefixes.sort();
    prefixes.dedup();
    prefixes.truncate(MAX_PREFIX_COUNT);
    prefixes
}
