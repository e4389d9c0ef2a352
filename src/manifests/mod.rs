//! Loads and validates manifest files without a cluster, for the host runner, `vitrine check` and
//! `vitrine import graph -f`. A manifest that the API server would reject is reported with its file and line.

mod diagnostic;
pub mod limits;
mod loader;
mod manifest_set;
mod metadata;
mod object;
mod quantities;
mod references;
mod reloadable;
mod schema;
mod secret;
mod suggest;
mod validation;
mod yaml;

pub use diagnostic::Diagnostic;
pub use loader::read_single_object;
pub use manifest_set::{ManifestSet, NamespaceManifests, ObjectCounts};
pub use references::TargetEnvironment;
pub use reloadable::Reloadable;
pub use suggest::suggest_similar_names;
pub use validation::validate;
