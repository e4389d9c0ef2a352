//! Pushes `HEAD` to the head branch, and determines the cause and the origin of a failed push.

use gix::bstr::ByteSlice;

use super::candidate::PushRequirements;
use crate::{
    error::{Failure, Reason},
    protocol::sidecar::parse_push_error,
    util::text,
    workload::pull_request::work_tree::{WorkTree, to_spawn_failure},
};

/// These make git push exactly one ref, with only the features that the relay supports, for any configuration.
const PUSH_ARGUMENTS: [&str; 12] = [
    "-c",
    "push.pushOption=",
    "-c",
    "push.negotiate=false",
    "-c",
    "remote.origin.mirror=false",
    "push",
    "--quiet",
    "--porcelain",
    "--no-follow-tags",
    "--no-signed",
    "--recurse-submodules=no",
];

pub struct PushError {
    pub failure: Failure,
    /// True if the relay or the remote refused the branch or its commits.
    pub is_refusal: bool,
}

impl From<Failure> for PushError {
    fn from(failure: Failure) -> Self {
        Self { failure, is_refusal: false }
    }
}

pub struct Push<'a> {
    pub work_tree: &'a WorkTree<'a>,
    pub branch: &'a str,
    /// True if `branch` is the current branch, which then tracks the remote branch.
    pub is_current_branch: bool,
    pub requirements: PushRequirements,
}

impl Push<'_> {
    /// Passes all output of git and of its hooks to `print_note`.
    pub fn run(&self, print_note: &dyn Fn(&str)) -> Result<(), PushError> {
        // The hook with which git-lfs uploads is missing if the repository has a `pre-push` hook of its own.
        if self.requirements.has_lfs_objects {
            self.work_tree.run_git(&["lfs", "push", "origin", "HEAD"]).map_err(|failure| {
                Reason::PushFailed.with_message(format!("the upload of Git LFS objects failed: {failure}"))
            })?;
        }

        let refspec = format!("HEAD:refs/heads/{}", self.branch);
        let mut arguments = Vec::from(PUSH_ARGUMENTS);
        if self.is_current_branch {
            arguments.push("--set-upstream");
        }
        arguments.extend(["origin", &refspec]);
        let output = self.work_tree.build_command(&arguments).output().map_err(to_spawn_failure)?;

        let hook_lines = output.stdout.lines().filter(|line| !is_porcelain_line(line));
        for line in hook_lines.chain(output.stderr.lines()) {
            print_note(&text::escape_for_terminal(line.trim_end()));
        }

        if output.status.success() {
            return Ok(());
        }
        Err(classify_failure(&output.stdout.to_str_lossy(), &output.stderr.to_str_lossy(), self.branch))
    }
}

/// Returns false for a line that a `pre-push` hook printed.
fn is_porcelain_line(line: &[u8]) -> bool {
    line == b"Done" || line.starts_with(b"To ") || line.get(1..).is_some_and(|rest| rest.starts_with(b"\tHEAD:"))
}

fn classify_failure(stdout: &str, stderr: &str, branch: &str) -> PushError {
    let branch = text::escape(branch);

    // The line of a rejected ref is `! TAB FROM:TO TAB SUMMARY (REASON)`.
    let rejection = stdout.lines().find_map(|line| line.strip_prefix("!\t")?.split_once('\t'));
    let Some((_, summary)) = rejection else {
        let relay_failure = stderr.lines().find_map(parse_push_error);
        let message = format!("`git push` to `{branch}` or its pre-push hook failed with the output above");
        return relay_failure.unwrap_or_else(|| Reason::PushFailed.with_message(message)).into();
    };

    if let Some(cause) = summary.strip_circumfix("[remote rejected] (", ")") {
        // The relay reports a failure, as opposed to a refusal by the policy, with the name of its reason.
        let cause = cause.trim_prefix("vitrine: ");
        let reason = Reason::ALL.iter().find(|reason| reason.as_str() == cause).unwrap_or(&Reason::PushFailed);
        let message = format!("the push to `{branch}` was refused: {}", text::escape_for_terminal(cause.as_bytes()));
        return PushError { failure: reason.with_message(message), is_refusal: true };
    }

    let message = if summary.starts_with("[rejected]") {
        format!(
            "the push is not a fast-forward, because the remote's branch `{branch}` has commits that HEAD lacks; \
             run `git pull --no-rebase origin {branch}`, or pass another --head, \
             or replace those commits with `git push --force` if the Repo sets push.force"
        )
    } else {
        format!("the push to `{branch}` failed: {}", text::to_single_line(summary))
    };
    Reason::PushFailed.with_message(message).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{error::FailureOrigin, protocol::sidecar::format_push_error};

    fn classify_rejection(summary: &str) -> PushError {
        classify_failure(&format!("To url\n!\tHEAD:refs/heads/a\t{summary}\nDone\n"), "", "a")
    }

    #[test]
    fn non_fast_forward_has_workload_origin() {
        let error = classify_rejection("[rejected] (fetch first)");

        assert_eq!(error.failure.origin, FailureOrigin::Workload);
        assert!(error.failure.message.contains("not a fast-forward"), "{}", error.failure);
    }

    #[test]
    fn refusal_by_remote_keeps_its_cause() {
        let error = classify_rejection("[remote rejected] (pre-receive hook declined)");

        assert!(error.is_refusal);
        assert_eq!(error.failure.message, "the push to `a` was refused: pre-receive hook declined");
    }

    #[test]
    fn failure_after_ref_update_has_reason_from_relay() {
        assert_eq!(classify_rejection("[remote rejected] (vitrine: RateLimited)").failure.reason, Reason::RateLimited);
    }

    #[test]
    fn failure_before_ref_update_has_reason_and_origin_from_relay() {
        let failure = Reason::RemoteNotFound.with_message("no (such) repository").with_origin(FailureOrigin::Infra);
        let stderr = format!("fatal: remote error: {}\n", format_push_error(&failure));

        assert_eq!(classify_failure("", &stderr, "a").failure, failure);
    }
}
