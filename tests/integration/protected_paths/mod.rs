//! The relay refuses a push that brings a version of a protected file that neither the base nor the branch has had.

mod approved_versions;
mod ci_config_path;
mod fixture;
mod includes;
mod new_commits;
mod old_commits;
