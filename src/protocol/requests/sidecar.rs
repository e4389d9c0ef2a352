//! The typed requests to the sidecar that have a response line of their own.

use super::request::Request;
use crate::{git::Tip, protocol::sidecar::SidecarRequest, run_dir::RefreshReport};

/// The sidecar responds after the client has sent the outcome of its merge.
pub struct RefreshImports;

impl Request for RefreshImports {
    type Message = SidecarRequest;
    type Response = RefreshReport;

    fn into_message(self) -> SidecarRequest {
        SidecarRequest::Refresh
    }
}

/// Queries the remote for the Run's base.
pub struct GetBaseTip;

impl Request for GetBaseTip {
    type Message = SidecarRequest;
    type Response = Tip;

    fn into_message(self) -> SidecarRequest {
        SidecarRequest::Base
    }
}
