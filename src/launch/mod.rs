//! The launch resolves a Repo and its imports to commits, or reports each failure. A [`Session`] then authorizes and
//! serves the requests of the launched Run.
//!
//! The operator and the host runner share this code, and differ only in their [`ObjectReader`].

mod forge_calls;
mod forge_quota;
mod limits;
mod object_reader;
mod outcome;
mod pinned_repo;
mod push_policy;
mod relay_calls;
mod repo_access;
mod repo_resolver;
mod request;
mod resolve;
mod run_state;
mod session;

pub use forge_calls::ForgeResponse;
pub use forge_quota::{ForgeWriteCounter, check_forge_write_count};
pub use object_reader::{ImportGrant, ImportSet, ObjectReader, build_import_set};
pub use outcome::{LaunchError, LaunchResult};
pub use pinned_repo::PinnedRepo;
pub use repo_access::{RepoAccess, read_git_host_secret};
pub use request::{LaunchRequest, WorkRequest};
pub use resolve::{launch_imports, launch_run};
pub use run_state::{build_import_state, build_run_state};
pub use session::{Session, SessionOptions};
