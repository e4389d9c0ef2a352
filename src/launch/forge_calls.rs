//! Authorizes and performs the forge requests of a launched Run: issues, pull requests, checks and comments.

use std::{io, sync::Arc};

use serde_json::Value;

use super::{
    forge_quota::{ForgeWriteCounter, write_with_reservation},
    object_reader::ObjectReader,
    repo_access::RepoAccess,
    session::Session,
};
use crate::{
    api::{AuditEvent, PullRequestRef},
    error::{Failure, Reason},
    forge::{CommitChecks, Forge, NewComment, UpsertPullRequest},
    git::ref_name,
    protocol::{
        CommentResponse, ForgeRequest, PullRequest, PullRequestSelector, UpsertPullRequestResponse,
        requests::{self, Request, ResponseTo},
    },
    remote::Spool,
    snapshot::Stream,
    util::text,
};

const MAX_REFUSAL_MESSAGE_BYTES: usize = 400;

pub struct ForgeResponse {
    pub value: Value,
    /// The raw bytes that follow `value`. Only the log of a check has any.
    pub stream: Stream,
    pub audit_event: Option<AuditEvent>,
}

impl ForgeResponse {
    fn from_value<R: Request>(value: &R::Response) -> Result<Self, Failure> {
        let value = serde_json::to_value(value).map_err(io::Error::from)?;
        Ok(Self { value, stream: Box::new(io::empty()), audit_event: None })
    }

    /// Builds a response whose value is the length of `log`, and whose stream is its content.
    fn from_log(log: Spool) -> Self {
        let size_bytes: ResponseTo<requests::DownloadCheckLog> = log.bytes_written();
        Self { value: size_bytes.into(), stream: Box::new(Arc::new(log).into_reader()), audit_event: None }
    }

    fn from_upsert(response: &UpsertPullRequestResponse) -> Result<Self, Failure> {
        let pull_request = PullRequestRef { number: response.number.cast_signed(), url: response.url.clone() };
        let audit_event = if response.created {
            AuditEvent::PullRequestOpened(pull_request)
        } else {
            AuditEvent::PullRequestUpdated(pull_request)
        };
        Ok(Self { audit_event: Some(audit_event), ..Self::from_value::<requests::ProposePullRequest>(response)? })
    }

    fn from_comment(response: CommentResponse, pull_request_url: String) -> Result<Self, Failure> {
        let mut forge_response = Self::from_value::<requests::CreateComment>(&response)?;
        if response.created {
            let pull_request = PullRequestRef { number: response.number.cast_signed(), url: pull_request_url };
            forge_response.audit_event = Some(AuditEvent::Commented(pull_request));
        }
        Ok(forge_response)
    }
}

impl<R: ObjectReader> Session<R> {
    /// Performs `request` on the forge of the Run's own Repo. `write_counter` limits the number of writes.
    pub async fn call_forge(
        &self,
        request: ForgeRequest,
        write_counter: &impl ForgeWriteCounter,
    ) -> Result<ForgeResponse, Failure> {
        let access = self.resolve_work_access().await?;
        let forge = access.build_forge(&self.object_reader, self.mirrors.remote_context()).await?;
        let forge = forge.with_preferred_base(self.work.base.clone());

        let is_write = matches!(request, ForgeRequest::Propose { .. } | ForgeRequest::Comment { .. });
        if is_write && let Some(authorization) = access.get_forge_authorization() {
            authorization.check_write_access()?;
        }

        match request {
            ForgeRequest::Issue(number) => {
                ForgeResponse::from_value::<requests::GetIssue>(&forge.get_issue(number).await?)
            }
            ForgeRequest::View(selector) => {
                ForgeResponse::from_value::<requests::GetPullRequest>(&forge.get_pull_request_details(selector).await?)
            }
            ForgeRequest::Checks(selector) => {
                let checks = self.list_checks(&access, &forge, selector).await?;
                ForgeResponse::from_value::<requests::ListChecks>(&checks.into_response())
            }
            ForgeRequest::Log { pull_request: selector, check } => {
                let checks = self.list_checks(&access, &forge, selector).await?;
                Ok(ForgeResponse::from_log(forge.download_check_log(checks, check).await?))
            }
            ForgeRequest::Propose { head, title, keep_title, body, keep_body, expected_body } => {
                self.authorize_head_branch(&access, &head)?;
                let base = self.resolve_pull_request_base().await?;

                let request = UpsertPullRequest { head, base, title, keep_title, body, keep_body, expected_body };
                let write = forge.upsert_pull_request(request);
                let response = write_with_reservation(write_counter, write, |_| true).await?;
                ForgeResponse::from_upsert(&response)
            }
            ForgeRequest::Comment { pull_request: selector, body, reply_to, attempt } => {
                let pull_request = forge.get_pull_request(selector).await?;
                self.authorize_comment(&access, &pull_request)?;

                let url = pull_request.summary.url.clone();
                let run_id = self.options.run_id.clone();
                let write = forge.create_comment(NewComment { pull_request, run_id, body, reply_to, attempt });
                let response = write_with_reservation(write_counter, write, |response| response.created).await?;
                ForgeResponse::from_comment(response, url)
            }
        }
    }

    async fn list_checks(
        &self,
        access: &RepoAccess,
        forge: &Forge,
        selector: PullRequestSelector,
    ) -> Result<CommitChecks, Failure> {
        let query_branch_tip = |branch: String| async move {
            let remote = self.build_remote(access).await?;
            match self.mirrors.query_branch_tip(&remote, &ref_name::to_text(branch.as_bytes())).await {
                Err(failure) if failure.reason == Reason::RefNotFound => Ok(None),
                result => result.map(|tip| tip.commit),
            }
        };

        forge.list_checks(selector, query_branch_tip).await
    }

    /// Fails unless the Run may push `head`, which it needs in order to open or update a pull request from that branch.
    fn authorize_head_branch(&self, access: &RepoAccess, head: &str) -> Result<(), Failure> {
        if self.get_push_policy(access)?.allows_branch(&ref_name::to_bytes(head)) {
            return Ok(());
        }

        let head = text::escape(head);
        let message = format!("this Run may not push branch `{head}`, so it may not open a pull request from it");
        Err(Reason::AccessDenied.with_message(text::truncate(message, MAX_REFUSAL_MESSAGE_BYTES)))
    }

    /// Fails unless `pull_request` is the Run's `work.pullRequest`, or the Run may push its head branch.
    fn authorize_comment(&self, access: &RepoAccess, pull_request: &PullRequest) -> Result<(), Failure> {
        let work_number = self.work.pull_request.as_ref().map(|status| status.number);
        if work_number == Some(pull_request.summary.number.cast_signed()) {
            return Ok(());
        }

        let head = pull_request.head.as_bytes();
        if !pull_request.fork && self.get_push_policy(access).is_ok_and(|policy| policy.allows_branch(head)) {
            return Ok(());
        }
        Err(Reason::AccessDenied.with_message(
            "a Run may comment only on its work.pullRequest, and on pull requests whose head branch it may push",
        ))
    }

    async fn resolve_pull_request_base(&self) -> Result<String, Failure> {
        let base = self.resolve_base().await?;
        base.branch.ok_or_else(|| {
            Reason::NoDefaultBranch.with_message("the remote has no branch to use as the pull request's base")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const URL: &str = "https://example.com/app/pull/7";

    #[test]
    fn new_comment_has_audit_event() {
        let response =
            ForgeResponse::from_comment(CommentResponse { number: 7, created: true, truncated: false }, URL.into())
                .unwrap();
        assert_eq!(response.audit_event, Some(AuditEvent::Commented(PullRequestRef { number: 7, url: URL.into() })));
    }

    #[test]
    fn duplicate_comment_has_no_audit_event() {
        let response =
            ForgeResponse::from_comment(CommentResponse { number: 7, created: false, truncated: false }, URL.into())
                .unwrap();
        assert_eq!(response.audit_event, None);
    }

    #[test]
    fn upsert_of_existing_pull_request_has_updated_event() {
        let upsert = UpsertPullRequestResponse {
            number: 7,
            url: URL.into(),
            draft: false,
            created: false,
            truncated: false,
            conflict: false,
        };
        let response = ForgeResponse::from_upsert(&upsert).unwrap();

        assert!(matches!(response.audit_event, Some(AuditEvent::PullRequestUpdated(_))));
    }
}
