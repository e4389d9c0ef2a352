//! Checks that a push brings no version of a protected file other than those of the base branch and the pushed branch.

mod approved_versions;
mod automatic_merge;
mod base_history;
mod diff;
mod include_search;
mod repository;
mod scanner;

pub use repository::BoundedRepository;
pub use scanner::{ProtectedPathScanner, ScanBaseline, Violation, ViolationKind};
