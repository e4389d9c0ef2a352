//! Selects the GitHost that serves a Repo, and authorizes the Repo's redirects, pushes and forge requests.

use std::sync::Arc;

use kube::ResourceExt;
use url::Url;

use super::url_parts::{UrlParts, decode_path_segments, extract_repo_path, join_url};
use crate::{
    api::{Authors, ForgeSpec, GitHost, Repo},
    error::{Failure, Reason},
    git::GitService,
    policy::HostPushLimit,
    util::text,
};

/// A GitHost's permission for one namespace to access one repository.
#[derive(Clone, Debug)]
pub struct HostAuthorization {
    pub host: Arc<GitHost>,
    /// The repository's URL, rebuilt from the GitHost's URL. The credential is sent here, never to the Repo's
    /// `spec.url`.
    pub url: String,
    namespace: String,
    /// The repository's normalized path, relative to the GitHost's URL.
    path: String,
}

impl HostAuthorization {
    /// Authorizes `repo` with the GitHost that has the longest URL among those that allow it. Returns `None` if no
    /// GitHost matches the Repo's URL. If every match denies access, returns the failure of the one with the longest
    /// URL.
    pub fn find(hosts: &[Arc<GitHost>], repo: &Repo) -> Option<Result<Self, Failure>> {
        let repo_url = UrlParts::parse(&repo.spec.url).ok()?;
        let namespace = repo.namespace().unwrap_or_default();

        let matching_hosts = hosts.iter().filter(|host| host.matches_url_prefix(repo));
        let mut candidates: Vec<_> =
            matching_hosts.filter_map(|host| Some((host, host.strip_url_prefix(&repo_url)?))).collect();
        candidates.sort_by_key(|(host, segments)| (segments.len(), host.name_any()));

        // Returns the first GitHost that authorizes the Repo. If none does, returns the first GitHost's failure.
        let results = candidates.into_iter().map(|(host, segments)| Self::authorize_repo(host, &namespace, segments));
        results.min_by_key(Result::is_err)
    }

    fn authorize_repo(host: &Arc<GitHost>, namespace: &str, segments: &[String]) -> Result<Self, Failure> {
        let path = host.authorize_read(namespace, segments)?;
        let url = join_url(&host.spec.url, &segments.join("/"));

        Ok(Self { host: host.clone(), url, namespace: namespace.into(), path })
    }

    /// Returns a copy of `repo` with the authorized URL and the GitHost's `insecureHTTP` setting.
    pub fn apply_to_repo(&self, repo: &Repo) -> Repo {
        let mut repo = repo.clone();
        repo.spec.url = self.url.clone();
        repo.spec.insecure_http = self.host.spec.insecure_http;
        repo
    }

    pub fn get_push_limit(&self) -> HostPushLimit {
        self.host.get_push_limit(&self.namespace, &self.path)
    }

    /// Checks that the credential may be sent to `url`, the target of a redirect or a link. Only the path is checked,
    /// so the caller must ensure that `url` is on the GitHost's server.
    pub fn check_request(&self, url: &Url, service: GitService) -> Result<(), Failure> {
        let Some(segments) = self.find_repo_segments(url) else {
            return Err(Reason::NotPermitted.with_message(format!(
                "{} is not a repository of GitHost {}",
                text::format_paths(&[url.path()]),
                self.host.name_any()
            )));
        };
        let path = self.host.authorize_read(&self.namespace, &segments)?;

        // A push is validated against the original repository's limit, so the limit at `url` must be the same.
        if service == GitService::Push && self.host.get_push_limit(&self.namespace, &path) != self.get_push_limit() {
            return Err(Reason::NotPermitted.with_message(format!(
                "GitHost {} has different push rules for {path} than for {}; update the Repo's spec.url",
                self.host.name_any(),
                self.path
            )));
        }
        Ok(())
    }

    /// Returns the path segments of the repository that `request_url` belongs to, relative to the GitHost's URL.
    fn find_repo_segments(&self, request_url: &Url) -> Option<Vec<String>> {
        let repo_path = extract_repo_path(request_url.path())?.strip_prefix('/')?;
        let repo_url = UrlParts { segments: decode_path_segments(repo_path), ..self.host.parse_base_url().ok()? };

        self.host.strip_url_prefix(&repo_url).map(<[String]>::to_vec)
    }

    /// Returns the GitHost's forge settings, combined with the stricter settings and the trusted authors of
    /// `repo_forge`.
    pub fn resolve_forge_spec(&self, repo_forge: Option<&ForgeSpec>) -> Result<ForgeSpec, Failure> {
        let host_name = self.host.name_any();
        let Some(mut forge) = self.host.spec.forge.clone() else {
            return Err(Reason::NoForge.with_message(format!(
                "GitHost {host_name} has no spec.forge; ask the administrator to add one, or give the Repo a \
                 forge.secretRef"
            )));
        };
        if !self.host.is_forge_repo_path(forge.kind, &self.path) {
            return Err(Reason::NotPermitted.with_message(format!(
                "{} has too many path segments to be a repository on the forge of GitHost {host_name}",
                self.path
            )));
        }

        let Some(repo_forge) = repo_forge else { return Ok(forge) };
        if repo_forge.api_url.is_some() && repo_forge.api_url != forge.api_url {
            return Err(Reason::NotPermitted.with_message(format!(
                "the credential of GitHost {host_name} is sent only to that GitHost's API URL; remove the Repo's \
                 forge.apiURL, or give the Repo a forge.secretRef"
            )));
        }

        if repo_forge.draft == Some(true) {
            forge.draft = repo_forge.draft;
        }
        if repo_forge.authors == Some(Authors::Members) {
            forge.authors = repo_forge.authors;
        }
        forge.trusted_authors.extend_from_slice(&repo_forge.trusted_authors);
        Ok(forge)
    }

    /// Fails if the namespace may not push any branch to the repository. Such a namespace may not write to the forge
    /// with the GitHost's credential either.
    pub fn check_write_access(&self) -> Result<(), Failure> {
        if self.get_push_limit().policies.iter().any(|policy| !policy.branches.is_empty()) {
            return Ok(());
        }

        let host_name = self.host.name_any();
        let Self { namespace, path, .. } = self;
        Err(Reason::NotPermitted.with_message(format!(
            "GitHost {host_name} lets namespace {namespace} only read {path}; ask the administrator for a rule in its \
             spec.access with namespaces: [{namespace}] and push.repositories: [{path}]"
        )))
    }
}
