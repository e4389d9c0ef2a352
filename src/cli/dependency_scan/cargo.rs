//! Extracts git dependencies from `Cargo.toml`, and from the `[patch]` and `[source]` tables of `.cargo/config.toml`.

use std::collections::BTreeMap;

use cargo_util_schemas::manifest::{InheritableDependency, TomlDependency, TomlPlatform};
use serde::Deserialize;

use super::findings::{Findings, SyntaxError, parse_toml};

const SYNTAX: &str = "a Cargo manifest";

type DependencyTable = BTreeMap<String, TomlDependency>;

/// Only the tables with dependencies, so that a setting from a later release of Cargo cannot make the parsing fail.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    target: BTreeMap<String, TomlPlatform>,
    workspace: Workspace,
    patch: BTreeMap<String, DependencyTable>,
    replace: DependencyTable,
    source: BTreeMap<String, Source>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Workspace {
    dependencies: DependencyTable,
}

#[derive(Deserialize)]
struct Source {
    git: Option<String>,
}

pub fn parse_manifest(text: &str, findings: &mut Findings) -> Result<(), SyntaxError> {
    // The top-level dependency tables have the same form as those of a `[target]`.
    let all_platforms: TomlPlatform = parse_toml(text, SYNTAX)?;
    let manifest: Manifest = parse_toml(text, SYNTAX)?;

    let platform_dependencies = manifest.target.values().chain([&all_platforms]).flat_map(iter_platform_dependencies);
    let root_tables = manifest.patch.values().chain([&manifest.workspace.dependencies, &manifest.replace]);
    for dependency in platform_dependencies.chain(root_tables.flat_map(BTreeMap::values)) {
        if let TomlDependency::Detailed(details) = dependency
            && let Some(url) = &details.git
        {
            findings.add_git_url(url);
        }
    }

    for url in manifest.source.values().filter_map(|source| source.git.as_ref()) {
        findings.add_git_url(url);
    }
    Ok(())
}

/// Omits inherited dependencies, which the workspace's manifest declares.
fn iter_platform_dependencies(platform: &TomlPlatform) -> impl Iterator<Item = &TomlDependency> {
    let tables = [platform.dependencies.as_ref(), platform.dev_dependencies(), platform.build_dependencies()];

    tables.into_iter().flatten().flat_map(BTreeMap::values).filter_map(|dependency| match dependency {
        InheritableDependency::Value(dependency) => Some(dependency),
        InheritableDependency::Inherit(_) => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_urls(text: &str) -> Vec<String> {
        let mut findings = Findings::default();
        parse_manifest(text, &mut findings).unwrap();
        findings.expect_dependencies()
    }

    #[test]
    fn git_dependency_is_found_in_each_table() {
        for table in [
            "dependencies.lib",
            "dev-dependencies.lib",
            "build_dependencies.lib",
            "target.'cfg(unix)'.build-dependencies.lib",
            "workspace.dependencies.lib",
            "patch.crates-io.lib",
            "replace.'lib:0.1.0'",
            "source.mirror",
        ] {
            let text = format!("[{table}]\ngit = 'https://example.com/lib'");
            assert_eq!(list_urls(&text), ["https://example.com/lib"], "{table}");
        }
    }

    #[test]
    fn metadata_and_other_dependencies_are_ignored() {
        let text = "[package.metadata]\ngit = 'https://example.com/app'\n[dependencies]\ngit = '1'\nb.workspace = true";
        assert!(list_urls(text).is_empty());
    }
}
