//! Sends forge requests through the sidecar, and finds the pull request that a command refers to.

use super::work_tree::WorkTree;
use crate::{
    error::{Failure, Reason},
    protocol::{ForgeRequest, PullRequestSelector, requests::Request},
    run_dir::{RunDir, RunState},
    workload::sidecar_client::send_forge_request,
};

pub struct ForgeClient {
    pub(super) run_dir: RunDir,
    pub(super) state: RunState,
}

impl ForgeClient {
    pub fn new(run_dir: RunDir) -> Result<Self, Failure> {
        let state = run_dir.require_state()?;
        Ok(Self { run_dir, state })
    }

    /// Sends `request`, and returns its response.
    pub fn send_request<R: Request<Message = ForgeRequest>>(&self, request: R) -> Result<R::Response, Failure> {
        Ok(send_forge_request(&self.run_dir, request)?.receive_response()?.message)
    }

    /// Selects the pull request `number`, or else the Run's `work.pullRequest`, or else the open pull request of the
    /// current branch.
    pub fn resolve_pull_request(&self, number: Option<u64>) -> Result<PullRequestSelector, Failure> {
        if let Some(number) = number.or(self.state.work.pull_request) {
            return Ok(PullRequestSelector::Number(number));
        }

        match WorkTree::find_current(&self.run_dir).get_current_branch() {
            Some(branch) => Ok(PullRequestSelector::From(branch)),
            None => Err(Reason::NotOnForge.with_message("no branch is checked out; pass the pull request's number")),
        }
    }
}
