//! Matches a repository against a GitHost's URL prefix and access rules.

use gix::glob::wildmatch::Mode;
use kube::ResourceExt;

use super::url_parts::{UrlParts, join_url, normalize_repo_path};
use crate::{
    api::{AccessRule, ForgeKind, GitHost, Repo},
    error::{Failure, Reason},
    git::InvalidUrl,
    policy::HostPushLimit,
    util::text,
};

impl GitHost {
    /// Returns the URL of a placeholder repository, with which the GitHost's URL and Secret can be validated.
    pub fn build_sample_url(&self) -> String {
        join_url(&self.spec.url, "owner/name")
    }

    pub fn check_url(&self) -> Result<(), InvalidUrl> {
        self.parse_base_url().map(drop)
    }

    pub(super) fn parse_base_url(&self) -> Result<UrlParts, InvalidUrl> {
        // `spec.url` may have no path, which is invalid in an SSH URL, so a placeholder segment is added for parsing.
        let mut base_url = UrlParts::parse(&join_url(&self.spec.url, "name"))?;
        base_url.segments.pop();
        Ok(base_url)
    }

    /// Returns true if the server ignores case in repository paths. A server that is not a known forge may have two
    /// repositories whose paths differ only in case.
    fn is_case_insensitive(&self) -> bool {
        let forge_kind = match &self.spec.forge {
            Some(forge) => Some(forge.kind),
            None => self.parse_base_url().ok().and_then(|base_url| ForgeKind::from_well_known_host(&base_url.host)),
        };

        match forge_kind {
            Some(ForgeKind::GitHub | ForgeKind::GitLab | ForgeKind::Gitea) => true,
            None => false,
        }
    }

    /// Returns the path segments of `url` that follow `spec.url`, or `None` if `url` does not start with `spec.url`.
    pub(super) fn strip_url_prefix<'a>(&self, url: &'a UrlParts) -> Option<&'a [String]> {
        let base_url = self.parse_base_url().ok()?;
        if base_url.origin != url.origin {
            return None;
        }

        let (prefix, remainder) = url.segments.split_at_checked(base_url.segments.len())?;
        let is_match = prefix.iter().zip(&base_url.segments).all(|(first, second)| self.is_same_segment(first, second));
        if is_match { Some(remainder) } else { None }
    }

    fn is_same_segment(&self, first: &str, second: &str) -> bool {
        first == second || (first.eq_ignore_ascii_case(second) && self.is_case_insensitive())
    }

    /// Returns true if `repo` has no `secretRef`, its URL starts with `spec.url`, and this GitHost is not being
    /// deleted.
    pub fn matches_url_prefix(&self, repo: &Repo) -> bool {
        repo.spec.secret_ref.is_none()
            && self.metadata.deletion_timestamp.is_none()
            && UrlParts::parse(&repo.spec.url).is_ok_and(|url| self.strip_url_prefix(&url).is_some())
    }

    /// Returns true if `repo` is probably a third party's public repository: `spec.url` is the root of a public hosting
    /// service, and no access rule names the repository's owner.
    pub fn is_unlisted_public_repo(&self, repo: &Repo) -> bool {
        let Ok(url) = UrlParts::parse(&repo.spec.url) else { return false };

        url.origin == format!("https://{}", url.host)
            && ForgeKind::from_well_known_host(&url.host).is_some()
            && self.parse_base_url().is_ok_and(|base_url| base_url.segments.is_empty())
            && !url.segments.first().is_some_and(|owner| self.has_rule_for_owner(owner))
    }

    /// Returns true if `owner` is the first segment of a repository pattern in any access rule.
    fn has_rule_for_owner(&self, owner: &str) -> bool {
        let mut patterns = self.spec.access.iter().flat_map(iter_readable_patterns);

        patterns.any(|pattern| {
            let first_segment = pattern.trim_start_matches('/').split('/').next().unwrap_or_default();
            first_segment.eq_ignore_ascii_case(owner)
        })
    }

    /// Returns true if the API of a forge of `kind` identifies the repository at `path` as git does.
    pub(super) fn is_forge_repo_path(&self, kind: ForgeKind, path: &str) -> bool {
        match kind {
            // The API client uses the last two segments as `owner/name`, and the segments before them as the forge's
            // base path. With additional segments it would access a repository that was not authorized.
            ForgeKind::GitHub | ForgeKind::Gitea => path.split('/').count() <= self.get_max_path_segments(),
            // The API identifies a project by its full path, which may include nested groups.
            ForgeKind::GitLab => true,
        }
    }

    /// Returns the maximum number of segments after `spec.url` on a forge whose paths are `owner/name`: 2 if `spec.url`
    /// is the forge's root, or 1 if it may end with an owner.
    fn get_max_path_segments(&self) -> usize {
        let Ok(base_url) = self.parse_base_url() else { return 0 };

        if self.is_forge_root(&base_url) { 2 } else { 1 }
    }

    fn is_forge_root(&self, base_url: &UrlParts) -> bool {
        if base_url.segments.is_empty() {
            return true;
        }

        match self.spec.forge.as_ref().and_then(|forge| forge.api_url.as_ref()) {
            Some(api_url) => {
                UrlParts::parse(api_url).is_ok_and(|api_url| api_url.segments.starts_with(&base_url.segments))
            }
            // Without `forge.apiURL`, the API of a self-hosted HTTP server is expected below `spec.url`.
            None => base_url.origin.starts_with("http") && ForgeKind::from_well_known_host(&base_url.host).is_none(),
        }
    }

    fn iter_namespace_rules<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a AccessRule> {
        self.spec.access.iter().filter(move |rule| matches_namespace(rule, namespace))
    }

    fn matches_any_pattern<'a>(&self, patterns: impl IntoIterator<Item = &'a String>, path: &str) -> bool {
        let case_mode = if self.is_case_insensitive() { Mode::IGNORE_CASE } else { Mode::empty() };

        patterns.into_iter().any(|pattern| {
            let pattern = pattern.trim_matches('/').trim_suffix(".git");
            gix::glob::wildmatch(pattern.into(), path.into(), Mode::NO_MATCH_SLASH_LITERAL | case_mode)
        })
    }

    pub(super) fn get_push_limit(&self, namespace: &str, path: &str) -> HostPushLimit {
        let limits = self.iter_namespace_rules(namespace).flat_map(|rule| &rule.push);
        let matching_limits = limits.filter(|limit| self.matches_any_pattern(&limit.repositories, path));
        let policies = matching_limits.map(|limit| limit.policy.clone()).collect();

        HostPushLimit { host: self.name_any(), policies }
    }

    fn allows_read(&self, namespace: &str, path: &str) -> bool {
        self.matches_any_pattern(self.iter_namespace_rules(namespace).flat_map(iter_readable_patterns), path)
    }

    /// Returns the normalized path of the repository at `segments`, or fails if `namespace` may not read it.
    pub(super) fn authorize_read(&self, namespace: &str, segments: &[String]) -> Result<String, Failure> {
        let host_name = self.name_any();
        let Some(path) = normalize_repo_path(segments) else {
            return Err(Reason::NotPermitted.with_message(format!(
                "GitHost {host_name} rejects the ambiguous repository path {}; use the repository's canonical URL",
                text::format_paths(&[segments.join("/")])
            )));
        };

        if !self.allows_read(namespace, &path) {
            return Err(Reason::NotPermitted.with_message(format!(
                "GitHost {host_name} does not let namespace {namespace} read {path}; ask the administrator for a rule in \
                 its spec.access with namespaces: [{namespace}] and read: [{path}], or give the Repo a secretRef"
            )));
        }
        Ok(path)
    }
}

fn matches_namespace(rule: &AccessRule, namespace: &str) -> bool {
    rule.namespaces.iter().any(|pattern| gix::glob::wildmatch(pattern.as_str().into(), namespace.into(), Mode::empty()))
}

/// Iterates over the patterns in `read` and `push.repositories`, because push access implies read access.
fn iter_readable_patterns(rule: &AccessRule) -> impl Iterator<Item = &String> {
    rule.read.iter().chain(rule.push.iter().flat_map(|limit| &limit.repositories))
}
