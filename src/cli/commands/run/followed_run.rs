//! The state that following a Run and cleaning up after it share.

use super::{flags::RunArgs, progress::MultiRunProgress, status_watch::StatusWatch};
use crate::{api::Run, cli::k8s::Cluster};

/// A Run that this command has created and is following.
pub struct FollowedRun<'a> {
    pub cluster: &'a Cluster,
    pub args: &'a RunArgs,
    /// The Run as the API server returned it on creation.
    pub run: Run,
    pub name: String,
    pub status_watch: StatusWatch,
    /// The shared progress display of `--importers-of`. `None` for a single Run.
    pub multi_progress: Option<&'a MultiRunProgress>,
}
