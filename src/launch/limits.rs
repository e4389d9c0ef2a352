//! The limits of a launch: the number of imports, and the size of the run directory.

use std::cmp::Reverse;

use crate::{
    error::{Failure, FailureSubject, Reason, RetryPolicy},
    util::{quantity::format_mebibytes, text},
};

/// How many of the largest Repos the size limit's message names.
const MAX_DISPLAYED_REPOS: usize = 3;

/// The estimated size of one Repo in the run directory.
pub struct DiskUsage {
    pub subject: FailureSubject,
    pub bytes: u64,
}

pub fn check_import_count(repo: &str, import_count: usize, max_imports: usize) -> Result<(), Failure> {
    if import_count > max_imports {
        return Err(Reason::LimitExceeded.with_message(format!(
            "Repo {repo} has {import_count} imports, over the limit of {max_imports} (limits.imports, --max-imports)"
        )));
    }
    Ok(())
}

/// Returns the total of `usages`, or fails if it exceeds `size_limit_bytes`. Without this check, the kubelet would
/// start the pod and evict it within a minute.
pub fn check_total_size(mut usages: Vec<DiskUsage>, size_limit_bytes: Option<u64>) -> Result<u64, Failure> {
    let total_bytes = usages.iter().map(|usage| usage.bytes).sum();
    let Some(limit_bytes) = size_limit_bytes else { return Ok(total_bytes) };
    if total_bytes <= limit_bytes {
        return Ok(total_bytes);
    }

    usages.sort_by_key(|usage| Reverse(usage.bytes));
    let descriptions = usages.iter().map(|usage| format!("{} {}", usage.subject, format_mebibytes(usage.bytes)));
    let largest_repos = text::format_list(descriptions, MAX_DISPLAYED_REPOS);
    let total = format_mebibytes(total_bytes);
    let limit = format_mebibytes(limit_bytes);

    let message = format!(
        "the run directory needs {total} ({largest_repos}), over the {limit} of volume.sizeLimit; raise that limit"
    );
    Err(Reason::LimitExceeded.with_message(message).with_retry_policy(RetryPolicy::Stop))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns 1 MiB for the Repo `app` and 2 MiB for the import `lib`.
    fn build_usages() -> Vec<DiskUsage> {
        vec![
            DiskUsage { subject: FailureSubject::Repo("app".parse().unwrap()), bytes: 1 << 20 },
            DiskUsage { subject: FailureSubject::Import("lib".parse().unwrap()), bytes: 2 << 20 },
        ]
    }

    #[test]
    fn import_count_fails_only_above_limit() {
        assert_eq!(check_import_count("app", 2, 2), Ok(()));
        assert_eq!(check_import_count("app", 3, 2).unwrap_err().reason, Reason::LimitExceeded);
    }

    #[test]
    fn total_size_equal_to_limit_is_allowed() {
        assert_eq!(check_total_size(build_usages(), Some(3 << 20)), Ok(3 << 20));
    }

    #[test]
    fn total_size_above_limit_fails_without_retry() {
        let failure = check_total_size(build_usages(), Some(2 << 20)).unwrap_err();

        assert_eq!(failure.reason, Reason::LimitExceeded);
        assert_eq!(failure.retry_policy, RetryPolicy::Stop);
    }

    #[test]
    fn size_failure_lists_largest_repo_first() {
        let failure = check_total_size(build_usages(), Some(2 << 20)).unwrap_err();
        assert!(failure.message.contains("(import lib 2Mi, Repo app 1Mi)"), "{failure}");
    }
}
