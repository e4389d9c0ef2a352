//! Reads and writes git's storage formats without running git. Reads never follow a symlink.

pub mod attributes;
pub mod delta;
pub mod git_dir;
pub mod ignore;
pub mod loose;
pub mod object;
pub mod object_store;
pub mod operation;
pub mod spool;
pub mod tree;
