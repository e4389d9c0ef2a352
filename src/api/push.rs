//! The push settings of a Repo and of a Run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PushPolicy {
    /// Patterns of the branches that Runs may create or fast-forward. `*` matches any text, including slashes.
    #[schemars(length(max = 64), inner(length(min = 1, max = 255)))]
    pub branches: Vec<String>,
    /// If true, Runs may also force-push to the allowed branches.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
    /// Patterns of the paths that a pushed commit may not change, relative to the repository's root. `*` matches within
    /// one path segment, and `**` matches across directories. The list replaces the default, which is CODEOWNERS, the
    /// common CI configuration files and the files that they include. An empty list protects nothing.
    #[serde(rename = "protectedPaths", default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 255)))]
    pub protected_paths: Option<Vec<String>>,
    /// Patterns of further paths that a pushed commit may not change, in addition to protectedPaths or its default.
    /// They are relative to the repository's root. `*` matches within one path segment, and `**` matches across
    /// directories.
    #[serde(rename = "additionalProtectedPaths", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 255)))]
    pub additional_protected_paths: Vec<String>,
}

impl PushPolicy {
    /// Copies from `current` the protected paths that this policy does not set.
    pub fn inherit_protected_paths(&mut self, current: &Self) {
        if self.protected_paths.is_none() {
            self.protected_paths = current.protected_paths.clone();
        }
        if self.additional_protected_paths.is_empty() {
            self.additional_protected_paths = current.additional_protected_paths.clone();
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunPush {
    /// Patterns of the branches that this Run may push. A branch must also match the Repo's spec.push.branches. An
    /// empty list makes the Run read-only.
    #[schemars(length(max = 64), inner(length(min = 1, max = 255)))]
    pub branches: Vec<String>,
}
