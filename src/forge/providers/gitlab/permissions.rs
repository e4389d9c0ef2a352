//! The token scopes that GitLab's routes require.

use crate::remote::ApiPermission;

pub const API_SCOPE: ApiPermission = ApiPermission::Scope("api");
pub const READ_API_SCOPE: ApiPermission = ApiPermission::Scope("read_api");
