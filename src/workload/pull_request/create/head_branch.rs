//! The rules for the name of a pull request's head branch.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::{
    api::PushPolicy,
    error::{Failure, FailureOrigin, Reason},
    git::ref_name,
    util::text,
};

const MAX_DISPLAYED_PATTERNS: usize = 10;

pub struct HeadBranchRules<'a> {
    /// `None` if the Run cannot push.
    pub policy: Option<&'a PushPolicy>,
    /// The reason why `policy` is `None`, if the setup recorded one.
    pub push_refusal: Option<&'a Failure>,
    pub base_branch: &'a str,
}

impl HeadBranchRules<'_> {
    /// Returns true if the push policy allowed `branch` at the setup, and `branch` is not the base.
    pub fn allows_branch(&self, branch: &str) -> bool {
        let is_pushable = self.policy.is_some_and(|policy| policy.allows_branch(&ref_name::to_bytes(branch)));
        is_pushable && is_valid_name(branch) && branch != self.base_branch
    }

    /// Checks the value of `--head`. Only the relay applies the patterns, which may have changed since the setup.
    pub fn check_requested_branch(&self, branch: &str) -> Result<(), Failure> {
        self.require_policy()?;

        let problem = if !is_valid_name(branch) {
            "is not a valid branch name"
        } else if branch == self.base_branch {
            "is the pull request's base branch"
        } else {
            return Ok(());
        };
        Err(Reason::WorkloadFailed.with_message(format!("--head `{}` {problem}", text::escape(branch))))
    }

    /// Returns an allowed branch that is derived from a pattern of the policy and from `run_name`.
    pub fn generate_branch(&self, run_name: &str) -> Result<String, Failure> {
        let patterns = &self.require_policy()?.branches;
        let branches = patterns.iter().map(|pattern| expand_pattern(pattern, run_name));

        // Prefer a branch that contains the Run's name, since other Runs will not select it.
        let allowed_branches = branches.filter(|branch| self.allows_branch(branch));
        allowed_branches.min_by_key(|branch| !branch.contains(run_name)).ok_or_else(|| {
            let patterns = text::format_list(patterns.iter().map(text::escape), MAX_DISPLAYED_PATTERNS);
            let message = format!("pass --head with a branch other than the base that this Run may push: {patterns}");
            Reason::AccessDenied.with_message(message).with_origin(FailureOrigin::Config)
        })
    }

    /// Fails if the Run cannot push to any branch.
    pub fn require_policy(&self) -> Result<&PushPolicy, Failure> {
        if let Some(policy) = self.policy
            && !policy.branches.is_empty()
        {
            return Ok(policy);
        }

        Err(self.push_refusal.cloned().unwrap_or_else(|| {
            let message = "this Run cannot push; run `git push` to see the cause";
            Reason::AccessDenied.with_message(message).with_origin(FailureOrigin::Config)
        }))
    }
}

fn is_valid_name(branch: &str) -> bool {
    let full_name = ref_name::to_bytes(&format!("refs/heads/{branch}"));
    branch != "HEAD" && gix::validate::reference::name(full_name.as_slice().into()).is_ok()
}

/// Replaces each `*` in `pattern` with `run_name`, and each other wildcard with a character that it matches.
fn expand_pattern(pattern: &str, run_name: &str) -> String {
    static WILDCARD_REGEX: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\*+|\?|\\.|\[[!^]?\]?(?:\[:\w+:\]|\\.|[^\]])*\]").expect("the pattern is valid"));

    let replace_wildcard = |captures: &Captures| {
        let wildcard = &captures[0];
        if wildcard.starts_with('*') {
            return run_name.to_owned();
        }
        let mut characters = ('a'..='z').chain('0'..='9').chain('!'..='~').map(String::from);
        let policy = PushPolicy { branches: vec![wildcard.into()], ..PushPolicy::default() };
        characters.find(|character| policy.allows_branch(character.as_bytes())).unwrap_or_default()
    };
    WILDCARD_REGEX.replace_all(pattern.trim_prefix("refs/heads/"), replace_wildcard).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_policy(patterns: &[&str]) -> PushPolicy {
        PushPolicy { branches: patterns.iter().copied().map(String::from).collect(), ..PushPolicy::default() }
    }

    fn build_rules(policy: &PushPolicy) -> HeadBranchRules<'_> {
        HeadBranchRules { policy: Some(policy), push_refusal: None, base_branch: "main" }
    }

    /// Generates a branch for the Run `run-1`, whose base is `main`.
    fn generate_branch(patterns: &[&str]) -> Result<String, Failure> {
        build_rules(&build_policy(patterns)).generate_branch("run-1")
    }

    #[test]
    fn branch_named_after_run_is_preferred_to_shared_branch() {
        assert_eq!(generate_branch(&["shared", "agent/**", "bot/*"]).unwrap(), "agent/run-1");
    }

    #[test]
    fn generated_branch_matches_each_kind_of_wildcard() {
        for (pattern, expected) in [
            ("refs/heads/agent/*-42", "agent/run-1-42"),
            ("v?/*", "va/run-1"),
            ("fix-[0-9]*", "fix-0run-1"),
            ("[[:upper:]][!a]/*", "Ab/run-1"),
            (r"a\-*", "a-run-1"),
        ] {
            assert_eq!(generate_branch(&[pattern]).unwrap(), expected);
        }
    }

    #[test]
    fn base_branch_is_never_generated() {
        assert_eq!(generate_branch(&["main"]).unwrap_err().reason, Reason::AccessDenied);
    }

    #[test]
    fn run_without_branch_patterns_is_denied_with_config_origin() {
        assert_eq!(generate_branch(&[]).unwrap_err().origin, FailureOrigin::Config);
    }

    #[test]
    fn requested_branch_must_be_valid_and_differ_from_base() {
        let policy = build_policy(&["*"]);
        let rules = build_rules(&policy);

        let results = ["agent/a", "agent/a..b", "HEAD", "", "main"].map(|branch| rules.check_requested_branch(branch));
        assert_eq!(results.map(|result| result.is_ok()), [true, false, false, false, false]);
    }
}
