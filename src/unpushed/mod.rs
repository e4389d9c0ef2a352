//! Finds the work in a clone that was not pushed, stores it in a bundle, and restores a clone from that bundle.
//!
//! Unpushed work is commits that the workload made and no remote has, whichever ref points to them; stashes; and files
//! that were changed or added, except ignored ones. The workload owns the clone and may be running. So a scan runs no
//! program in the clone, writes nothing to it, and follows no link in it.

mod bundle;
mod git;
mod manifest;
mod nofollow;
mod pack;
mod remote_commits;
mod report;
mod restore;
mod scan;
mod scanner;
mod transfer_log;

pub use bundle::{Bundle, GENERATED_AUTHOR, sanitize_label};
pub use git::object_store::get_lfs_path;
pub use manifest::NestedRepository;
pub use pack::{
    packer::{PackLimits, WorkBundle},
    patch::DIFF_ARGUMENTS,
};
pub use remote_commits::{record_clone, record_remote_url};
pub use restore::restore_clone;
pub use scanner::{ScanResult, Scanner};
pub use transfer_log::{FetchLog, PushLog};
