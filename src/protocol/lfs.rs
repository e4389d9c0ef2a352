//! The messages between the workload's git-lfs transfer agent and the relay.

use serde::{Deserialize, Serialize};

use crate::git::LfsPointer;

/// Each request is one line of JSON, and each response is one line with a `Result`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LfsRequest {
    /// The object's content follows the response.
    Download(LfsPointer),
    /// The response is true if the remote lacks the object. The client then sends the content, and gets a second
    /// response.
    Upload(LfsPointer),
}
