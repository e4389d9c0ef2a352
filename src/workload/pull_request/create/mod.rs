//! `vitrine pr create`: commits, pushes, and opens or updates the pull request.
//!
//! Every local check runs before a ref or the index is changed, so a refusal leaves the work tree as it was.

mod base;
mod candidate;
mod changes;
mod conflicts;
mod description;
mod head_branch;
mod lfs;
mod local_update;
mod push;
mod report;
mod staging;
mod status;
mod submodules;
mod target;
mod workflow;

pub(super) use report::find_last_body_write_time;
pub use workflow::{CreatePullRequestArgs, CreatePullRequestOutcome};
