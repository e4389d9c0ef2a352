//! A fake of the GitLab REST API under `/api/v4`. It accepts access tokens with scopes, and records quick actions
//! instead of running them.

mod errors;
mod merge_requests;
mod notes;
mod pagination;
mod parameters;
mod pipelines;
mod quick_actions;
mod render;
mod repository;
mod router;

pub use merge_requests::strip_draft_prefix;
pub use quick_actions::extract_quick_actions;
pub use render::build_web_url;
pub use router::handle_request;
