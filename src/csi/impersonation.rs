//! Runs file writes with the UID and GID of the files' owner, so that a repository's content is never written as root.

use std::{io, os::unix::fs::lchown, path::Path, thread};

use rustix::{
    process::{Gid, Uid},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

use crate::{error::Failure, protocol::FileOwner};

/// Runs `operation` on a new thread that permanently drops its privileges to `owner`. Any thread that `operation`
/// spawns inherits those credentials.
pub fn run_as_owner<T: Send>(
    owner: FileOwner,
    operation: impl FnOnce() -> Result<T, Failure> + Send,
) -> Result<T, Failure> {
    let join_result = thread::scope(|scope| {
        let thread = scope.spawn(move || {
            set_thread_credentials(owner)?;
            operation()
        });
        thread.join()
    });
    join_result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn set_thread_credentials(owner: FileOwner) -> io::Result<()> {
    let uid = Uid::from_raw(owner.uid);
    let gid = Gid::from_raw(owner.gid);

    // The UID changes last, because changing the groups requires root.
    set_thread_groups(&[])?;
    set_thread_res_gid(gid, gid, gid)?;
    Ok(set_thread_res_uid(uid, uid, uid)?)
}

/// Does not follow a symlink at `path`.
pub fn set_owner(path: &Path, owner: FileOwner) -> io::Result<()> {
    lchown(path, Some(owner.uid), Some(owner.gid))
}
