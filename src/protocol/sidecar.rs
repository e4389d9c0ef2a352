//! The requests that the workload sends to the sidecar, or to the host runner, on the run directory's socket.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{error::Failure, git::GitService, util::Name};

/// A command that the relay adds to git's protocol version 2. Its arguments are the `want` lines of a fetch. The
/// response is a stream of the mirror's pack files if they contain exactly the requested objects, and a stream of no
/// files otherwise.
pub const PACKS_COMMAND: &str = "vitrine-packs";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SidecarRequest {
    /// Refreshes the imports. The client sends a [`crate::run_dir::MergeOutcome`] once its merge has ended. The
    /// response is a [`crate::run_dir::RefreshReport`], followed by one line for each changed file of each import.
    Refresh,
    /// Queries the remote for the Run's base. The response is its [`crate::git::Tip`].
    Base,
    /// Looks up a URL, which grants no access. The response is the name of a Repo in the Run's namespace, or null.
    FindRepo(String),
    /// Turns the connection into a two-way git or Git LFS stream to the relay.
    Relay(RelayTarget),
    /// The client then sends a [`super::ForgeRequest`], which documents its response.
    Forge,
}

/// The repository and the service to which the relay connects the workload's git or git-lfs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RelayTarget {
    /// A fetch or a push for the Run's own Repo.
    Git(GitService),
    FetchImport(Name),
    /// A Git LFS transfer for an import, or for the Run's own Repo if the name is `None`.
    Lfs(Option<Name>),
}

/// Returns the text of the `ERR` pkt-line that reports `failure` to `git push`. `pr create` reads the reason and the
/// origin from it.
pub fn format_push_error(failure: &Failure) -> String {
    format!("vitrine: {failure} ({}, origin {})", failure.reason, failure.origin.as_str())
}

/// Reverses [`format_push_error`] for a `line` of git's stderr. Returns `None` for any other line.
pub fn parse_push_error(line: &str) -> Option<Failure> {
    let (_, error) = line.split_once("vitrine: ")?;
    let (message, classification) = error.strip_suffix(')')?.rsplit_once(" (")?;
    let (reason, origin) = classification.split_once(", origin ")?;
    serde_json::from_value(json!({"reason": reason, "origin": origin, "message": message})).ok()
}
