//! Finds the files of a repository that a CI configuration file includes. They are protected like the file itself.

mod actions;
mod document;
mod gitlab;
mod model;
mod other_systems;
mod reference;
mod system;

pub use gitlab::parse_ci_config_path;
pub use model::{CiSystem, Include};
pub use reference::resolve_relative_path;
pub use system::list_entry_points;

#[cfg(test)]
mod tests;
