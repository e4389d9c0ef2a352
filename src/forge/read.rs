//! Reads issues and pull requests, with their comments filtered and sanitized.

use super::{
    author_trust::{AuthorTrust, WithholdingCause},
    comment_filter::{CommentFilter, FilteredConversation},
    model::{RawComment, RawIssue, RawPullRequest, User, WriteAccess},
    provider::CommentScope,
    session::{ForgeSession, RepositoryFeature},
};
use crate::{
    error::{Failure, Reason},
    protocol::{Issue, IssueSummary, PullRequest, PullRequestDetails, PullRequestSelector},
    remote::RestError,
    util::{markdown, text},
};

const MAX_LISTED_NUMBERS: usize = 10;

impl ForgeSession<'_> {
    pub fn get_issue(&self, number: u64) -> Result<Issue, Failure> {
        self.read_issue(number)
            .map_err(|error| self.classify_feature_error(error, &format!("issue {number}"), RepositoryFeature::Issues))
    }

    /// Returns the pull request with unsanitized text. If a branch has several open pull requests, the one into
    /// `preferred_base` is selected.
    pub fn get_pull_request(
        &self,
        selector: &PullRequestSelector,
        preferred_base: Option<&str>,
    ) -> Result<RawPullRequest, Failure> {
        let classify_error =
            |error, resource: &str| self.classify_feature_error(error, resource, RepositoryFeature::PullRequests);

        match selector {
            PullRequestSelector::Number(number) => self
                .api
                .get_pull_request(*number)
                .map_err(|error| classify_error(error, &format!("pull request {number}"))),
            PullRequestSelector::From(branch) => match self.api.list_open_pull_requests(branch) {
                Ok(candidates) => select_pull_request(candidates, branch, preferred_base),
                Err(error) => Err(classify_error(error, "the list of pull requests")),
            },
        }
    }

    pub fn get_pull_request_details(&self, raw_pull_request: RawPullRequest) -> Result<PullRequestDetails, Failure> {
        let number = raw_pull_request.number();
        self.read_details(raw_pull_request)
            .map_err(|error| self.classify_error(error, &format!("pull request {number}")))
    }

    fn read_issue(&self, number: u64) -> Result<Issue, RestError> {
        let RawIssue { summary, author, is_confidential } = self.api.get_issue(number)?;

        let conversation = self.filter_conversation(summary, &author, |filter| {
            if is_confidential {
                filter.withhold_summary(WithholdingCause::Confidential);
                return Ok(());
            }
            self.api.for_each_issue_comment(number, &mut |comment| filter.add_comment(comment))
        })?;

        let FilteredConversation { summary, comments, hidden_counts, .. } = conversation;
        Ok(Issue { summary, comments, hidden_counts })
    }

    fn read_details(&self, raw_pull_request: RawPullRequest) -> Result<PullRequestDetails, RestError> {
        let RawPullRequest { pull_request, author, migrated_at, .. } = raw_pull_request;

        let conversation = self.filter_conversation(pull_request.summary.clone(), &author, |filter| {
            let on_comment = &mut |mut comment: RawComment| {
                if comment.created_at.parse().is_ok_and(|created_at| Some(created_at) < migrated_at) {
                    comment.author = User::default();
                }
                filter.add_comment(comment)
            };
            self.api.for_each_pull_request_comment(&pull_request, CommentScope::All, on_comment)
        })?;
        let FilteredConversation { summary, reviews, mut threads, comments, hidden_counts } = conversation;

        // The author of a fork also wrote its branch name and its code, so both are withheld whenever the title is.
        let mut head = markdown::sanitize_incoming_line(&pull_request.head);
        if pull_request.fork && summary.title.is_none() {
            head = "(withheld)".into();
            threads.iter_mut().for_each(|thread| thread.code = None);
        }

        let base = markdown::sanitize_incoming_line(&pull_request.base);
        let pull_request = PullRequest { summary, head, base, ..pull_request };
        Ok(PullRequestDetails { pull_request, reviews, threads, comments, hidden_counts })
    }

    fn filter_conversation(
        &self,
        summary: IssueSummary,
        author: &User,
        add_comments: impl FnOnce(&mut CommentFilter) -> Result<(), RestError>,
    ) -> Result<FilteredConversation, RestError> {
        let get_write_access = |user: &User| self.get_write_access(user);
        let redact_secrets = |text: &str| self.redact_secrets(text);

        let trust = AuthorTrust::new(self.spec, &get_write_access);
        let mut filter = CommentFilter::new(trust, &redact_secrets, summary, author)?;
        add_comments(&mut filter)?;
        Ok(filter.into_conversation())
    }

    /// No forge reveals a user's access to an anonymous client.
    fn get_write_access(&self, user: &User) -> Result<WriteAccess, RestError> {
        if self.client.rest_client.has_credential() {
            self.api.get_write_access(user)
        } else {
            Ok(WriteAccess::Unknown { remedy: "give the Repo a token for the forge's API" })
        }
    }
}

/// Selects among the open pull requests from `branch`: the one into `preferred_base`, or else the only one.
fn select_pull_request(
    mut candidates: Vec<RawPullRequest>,
    branch: &str,
    preferred_base: Option<&str>,
) -> Result<RawPullRequest, Failure> {
    if let Some(index) = candidates.iter().position(|candidate| Some(&*candidate.pull_request.base) == preferred_base) {
        return Ok(candidates.swap_remove(index));
    }

    let branch = text::escape(branch);
    let message = match candidates.len() {
        0 => format!("no pull request is open from branch `{branch}`; pass a number, or run `vitrine pr create`"),
        1 => return Ok(candidates.remove(0)),
        _ => {
            let numbers = text::format_list(candidates.iter().map(RawPullRequest::number), MAX_LISTED_NUMBERS);
            format!("several pull requests are open from branch `{branch}`; pass one of their numbers: {numbers}")
        }
    };
    Err(Reason::NotOnForge.with_message(message))
}
