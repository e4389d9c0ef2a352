//! Lists the CI checks of a pull request, and downloads their logs.

use super::{
    model::{CheckListResult, RawCheck, RawPullRequest},
    session::ForgeSession,
};
use crate::{
    error::{Failure, Reason, RetryPolicy},
    git::Commit,
    protocol::{Check, CheckState, Checks},
    remote::Spool,
    util::{markdown, text},
};

const MAX_CHECKS: usize = 200;
/// The maximum size of a check's name, summary or URL.
const MAX_FIELD_BYTES: usize = 200;
/// The maximum number of check names in an error message.
const MAX_LISTED_NAMES: usize = 20;

/// The checks of a pull request's head commit.
pub struct CommitChecks {
    pub commit: Commit,
    /// Sanitized, and sorted by state and then by name. Failed checks come first.
    checks: Vec<RawCheck>,
    /// One message for each kind of check that the credential cannot read.
    warnings: Vec<String>,
}

impl ForgeSession<'_> {
    pub fn download_check_log(
        &self,
        commit_checks: CommitChecks,
        check_name: &str,
        output: &mut Spool,
    ) -> Result<(), Failure> {
        let commit = commit_checks.commit;
        let raw_check = commit_checks.into_named_check(check_name)?;
        let check = raw_check.check.clone();

        let result = self.api.find_log(commit, raw_check).and_then(|log| {
            let Some(log) = log else { return Err(build_missing_log_failure(&check).into()) };
            self.client.rest_client.download(&self.client.build_full_route(&log.route), log.permission, output)
        });

        result.map_err(|error| match error.status_code() {
            Some(404 | 410) => build_missing_log_failure(&check),
            Some(_) => {
                let mut failure = self.classify_error(error, "the log");
                failure.message.push_str(&format_log_hint(&check));
                failure
            }
            None => self.classify_error(error, "the log"),
        })
    }

    /// Lists every kind of check. Fails if no kind can be read, or if a retry could make the list more complete.
    pub fn collect_checks(&self, raw_pull_request: &RawPullRequest) -> Result<CommitChecks, Failure> {
        let Some(commit) = raw_pull_request.pull_request.commit else {
            return Err(Reason::NotOnForge.with_message("the pull request has no commit yet"));
        };

        let list_results = self.api.list_checks(raw_pull_request, commit);
        let kind_count = list_results.len();
        let mut checks = Vec::new();
        let mut failures = Vec::new();

        for CheckListResult { description, result } in list_results {
            match result {
                Ok(listed_checks) => checks.extend(listed_checks),
                Err(error) => {
                    let failure = self.classify_error(error, &format!("the list of {description}"));
                    let failure = failure.context(format!("{description} cannot be read"));
                    if failure.retry_policy <= RetryPolicy::BackOff {
                        return Err(failure);
                    }
                    failures.push(failure);
                }
            }
        }

        if failures.len() == kind_count
            && let Some(failure) = Failure::join(&failures)
        {
            return Err(failure);
        }

        for raw_check in &mut checks {
            self.sanitize_check(&mut raw_check.check);
        }
        checks.sort_by(|left, right| get_sort_key(&left.check).cmp(&get_sort_key(&right.check)));

        let warnings = failures.into_iter().map(|failure| failure.message).collect();
        Ok(CommitChecks { commit, checks, warnings })
    }

    fn sanitize_check(&self, check: &mut Check) {
        for field in [&mut check.name, &mut check.summary, &mut check.url] {
            let redacted = self.redact_secrets(field);
            *field = text::truncate(markdown::sanitize_incoming_line(&redacted), MAX_FIELD_BYTES);
        }
    }
}

fn get_sort_key(check: &Check) -> (CheckState, bool, &str) {
    (check.state, check.blocked, &check.name)
}

fn build_missing_log_failure(check: &Check) -> Failure {
    let cause = match check.state {
        CheckState::Pending => "that check has not finished, and the forge has no log of it yet",
        _ => "the forge's API does not serve the log of that check",
    };
    Reason::NotOnForge.with_message(format!("{cause}{}", format_log_hint(check)))
}

fn format_log_hint(check: &Check) -> String {
    if check.url.is_empty() { String::new() } else { format!("; see `{}`", text::escape(&check.url)) }
}

impl CommitChecks {
    /// Returns one pending check for `commit`, which has been pushed but is not yet the pull request's head.
    pub fn from_unprocessed_push(commit: Commit) -> Self {
        let summary = "the forge has not processed the latest push".into();
        let check = RawCheck::new("push".into(), CheckState::Pending, summary, None);
        Self { commit, checks: vec![check], warnings: Vec::new() }
    }

    /// Returns the first `MAX_CHECKS` checks. In their order, those have every state that decides the overall result.
    pub fn into_response(self) -> Checks {
        let Self { commit, checks, warnings } = self;
        let omitted = checks.len().saturating_sub(MAX_CHECKS);

        let checks = checks.into_iter().take(MAX_CHECKS).map(|raw_check| raw_check.check).collect();
        Checks { commit, checks, omitted, warnings }
    }

    /// Returns the first check that is named `name`. Otherwise, the error lists the existing names.
    fn into_named_check(mut self, name: &str) -> Result<RawCheck, Failure> {
        if let Some(index) = self.checks.iter().position(|raw_check| raw_check.check.name == name) {
            return Ok(self.checks.swap_remove(index));
        }

        let name = text::truncate(text::escape(name), MAX_FIELD_BYTES);
        let existing_names = self.checks.iter().map(|raw_check| format!("`{}`", text::escape(&raw_check.check.name)));
        let existing_names = text::format_list(existing_names, MAX_LISTED_NAMES);

        let mut messages = vec![format!("no check is named `{name}`; the checks are: {existing_names}")];
        messages.extend(self.warnings);
        Err(Reason::NotOnForge.with_message(messages.join("; ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_check(index: usize) -> RawCheck {
        RawCheck::new(format!("job-{index}"), CheckState::Passed, String::new(), None)
    }

    fn create_commit_checks(check_count: usize) -> CommitChecks {
        let commit = "1".repeat(40).parse().unwrap();
        CommitChecks { commit, checks: (0..check_count).map(create_check).collect(), warnings: Vec::new() }
    }

    #[test]
    fn response_at_limit_omits_nothing() {
        assert_eq!(create_commit_checks(MAX_CHECKS).into_response().omitted, 0);
    }

    #[test]
    fn response_above_limit_is_truncated_with_count() {
        let response = create_commit_checks(MAX_CHECKS + 3).into_response();

        assert_eq!(response.checks.len(), MAX_CHECKS);
        assert_eq!(response.omitted, 3);
    }

    #[test]
    fn into_named_check_returns_check_with_that_name() {
        assert_eq!(create_commit_checks(3).into_named_check("job-1").unwrap().check.name, "job-1");
    }

    #[test]
    fn into_named_check_lists_existing_names_for_unknown_name() {
        let failure = create_commit_checks(2).into_named_check("missing").err().unwrap();

        assert_eq!(failure.reason, Reason::NotOnForge);
        assert!(failure.message.contains("`job-0`, `job-1`"), "{failure}");
    }
}
