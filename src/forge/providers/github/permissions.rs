//! The permissions that GitHub's routes require.

use crate::remote::{ApiPermission, GitHubPermission};

pub const READ_METADATA: ApiPermission = ApiPermission::GitHub(&[GitHubPermission::new_read("metadata")]);
pub const READ_ISSUES: ApiPermission = ApiPermission::GitHub(&[GitHubPermission::new_read("issues")]);
pub const READ_PULL_REQUESTS: ApiPermission = ApiPermission::GitHub(&[GitHubPermission::new_read("pull_requests")]);
pub const WRITE_PULL_REQUESTS: ApiPermission = ApiPermission::GitHub(&[GitHubPermission::new_write("pull_requests")]);
/// Opening a pull request also reads its branches.
pub const CREATE_PULL_REQUESTS: ApiPermission =
    ApiPermission::GitHub(&[GitHubPermission::new_write("pull_requests"), GitHubPermission::new_read("contents")]);
pub const READ_CHECKS: ApiPermission = ApiPermission::GitHub(&[GitHubPermission::new_read("checks")]);
pub const READ_STATUSES: ApiPermission = ApiPermission::GitHub(&[GitHubPermission::new_read("statuses")]);
pub const READ_ACTIONS: ApiPermission = ApiPermission::GitHub(&[GitHubPermission::new_read("actions")]);
