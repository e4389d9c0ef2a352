//! Selects the credential for a Repo's remote and forge: the Repo's own Secret, a GitHost's Secret, or none.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::object_reader::ObjectReader;
use crate::{
    api::{ForgeSpec, GitHost, NameRef, Repo, build_no_forge_failure},
    error::{Failure, Reason},
    forge::Forge,
    git::RemoteUrl,
    policy::HostAuthorization,
    remote::{Remote, RemoteContext},
};

/// A Repo, and the current decision of the GitHosts on it.
pub struct RepoAccess {
    pub repo: Repo,
    host_decision: HostDecision,
}

enum HostDecision {
    /// The Repo has its own `secretRef`, or no GitHost applies to it.
    NotApplicable,
    Authorized(HostAuthorization),
    Denied(Failure),
}

impl RepoAccess {
    pub async fn resolve(object_reader: &impl ObjectReader, repo: Repo) -> Result<Self, Failure> {
        let git_hosts =
            if repo.spec.secret_ref.is_none() { object_reader.list_git_hosts(&repo).await? } else { Vec::new() };

        let host_decision = match HostAuthorization::find(&git_hosts, &repo) {
            None => HostDecision::NotApplicable,
            Some(Ok(authorization)) => HostDecision::Authorized(authorization),
            Some(Err(failure)) => HostDecision::Denied(failure),
        };
        Ok(Self { repo, host_decision })
    }

    pub fn get_authorization(&self) -> Option<&HostAuthorization> {
        match &self.host_decision {
            HostDecision::Authorized(authorization) => Some(authorization),
            HostDecision::NotApplicable | HostDecision::Denied(_) => None,
        }
    }

    /// Fails unless a GitHost authorizes the Repo. A Repo that a GitHost authorized at the launch needs this check,
    /// because the mirror can serve the commits that it has already fetched without contacting the remote.
    pub fn check_still_authorized(&self) -> Result<(), Failure> {
        match &self.host_decision {
            HostDecision::Authorized(_) => Ok(()),
            HostDecision::Denied(failure) => Err(failure.clone()),
            HostDecision::NotApplicable => {
                let name = self.repo.name_any();
                let message = format!("no GitHost serves Repo {name} any more, although one did at the launch");
                Err(Reason::NotPermitted.with_message(message))
            }
        }
    }

    /// Fails if a GitHost matches the Repo, but does not let the Repo's namespace push to the repository.
    pub fn check_write_access(&self) -> Result<(), Failure> {
        match &self.host_decision {
            HostDecision::NotApplicable => Ok(()),
            HostDecision::Authorized(authorization) => authorization.check_write_access(),
            HostDecision::Denied(failure) => Err(failure.clone()),
        }
    }

    /// Builds the Repo's remote, with the current content of its Secret.
    pub async fn build_remote(
        &self,
        object_reader: &impl ObjectReader,
        remote_context: &Arc<RemoteContext>,
    ) -> Result<Arc<Remote>, Failure> {
        let repo = &self.repo;
        let remote = match &self.host_decision {
            HostDecision::NotApplicable => {
                let secret = read_repo_secret(object_reader, repo.spec.secret_ref.as_ref()).await?;
                Remote::new(repo, secret.as_ref())?
            }
            HostDecision::Denied(failure) => Remote::new_unauthorized(repo, failure.clone())?,
            HostDecision::Authorized(authorization) => {
                self.verify_ssh_repository_name(object_reader, remote_context, authorization).await?;

                let host = &authorization.host;
                let secret = read_git_host_secret(object_reader, host, &host.spec.secret_ref).await?;
                Remote::from_host_authorization(repo, authorization, &secret)?
            }
        };
        Ok(Arc::new(remote))
    }

    /// Over SSH, a forge silently serves a renamed repository under its old name. So for an SSH URL, this verifies the
    /// name through the forge's API.
    async fn verify_ssh_repository_name(
        &self,
        object_reader: &impl ObjectReader,
        remote_context: &Arc<RemoteContext>,
        authorization: &HostAuthorization,
    ) -> Result<(), Failure> {
        if authorization.host.spec.forge.is_some() && matches!(authorization.url.parse(), Ok(RemoteUrl::Ssh(_))) {
            let spec = authorization.resolve_forge_spec(None)?;
            let forge = self.build_git_host_forge(object_reader, remote_context, authorization, &spec).await?;
            forge.verify_repository_name().await?;
        }
        Ok(())
    }

    /// Returns the GitHost's authorization, unless the Repo has its own Secret for the forge.
    pub fn get_forge_authorization(&self) -> Option<&HostAuthorization> {
        let has_forge_secret = self.repo.spec.forge.as_ref().is_some_and(|forge| forge.secret_ref.is_some());
        if has_forge_secret { None } else { self.get_authorization() }
    }

    pub fn resolve_forge_spec(&self) -> Result<ForgeSpec, Failure> {
        match self.get_forge_authorization() {
            Some(authorization) => authorization.resolve_forge_spec(self.repo.spec.forge.as_ref()),
            None => self.repo.spec.forge.clone().ok_or_else(|| build_no_forge_failure(&self.repo.name_any())),
        }
    }

    pub async fn build_forge(
        &self,
        object_reader: &impl ObjectReader,
        remote_context: &Arc<RemoteContext>,
    ) -> Result<Forge, Failure> {
        let spec = self.resolve_forge_spec()?;
        if let Some(authorization) = self.get_forge_authorization() {
            return self.build_git_host_forge(object_reader, remote_context, authorization, &spec).await;
        }

        let secret_ref = spec.secret_ref.as_ref().or(self.repo.spec.secret_ref.as_ref());
        let secret = read_repo_secret(object_reader, secret_ref).await?;
        Forge::new(remote_context, &self.repo, &spec, secret.as_ref(), None)
    }

    async fn build_git_host_forge(
        &self,
        object_reader: &impl ObjectReader,
        remote_context: &Arc<RemoteContext>,
        authorization: &HostAuthorization,
        spec: &ForgeSpec,
    ) -> Result<Forge, Failure> {
        let secret_ref = spec.secret_ref.as_ref().unwrap_or(&authorization.host.spec.secret_ref);
        let secret = read_git_host_secret(object_reader, &authorization.host, secret_ref).await?;
        Forge::new(remote_context, &self.repo, spec, Some(&secret), Some(authorization))
    }
}

/// Reads a Secret in the Repo's namespace. Returns `None` only if `secret_ref` is `None`.
async fn read_repo_secret(
    object_reader: &impl ObjectReader,
    secret_ref: Option<&NameRef>,
) -> Result<Option<Secret>, Failure> {
    let Some(NameRef { name }) = secret_ref else { return Ok(None) };
    let Some(secret) = object_reader.get_secret(name).await? else {
        let message = format!("Secret {name} does not exist; create it in the Repo's namespace");
        return Err(Reason::SecretNotFound.with_message(message));
    };
    Ok(Some(secret))
}

/// Reads a Secret of `host`. The returned Secret is named `<name> of GitHost <host>`, so that error messages do not
/// suggest that it is in the tenant's namespace.
pub async fn read_git_host_secret(
    object_reader: &impl ObjectReader,
    host: &GitHost,
    secret_ref: &NameRef,
) -> Result<Secret, Failure> {
    let display_name = format!("{} of GitHost {}", secret_ref.name, host.name_any());
    let Some(mut secret) = object_reader.get_git_host_secret(host, &secret_ref.name).await? else {
        let message = format!("Secret {display_name} does not exist; the administrator must create it");
        return Err(Reason::SecretNotFound.with_message(message));
    };

    secret.metadata.name = Some(display_name);
    Ok(secret)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_access(host_decision: HostDecision) -> RepoAccess {
        let spec = serde_json::from_value(json!({"url": "https://example.com/app"})).unwrap();
        RepoAccess { repo: Repo::new("app", spec), host_decision }
    }

    #[test]
    fn repo_without_git_host_is_no_longer_authorized() {
        let failure = build_access(HostDecision::NotApplicable).check_still_authorized().unwrap_err();
        assert_eq!(failure.reason, Reason::NotPermitted);
    }

    #[test]
    fn denied_repo_fails_with_git_host_failure() {
        let failure = Reason::NotPermitted.with_message("no access rule matches");
        assert_eq!(build_access(HostDecision::Denied(failure.clone())).check_still_authorized(), Err(failure));
    }

    #[test]
    fn repo_without_forge_or_git_host_has_no_forge_spec() {
        let failure = build_access(HostDecision::NotApplicable).resolve_forge_spec().err().unwrap();
        assert_eq!(failure.reason, Reason::NoForge);
    }
}
