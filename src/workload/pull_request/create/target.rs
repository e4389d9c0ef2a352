//! Selects the branch from which a commit is proposed, so that the pull request is neither empty nor a copy of another.

use std::fmt;

use gix::bstr::ByteSlice;

use super::{base::BaseComparison, head_branch::HeadBranchRules};
use crate::{
    error::{Failure, FailureOrigin, Reason},
    git::{Commit, ref_name},
    protocol::{IssueState, PullRequest, PullRequestSelector, requests::GetPullRequest},
    util::text,
    workload::pull_request::{client::ForgeClient, work_tree::WorkTree},
};

pub enum Target {
    /// The commit is pushed to this branch.
    Push(String),
    /// This branch is the head of the Run's pull request, and already has the commit.
    AlreadyPushed(String),
    Nothing(NoChangesCause),
}

/// Why there is nothing to propose.
#[derive(Clone, Copy)]
pub enum NoChangesCause {
    ContainedInBase,
    EmptyDiff,
    /// The Run has not added to the commits that it found on the remote.
    NoNewCommits,
}

impl fmt::Display for NoChangesCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ContainedInBase => "the base branch already contains HEAD",
            Self::EmptyDiff => "the pull request would change no file of the base branch",
            Self::NoNewCommits => "this Run has added no commit to HEAD",
        })
    }
}

pub struct TargetSelector<'a> {
    pub client: &'a ForgeClient,
    pub work_tree: &'a WorkTree<'a>,
    pub base: &'a BaseComparison,
    pub commit: Commit,
    /// The value of `--head`.
    pub requested_branch: Option<&'a str>,
}

impl TargetSelector<'_> {
    pub fn select_target(&self) -> Result<Target, Failure> {
        let target = self.select_ignoring_diff();
        if !self.base.is_empty {
            return target;
        }

        match target {
            Ok(Target::Push(branch)) if self.reverts_open_pull_request(&branch)? => Ok(Target::Push(branch)),
            _ => Ok(Target::Nothing(NoChangesCause::EmptyDiff)),
        }
    }

    fn select_ignoring_diff(&self) -> Result<Target, Failure> {
        if let Some(branch) = self.requested_branch {
            self.get_rules().check_requested_branch(branch)?;
        }

        if let Some(number) = self.client.state.work.pull_request {
            let pull_request = self.get_pull_request(PullRequestSelector::Number(number))?;

            // A follow-up to a merged pull request, or a proposal to another base, is not a copy.
            if pull_request.summary.state != IssueState::Merged && pull_request.base == self.base.branch {
                return self.select_for_pull_request(&pull_request);
            }
        }

        match self.requested_branch {
            Some(branch) => Ok(Target::Push(branch.into())),
            None => self.select_default_branch(),
        }
    }

    fn select_default_branch(&self) -> Result<Target, Failure> {
        let rules = self.get_rules();
        if let Some(branch) = self.work_tree.get_current_branch()
            && rules.allows_branch(&branch)
        {
            return Ok(Target::Push(branch));
        }

        // A new branch for a commit that is already on the remote would copy the pull request of its branch.
        let is_start_commit = self.client.state.work.commit == Some(self.commit);
        if is_start_commit || !self.list_remote_branches("--contains")?.is_empty() {
            let branch = self.list_remote_branches("--points-at")?.into_iter().find(|name| rules.allows_branch(name));
            return Ok(branch.map_or(Target::Nothing(NoChangesCause::NoNewCommits), Target::Push));
        }
        rules.generate_branch(&self.client.state.run).map(Target::Push)
    }

    /// Selects the target in a Run that was started on `pull_request`.
    fn select_for_pull_request(&self, pull_request: &PullRequest) -> Result<Target, Failure> {
        let is_open = pull_request.summary.state == IssueState::Open;
        let head_branch = if is_open { self.client.state.work.branch.as_deref() } else { None };

        if let Some(branch) = self.requested_branch
            && Some(branch) != head_branch
        {
            if is_open && self.has_commits_of_pull_request()? {
                return Err(build_copy_refusal(pull_request.summary.number, branch));
            }
            return Ok(Target::Push(branch.into()));
        }
        if self.requested_branch.is_none()
            && let Some(branch) = self.find_independent_current_branch()?
        {
            return Ok(Target::Push(branch));
        }

        let is_allowed = |branch: &&str| self.requested_branch.is_some() || self.get_rules().allows_branch(branch);
        match (head_branch.filter(is_allowed), self.has_new_commits()?) {
            (Some(branch), true) => Ok(Target::Push(branch.into())),
            (Some(branch), false) => Ok(Target::AlreadyPushed(branch.into())),
            (None, true) => {
                self.get_rules().require_policy()?;
                Err(build_unpushable_refusal(pull_request, head_branch))
            }
            (None, false) => Ok(Target::Nothing(NoChangesCause::NoNewCommits)),
        }
    }

    /// Returns the current branch if it has been pushed, and has no commit of the Run's pull request.
    fn find_independent_current_branch(&self) -> Result<Option<String>, Failure> {
        let Some(branch) = self.work_tree.get_current_branch() else { return Ok(None) };

        let is_independent = self.client.state.work.branch.as_ref() != Some(&branch)
            && self.get_rules().allows_branch(&branch)
            && self.work_tree.resolve_remote_branch(&branch)?.is_some()
            && !self.has_commits_of_pull_request()?;
        Ok(is_independent.then_some(branch))
    }

    /// Returns true if the commit shares history with the Run's start commit that the base lacks.
    fn has_commits_of_pull_request(&self) -> Result<bool, Failure> {
        let Some(start_commit) = self.client.state.work.commit else { return Ok(false) };
        let Some(shared_commit) = self.work_tree.find_merge_base(self.commit, start_commit)? else { return Ok(false) };
        Ok(!self.work_tree.is_ancestor(shared_commit, self.base.tip)?)
    }

    /// Returns false if the Run's pull request had the commit at the setup, or at a later fetch or push.
    fn has_new_commits(&self) -> Result<bool, Failure> {
        let work = &self.client.state.work;
        let known_tip = match &work.branch {
            Some(branch) => self.work_tree.resolve_remote_branch(branch)?.or(work.commit),
            None => work.commit,
        };
        let Some(known_tip) = known_tip else { return Ok(true) };
        Ok(!self.work_tree.is_ancestor(self.commit, known_tip)?)
    }

    /// Returns true if `branch` has an open pull request that the commit is not yet in. Without a push, that pull
    /// request would keep proposing the changes that the commit reverts.
    fn reverts_open_pull_request(&self, branch: &str) -> Result<bool, Failure> {
        let Some(remote_tip) = self.work_tree.resolve_remote_branch(branch)? else { return Ok(false) };
        if remote_tip == self.commit || !self.work_tree.is_ancestor(remote_tip, self.commit)? {
            return Ok(false);
        }

        match self.get_pull_request(PullRequestSelector::From(branch.into())) {
            Ok(pull_request) => Ok(pull_request.base == self.base.branch),
            Err(failure) if failure.reason == Reason::NotOnForge => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    /// Lists the branches of `origin` that `git for-each-ref` selects with `filter_flag` for the commit.
    fn list_remote_branches(&self, filter_flag: &str) -> Result<Vec<String>, Failure> {
        let filter = format!("{filter_flag}={}", self.commit);
        let arguments = ["for-each-ref", "--format=%(refname:lstrip=3)", &filter, "refs/remotes/origin/"];
        Ok(self.work_tree.run_git(&arguments)?.lines().map(ref_name::to_text).collect())
    }

    fn get_pull_request(&self, selector: PullRequestSelector) -> Result<PullRequest, Failure> {
        Ok(self.client.send_request(GetPullRequest(selector))?.pull_request)
    }

    fn get_rules(&self) -> HeadBranchRules<'_> {
        let work = &self.client.state.work;
        HeadBranchRules {
            policy: work.push.as_ref(),
            push_refusal: work.push_refusal.as_ref(),
            base_branch: &self.base.branch,
        }
    }
}

fn build_copy_refusal(number: u64, requested_branch: &str) -> Failure {
    Reason::WorkloadFailed.with_message(format!(
        "HEAD has commits of pull request {number}, so a pull request from `{}` would be a copy of it; \
         omit --head to update pull request {number}",
        text::escape(requested_branch)
    ))
}

/// `head_branch` is `None` if `pull_request` is closed, or its head is not a branch of the repository.
fn build_unpushable_refusal(pull_request: &PullRequest, head_branch: Option<&str>) -> Failure {
    let problem = match head_branch {
        _ if pull_request.fork => "it comes from a fork".into(),
        _ if pull_request.summary.state != IssueState::Open => {
            "it is closed; to open a new pull request, pass --head".into()
        }
        None => "its head is not a branch".into(),
        Some(branch) => format!(
            "its head branch `{0}` is not in the Run's push.branches; \
             to propose changes to that branch, start a Run with `--ref {0}`",
            text::escape(branch)
        ),
    };

    let message = format!("this Run cannot push to pull request {}: {problem}", pull_request.summary.number);
    Reason::AccessDenied.with_message(message).with_origin(FailureOrigin::Config)
}
