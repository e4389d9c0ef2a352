//! The Run's parameters for the push relay.

use crate::{git::Commit, policy::EffectivePushPolicy};

pub struct PushContext {
    pub policy: EffectivePushPolicy,
    pub base: RunBase,
    /// The commit at which the Run started, if that was the tip of a branch.
    pub branch_start: Option<Commit>,
    /// The forge's setting that selects the CI configuration file.
    pub ci_config_path: Option<String>,
}

/// The Run's base branch, as of the launch.
pub struct RunBase {
    pub branch: Option<String>,
    pub commit: Option<Commit>,
    /// True if the base is the remote's default branch, even if that is no longer `branch`.
    pub follows_default_branch: bool,
}
