//! The operations that the sidecar server needs in addition to those of the run directory's [`Backend`].

use std::os::unix::net::UnixStream;

use serde_json::Value;

use crate::{
    error::Failure,
    git::Tip,
    protocol::{ForgeRequest, sidecar::RelayTarget},
    run_dir::Backend,
    snapshot::WithStream,
    util::Name,
};

pub trait SidecarBackend: Backend {
    /// Queries the remote for the current tip of the Run's base.
    fn get_base_tip(&self) -> Result<Tip, Failure>;

    /// Returns the name of a Repo in the Run's namespace that has `url`, whether or not the Run imports it.
    fn find_repo(&self, url: String) -> Result<Option<Name>, Failure>;

    /// Connects `client`, which is the workload's git or git-lfs, to the relay for `target`.
    fn relay_connection(&self, target: &RelayTarget, client: UnixStream) -> Result<(), Failure>;

    /// Returns the response to `request`, and a stream of the bytes that follow it.
    fn call_forge(&self, request: ForgeRequest) -> Result<WithStream<Value>, Failure>;
}
