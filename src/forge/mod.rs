//! Typed calls to a forge's API for issues, pull requests and checks.
//!
//! Everything that differs between forge kinds is behind the traits in `provider`, which each file in `providers`
//! implements for one kind. The other files apply the same rules to all kinds.

mod author_trust;
mod checks;
mod client;
mod code_excerpt;
mod comment;
mod comment_filter;
mod endpoint;
mod model;
mod pagination;
mod provider;
mod providers;
mod pull_request;
mod read;
mod repositories;
mod repository_summary;
mod service;
mod session;

pub use checks::CommitChecks;
pub use comment::NewComment;
pub use pull_request::UpsertPullRequest;
pub use repository_summary::RepositorySummary;
pub use service::Forge;
