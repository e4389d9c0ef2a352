//! Reads the user's own `url.BASE.insteadOf` and `url.BASE.pushInsteadOf` rules.

use std::process::Command;

use crate::git::command::capture_stdout;

/// The prefix of a URL for which git runs Vitrine's remote helper.
pub const HELPER_PREFIX: &str = "vitrine::";

/// Prefixes that match every URL of git's network transports, each with its replacement.
///
/// A rule cannot match `https://USER@host` for every user, except by matching the scheme alone. Git runs a remote helper
/// for an uppercase scheme, which it does not know, whereas git-lfs and git libraries still read the URL as usual. The
/// prefixes omit the second slash, so that a user's rule for a whole scheme is longer and takes precedence.
pub const SCHEME_RULES: [(&str, &str); 6] = [
    ("https:/", "HTTPS:/"),
    ("http:/", "HTTP:/"),
    ("git:/", "GIT:/"),
    ("ssh:/", "SSH:/"),
    ("git+ssh:/", "SSH:/"),
    ("ssh+git:/", "SSH:/"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RuleKind {
    InsteadOf,
    PushInsteadOf,
}

/// Replaces `prefix` with `base` at the start of a URL.
#[derive(Debug, PartialEq)]
pub struct RewriteRule {
    pub kind: RuleKind,
    pub prefix: String,
    pub base: String,
}

impl RewriteRule {
    pub fn apply(&self, url: &str) -> String {
        url.replacen(&self.prefix, &self.base, 1)
    }

    fn parse(config_entry: &str) -> Option<Self> {
        let (key, prefix) = config_entry.split_once('\n')?;
        let (base, name) = key.strip_prefix("url.")?.rsplit_once('.')?;
        let kind = if name == "insteadof" { RuleKind::InsteadOf } else { RuleKind::PushInsteadOf };

        Some(Self { kind, prefix: prefix.into(), base: base.into() })
    }

    /// Returns false for a rule of the Run's own configuration, and for a rule that changes nothing.
    fn is_from_user(&self) -> bool {
        !self.base.starts_with(HELPER_PREFIX)
            && !SCHEME_RULES.contains(&(&self.prefix, &self.base))
            && self.base != self.prefix
    }
}

#[derive(Default)]
pub struct UserRules(pub Vec<RewriteRule>);

impl UserRules {
    /// Reads the rules that the `git` command sees. Returns no rules if it fails.
    pub fn read(mut git: Command) -> Self {
        let output = capture_stdout(git.args(["config", "--null", "--get-regexp", r"^url\..*\.(push)?insteadof$"]));
        Self::parse(&String::from_utf8_lossy_owned(output.unwrap_or_default()))
    }

    /// Parses the output of `git config --null`.
    pub fn parse(config_entries: &str) -> Self {
        Self(config_entries.split('\0').filter_map(RewriteRule::parse).filter(RewriteRule::is_from_user).collect())
    }

    /// Returns the rule of `kind` that git would apply to `url`: the first of those with the longest prefix.
    pub fn find(&self, kind: RuleKind, url: &str) -> Option<&RewriteRule> {
        let matching_rules = self.0.iter().filter(|rule| rule.kind == kind && url.starts_with(&rule.prefix));
        matching_rules.rev().max_by_key(|rule| rule.prefix.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn find_returns_first_longest_rule_of_kind() {
        let rules = UserRules::parse(
            "url.short.insteadof\na\0url.first.insteadof\nab\0url.second.insteadof\nab\0url.push.pushinsteadof\nabc\0",
        );

        assert_eq!(rules.find(RuleKind::InsteadOf, "abc").unwrap().apply("abc"), "firstc");
    }

    #[test]
    fn parse_omits_rules_of_run() {
        let rules =
            UserRules::parse("url.vitrine::a.insteadof\na\0url.HTTPS:/.insteadof\nhttps:/\0url.b.insteadof\nb\0");
        assert_eq!(rules.0, []);
    }
}
