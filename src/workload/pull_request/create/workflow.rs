//! The steps of `vitrine pr create`, in order.

use std::fs::File;

use super::{
    base::BaseComparison,
    candidate::Candidate,
    description::{Description, generate_commit_message},
    local_update::LocalUpdate,
    push::{Push, PushError},
    report::{BodyRecord, append_report, format_report},
    target::{NoChangesCause, Target, TargetSelector},
};
use crate::{
    api::build_no_forge_failure,
    error::Failure,
    git::Commit,
    protocol::{PullRequestSelector, UpsertPullRequestResponse, requests::ProposePullRequest},
    workload::pull_request::{client::ForgeClient, work_tree::WorkTree},
};

pub struct CreatePullRequestArgs {
    /// If `None`, an open pull request keeps its title, and a new pull request gets a title from its commits.
    pub title: Option<String>,
    /// If `None`, an open pull request keeps its body.
    pub body: Option<String>,
    /// If true, a new pull request without `body` gets a body from its commits.
    pub should_fill: bool,
    /// The workload's text for a report, which is added to the pull request with the commits of the imports.
    pub report_text: Option<String>,
    /// The branch to push. If `None`, a branch that the Run may push is selected.
    pub head: Option<String>,
    /// If true, uncommitted changes are committed first.
    pub should_commit_all: bool,
}

pub enum CreatePullRequestOutcome {
    Upserted(UpsertPullRequestResponse),
    NoChanges { cause: NoChangesCause, has_uncommitted: bool },
}

impl ForgeClient {
    /// `print_note` receives warnings and the output of git.
    pub fn create_pull_request(
        &self,
        arguments: &CreatePullRequestArgs,
        print_note: &dyn Fn(&str),
    ) -> Result<CreatePullRequestOutcome, Failure> {
        // `pull-base` takes the same lock.
        let work_lock = File::open(self.run_dir.get_work_dir())?;
        work_lock.lock()?;

        let work_tree = WorkTree::find_current(&self.run_dir);
        let candidate = Candidate::from_work_tree(&work_tree, arguments.should_commit_all, print_note)?;
        Workflow { client: self, work_tree: &work_tree, candidate: &candidate, arguments, print_note }.run()
    }
}

struct Workflow<'a> {
    client: &'a ForgeClient,
    work_tree: &'a WorkTree<'a>,
    candidate: &'a Candidate,
    arguments: &'a CreatePullRequestArgs,
    print_note: &'a dyn Fn(&str),
}

impl Workflow<'_> {
    fn run(&self) -> Result<CreatePullRequestOutcome, Failure> {
        let Self { client, work_tree, candidate, arguments, .. } = *self;
        let build_no_changes =
            |cause| Ok(CreatePullRequestOutcome::NoChanges { cause, has_uncommitted: candidate.omits_changes });

        let Some(commit) = self.find_commit_outside_base()? else {
            return build_no_changes(NoChangesCause::ContainedInBase);
        };
        if !client.state.work.forge {
            return Err(build_no_forge_failure(&client.state.work.repo));
        }

        let base = BaseComparison::compute(work_tree, commit)?;
        let requested_branch = arguments.head.as_deref().map(|branch| branch.trim_prefix("refs/heads/"));
        let selector = TargetSelector { client, work_tree, base: &base, commit, requested_branch };
        let target = selector.select_target()?;
        let head_branch = match &target {
            Target::Nothing(cause) => return build_no_changes(*cause),
            Target::Push(branch) | Target::AlreadyPushed(branch) => branch,
        };

        let description = self.build_description(&base, head_branch)?;
        if let Target::Push(_) = target {
            self.commit_and_push(commit, &base, head_branch)?;
        }
        if candidate.omits_changes {
            (self.print_note)("warning: uncommitted changes are not in the pull request; commit them, or pass --all");
        }
        self.upsert_pull_request(head_branch, description).map(CreatePullRequestOutcome::Upserted)
    }

    /// Returns the candidate's commit, unless the base branch had it at the last fetch. Contacts no server.
    fn find_commit_outside_base(&self) -> Result<Option<Commit>, Failure> {
        let Some(commit) = self.candidate.commit else { return Ok(None) };

        let base_branch = self.client.state.work.base.as_deref().unwrap_or("HEAD");
        match self.work_tree.resolve_remote_branch(base_branch)? {
            Some(base_tip) if self.work_tree.is_ancestor(commit, base_tip)? => Ok(None),
            _ => Ok(Some(commit)),
        }
    }

    /// Call this before the staged changes are committed, so that they count only if the workload made no commit.
    fn build_description(&self, base: &BaseComparison, head_branch: &str) -> Result<Description, Failure> {
        let CreatePullRequestArgs { title, body, should_fill, .. } = self.arguments;

        let mut filled = Description::default();
        if *should_fill || title.is_none() {
            let staged_changes = self.candidate.staged.as_ref().map(|staged| staged.changes.as_slice());
            filled = Description::from_commits(self.work_tree, base.tip, head_branch, staged_changes)?;
        }
        Ok(Description { title: title.clone().unwrap_or(filled.title), body: body.clone().unwrap_or(filled.body) })
    }

    fn commit_and_push(&self, commit: Commit, base: &BaseComparison, branch: &str) -> Result<(), Failure> {
        let Self { client, work_tree, candidate, .. } = *self;
        let requirements = candidate.check_content(work_tree, commit, base.merge_base, client.state.work.commit)?;

        let head = candidate.head.expect("a commit that shares history with the base is HEAD or has it as a parent");
        let mut update = LocalUpdate::new(work_tree, head);
        let is_current_branch = update.try_switch_branch(branch)?;
        if let Some(staged) = &candidate.staged {
            let mut message = self.arguments.title.clone();
            if candidate.operation.is_none() {
                message.get_or_insert_with(|| generate_commit_message(&staged.changes, &client.state.run));
            }
            if let Err(failure) = update.commit_changes(staged, message.as_deref()) {
                return Err(undo_after_failure(update, failure));
            }
        }

        let push = Push { work_tree, branch, is_current_branch, requirements };
        let Err(PushError { mut failure, is_refusal }) = push.run(self.print_note) else { return Ok(()) };

        // A refused commit would have to be rewritten. The commit of a merge stays, since its state cannot be restored.
        if is_refusal && candidate.operation.is_none() {
            return Err(undo_after_failure(update, failure));
        }
        if candidate.staged.is_some() {
            failure.message += "; your changes are committed locally";
        }
        Err(failure)
    }

    fn upsert_pull_request(&self, head: &str, description: Description) -> Result<UpsertPullRequestResponse, Failure> {
        let CreatePullRequestArgs { title, body, report_text, .. } = self.arguments;
        let ForgeClient { run_dir, state } = self.client;

        let report = report_text.as_ref().map(|text| format_report(&state.run, &state.imports, text));
        let full_body = match &report {
            Some(report) => append_report(&description.body, report),
            None => description.body.clone(),
        };
        let response = self.client.send_request(ProposePullRequest {
            head: head.into(),
            title: description.title.clone(),
            keep_title: title.is_none(),
            body: Some(full_body.clone()),
            keep_body: body.is_none(),
            expected_body: None,
        })?;

        if response.created || body.is_some() {
            // Without the record, a later report becomes a comment.
            let _ =
                BodyRecord { description: description.body, body: full_body }.write_record(run_dir, response.number);
        } else if let Some(report) = report {
            self.add_report(response.number, head, description.title, report)?;
        }
        Ok(response)
    }

    /// Appends `report` to the body of the open pull request `number` if that is still the text that this Run wrote.
    /// Otherwise posts it as a comment, so that no other author's text is replaced.
    fn add_report(&self, number: u64, head: &str, title: String, report: String) -> Result<(), Failure> {
        let run_dir = &self.client.run_dir;

        if let Some(BodyRecord { description, body: previous_body }) = BodyRecord::read_record(run_dir, number) {
            let body = append_report(&description, &report);
            let response = self.client.send_request(ProposePullRequest {
                head: head.into(),
                title,
                keep_title: true,
                body: Some(body.clone()),
                keep_body: false,
                expected_body: Some(previous_body),
            })?;

            if !response.conflict {
                let _ = BodyRecord { description, body }.write_record(run_dir, number);
                return Ok(());
            }
        }

        self.client.create_comment(PullRequestSelector::Number(number), report, None).map(drop)
    }
}

/// Undoes `update`, and returns `failure`, which also describes a failure to undo.
fn undo_after_failure(update: LocalUpdate, mut failure: Failure) -> Failure {
    if let Err(undo_failure) = update.undo_changes() {
        failure.message += &format!("; the previous branch and index could not be restored: {undo_failure}");
    }
    failure
}
