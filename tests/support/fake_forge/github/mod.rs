//! A fake of the GitHub REST API under `/api/v3`, and of the GraphQL query for review threads. It accepts fine-grained
//! personal access tokens and installation tokens.

mod auth;
mod checks;
mod errors;
mod graphql;
mod issues;
mod pagination;
mod parameters;
mod pull_requests;
mod rate_limit;
mod render;
mod reviews;
mod router;
mod validation;

pub use checks::LOG_SIGNATURE;
pub use graphql::GRAPHQL_PATH;
pub use render::build_web_url;
pub use router::handle_request;
pub use validation::validate_exchanges;
