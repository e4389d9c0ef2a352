//! An include, and the CI systems whose includes are followed.

use crate::policy::PathPattern;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CiSystem {
    /// GitHub Actions, and the compatible CI of Gitea, Forgejo and Depot.
    Actions,
    Azure,
    Bitbucket,
    Bitrise,
    Buildkite,
    CircleCi,
    GitLab,
    Jenkins,
    Semaphore,
    Tekton,
    Travis,
}

/// Files that a CI configuration uses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Include {
    pub pattern: PathPattern,
    /// The syntax in which the files can include further files, if any.
    pub system: Option<CiSystem>,
}
