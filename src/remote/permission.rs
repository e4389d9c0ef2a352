//! The permissions that forge API requests require. They scope GitHub App tokens, and appear in error messages.

use std::fmt;

/// The permission that one API request requires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ApiPermission {
    /// GitHub's fine-grained permissions, all of which are required. A GitHub App's token gets only these.
    GitHub(&'static [GitHubPermission]),
    /// A token scope of another forge, such as `read:repository`.
    Scope(&'static str),
}

/// Access to one GitHub resource, such as `contents: read`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GitHubPermission {
    pub(super) resource: &'static str,
    /// `read` or `write`.
    pub(super) level: &'static str,
}

impl GitHubPermission {
    pub const fn new_read(resource: &'static str) -> Self {
        Self { resource, level: "read" }
    }

    pub const fn new_write(resource: &'static str) -> Self {
        Self { resource, level: "write" }
    }
}

impl fmt::Display for ApiPermission {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::GitHub(permissions) => {
                let names: Vec<String> = permissions.iter().map(ToString::to_string).collect();
                formatter.write_str(&names.join(", "))
            }
            Self::Scope(scope) => formatter.write_str(scope),
        }
    }
}

impl fmt::Display for GitHubPermission {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.resource, self.level)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn github_permissions_are_displayed_as_comma_separated_list() {
        const PERMISSION: ApiPermission = ApiPermission::GitHub(&[
            GitHubPermission::new_write("pull_requests"),
            GitHubPermission::new_read("contents"),
        ]);

        assert_eq!(PERMISSION.to_string(), "pull_requests: write, contents: read");
    }
}
