//! The token scopes that Gitea's routes require.

use crate::remote::ApiPermission;

pub const READ_ORGANIZATION: ApiPermission = ApiPermission::Scope("read:organization");
pub const READ_REPOSITORY: ApiPermission = ApiPermission::Scope("read:repository");
pub const WRITE_REPOSITORY: ApiPermission = ApiPermission::Scope("write:repository");
pub const READ_ISSUES: ApiPermission = ApiPermission::Scope("read:issue");
pub const WRITE_ISSUES: ApiPermission = ApiPermission::Scope("write:issue");
pub const READ_USER: ApiPermission = ApiPermission::Scope("read:user");
