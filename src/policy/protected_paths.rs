//! Protected paths: the patterns of the files that a Run may not change, each with the cause of its protection.

use std::fmt;

use super::{PathPattern, default_protected_paths::DEFAULT_PROTECTED_PATHS};
use crate::{api::PushPolicy, util::text};

const MAX_DISPLAYED_PATH_BYTES: usize = 300;

/// The object that has a push policy.
#[derive(Clone, Debug, PartialEq)]
pub enum PolicyOwner {
    Repo,
    /// The name of the GitHost.
    GitHost(String),
}

impl PolicyOwner {
    /// Names `field` of the owner's push policy, for use in a message.
    pub fn describe_field(&self, field: &str) -> String {
        match self {
            Self::Repo => format!("the Repo's spec.push.{field}"),
            Self::GitHost(name) => format!("push.{field} in the spec.access of GitHost {name}"),
        }
    }
}

/// Why a path is protected.
#[derive(Clone, Debug, PartialEq)]
pub enum ProtectionSource {
    Default(PolicyOwner),
    Listed(PolicyOwner),
    Additional(PolicyOwner),
    /// The protected file at this path includes the path, or is a symbolic link to it.
    Reference(Vec<u8>),
    /// The forge's settings select the path as the CI configuration.
    Forge,
}

impl fmt::Display for ProtectionSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default(owner) => write!(f, "the default of {}", owner.describe_field("protectedPaths")),
            Self::Listed(owner) => f.write_str(&owner.describe_field("protectedPaths")),
            Self::Additional(owner) => f.write_str(&owner.describe_field("additionalProtectedPaths")),
            Self::Reference(path) => {
                write!(f, "{} refers to it", text::truncate(text::escape(path), MAX_DISPLAYED_PATH_BYTES))
            }
            Self::Forge => f.write_str("it is the project's CI configuration file"),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ProtectedPaths(Vec<(PathPattern, ProtectionSource)>);

impl ProtectedPaths {
    pub fn add_pattern(&mut self, pattern: PathPattern, source: ProtectionSource) {
        if !self.0.iter().any(|(existing_pattern, _)| *existing_pattern == pattern) {
            self.0.push((pattern, source));
        }
    }

    pub fn add_policy(&mut self, policy: &PushPolicy, owner: &PolicyOwner) {
        if policy.protected_paths.is_none() {
            for glob in DEFAULT_PROTECTED_PATHS {
                self.add_pattern(PathPattern::new(glob), ProtectionSource::Default(owner.clone()));
            }
        }
        for glob in policy.protected_paths.iter().flatten() {
            self.add_pattern(PathPattern::new(glob), ProtectionSource::Listed(owner.clone()));
        }
        for glob in &policy.additional_protected_paths {
            self.add_pattern(PathPattern::new(glob), ProtectionSource::Additional(owner.clone()));
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns why `path` is protected, or `None` if it is not.
    pub fn find_source(&self, path: &[u8]) -> Option<&ProtectionSource> {
        self.find_source_by(|pattern| pattern.covers_path(path))
    }

    /// Returns the source of a pattern that a symbolic link at `path` would redirect to other content.
    pub fn find_source_below_symlink(&self, path: &[u8]) -> Option<&ProtectionSource> {
        self.find_source_by(|pattern| pattern.strip_parent(path).is_some())
    }

    /// Like [`Self::find_source_below_symlink`], for a submodule. No forge reads CODEOWNERS from a submodule, so a
    /// submodule at `docs` is not protected.
    pub fn find_source_below_submodule(&self, path: &[u8]) -> Option<&ProtectionSource> {
        self.find_source_by(|pattern| pattern.strip_parent(path).is_some_and(|remainder| remainder != "codeowners"))
    }

    /// Returns true if a pattern could match a path below `directory`.
    pub fn may_match_descendant(&self, directory: &[u8]) -> bool {
        self.0.iter().any(|(pattern, _)| pattern.may_match_descendant(directory))
    }

    fn find_source_by(&self, is_match: impl Fn(&PathPattern) -> bool) -> Option<&ProtectionSource> {
        self.0.iter().find(|(pattern, _)| is_match(pattern)).map(|(_, source)| source)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const WORKFLOW_PATH: &[u8] = b".github/workflows/ci.yml";

    fn build_protected_paths(mut policy: Value) -> ProtectedPaths {
        policy["branches"] = json!([]);

        let mut protected_paths = ProtectedPaths::default();
        protected_paths.add_policy(&from_value(policy).unwrap(), &PolicyOwner::Repo);
        protected_paths
    }

    #[test]
    fn listed_patterns_replace_defaults() {
        let protected_paths = build_protected_paths(json!({"protectedPaths": ["deploy"]}));

        assert_eq!(protected_paths.find_source(WORKFLOW_PATH), None);
        assert_eq!(protected_paths.find_source(b"deploy/key"), Some(&ProtectionSource::Listed(PolicyOwner::Repo)));
    }

    #[test]
    fn additional_patterns_keep_defaults() {
        let protected_paths = build_protected_paths(json!({"additionalProtectedPaths": ["deploy"]}));

        assert_eq!(protected_paths.find_source(WORKFLOW_PATH), Some(&ProtectionSource::Default(PolicyOwner::Repo)));
        assert_eq!(protected_paths.find_source(b"deploy"), Some(&ProtectionSource::Additional(PolicyOwner::Repo)));
    }

    #[test]
    fn empty_list_protects_nothing() {
        assert!(build_protected_paths(json!({"protectedPaths": []})).is_empty());
    }

    #[test]
    fn defaults_do_not_cover_ordinary_files() {
        let protected_paths = build_protected_paths(json!({}));

        for path in ["README.md", "docs/index.md", ".github/ISSUE_TEMPLATE/bug.yml", "action.yml", "src/Jenkinsfile"] {
            assert_eq!(protected_paths.find_source(path.as_bytes()), None, "{path}");
        }
    }

    #[test]
    fn submodule_is_protected_as_parent_of_workflows_but_not_of_codeowners() {
        let protected_paths = build_protected_paths(json!({}));

        assert!(protected_paths.find_source_below_submodule(b".github").is_some());
        assert!(protected_paths.find_source_below_submodule(b"docs").is_none());
    }
}
