//! Lists the repositories of an organization through the forge's API, from the user's machine.

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ListParams};

use super::flags::AddArgs;
use crate::{
    api::{ForgeKind, ForgeSpec, GitHost, Repo, RepoSpec},
    cli::{
        credential::build_secret_from_stdin_token,
        forge_kind_arg::{ForgeKindArg, resolve_forge_kind},
        k8s::{Cluster, list_valid_objects},
        mirror_args::MirrorArgs,
        output::print_note,
    },
    error::Reason,
    forge::{Forge, RepositorySummary},
    k8s::{get_scoped_api, get_status_code},
    policy::join_url,
    remote::{APP_ID_KEY, RemoteContext},
};

/// The credential and settings with which to call the forge's API.
#[derive(Default)]
pub struct RepoDiscovery {
    secret: Option<Secret>,
    /// The forge settings of the GitHost that serves the organization.
    git_host_forge: Option<ForgeSpec>,
    allows_insecure_http: bool,
    /// The GitHosts that the user may read. Empty if the new Repos have a Secret of their own.
    pub git_hosts: Vec<Arc<GitHost>>,
}

impl RepoDiscovery {
    /// Selects the credential, in this order: `--list-token-stdin`, `--forge-secret`, `new_secret` (the Secret that
    /// the credential flags describe), `--secret`, and the Secret of a GitHost that serves `organization_url`.
    pub async fn from_args(
        args: &AddArgs,
        organization_url: &str,
        new_secret: Option<&Secret>,
        cluster: Option<&Cluster>,
    ) -> Result<Self> {
        let mut discovery = Self { allows_insecure_http: args.insecure_http, ..Self::default() };
        if let Some(cluster) = cluster
            && new_secret.is_none()
            && args.secret.is_none()
        {
            discovery.load_git_host_credential(cluster, &args.host_namespace, organization_url).await?;
        }

        let existing_secret_name = if new_secret.is_none() { args.secret.as_ref() } else { None };
        if args.list_token_stdin {
            let ca_source = new_secret.or(discovery.secret.as_ref());
            discovery.secret = Some(build_secret_from_stdin_token(ca_source)?);
        } else if let Some(name) = args.forge_secret.as_ref().or(existing_secret_name) {
            let cluster = cluster.with_context(|| {
                format!("listing the repositories needs Secret {name} from a cluster, or --list-token-stdin")
            })?;
            discovery.secret = Some(cluster.get(name).await?);
        } else if new_secret.is_some() {
            discovery.secret = new_secret.cloned();
        }

        if discovery.secret.is_none() {
            print_note(
                "without a credential, only public repositories are listed; pass a token with --list-token-stdin",
            );
        }
        Ok(discovery)
    }

    /// Only an administrator may read GitHosts and their Secrets, so a permission error is not a failure.
    async fn load_git_host_credential(
        &mut self,
        cluster: &Cluster,
        namespace: &str,
        organization_url: &str,
    ) -> Result<()> {
        let git_host_api = get_scoped_api(&cluster.client, Some(namespace));
        let list_result = list_valid_objects::<GitHost>(&git_host_api, &ListParams::default()).await;
        self.git_hosts = ignore_forbidden_or_not_found(list_result)?.into_iter().flatten().map(Arc::new).collect();

        let sample_repo = build_sample_repo(organization_url);
        let matching_hosts = self.git_hosts.iter().filter(|git_host| git_host.matches_url_prefix(&sample_repo));
        let Some(git_host) = matching_hosts.max_by_key(|git_host| git_host.spec.url.len()) else { return Ok(()) };

        let spec = &git_host.spec;
        let secret_ref = spec.forge.as_ref().and_then(|forge| forge.secret_ref.as_ref()).unwrap_or(&spec.secret_ref);
        let get_result = get_scoped_api::<Secret>(&cluster.client, Some(namespace)).get(&secret_ref.name).await;

        self.secret = ignore_forbidden_or_not_found(get_result)?;
        self.git_host_forge = spec.forge.clone();
        self.allows_insecure_http |= spec.insecure_http;
        Ok(())
    }

    /// If the forge kind is unknown, tries the API of each kind on the host of `organization_url`.
    pub async fn list_repositories(&self, args: &AddArgs, organization_url: &str) -> Result<Vec<RepositorySummary>> {
        let mut sample_repo = build_sample_repo(organization_url);
        sample_repo.spec.insecure_http = self.allows_insecure_http;
        let forge_specs = self.list_candidate_forges(args.forge, &sample_repo)?;

        let settings = MirrorArgs::from_defaults()?.into_settings(std::env::temp_dir()).remotes;
        let remote_context = RemoteContext::new(settings, tokio::runtime::Handle::current());

        let mut first_failure = None;
        for spec in forge_specs {
            let forge = Forge::new(&remote_context, &sample_repo, &spec, self.secret.as_ref(), None)?;
            match forge.list_owner_repositories().await {
                Err(failure) if matches!(failure.reason, Reason::NotOnForge | Reason::RemoteError) => {
                    first_failure.get_or_insert(failure);
                }
                result => return Ok(result?),
            }
        }

        let Some(failure) = first_failure else { return Ok(Vec::new()) };
        let credential =
            self.secret.as_ref().map_or("no credential".into(), |secret| format!("Secret {}", secret.name_any()));
        Err(failure).context(format!("cannot list the organization with {credential}; check the URL and --forge"))
    }

    fn list_candidate_forges(&self, forge_flag: Option<ForgeKindArg>, sample_repo: &Repo) -> Result<Vec<ForgeSpec>> {
        let kind = resolve_forge_kind(forge_flag, &sample_repo.spec.url.parse()?);
        let secret_data = self.secret.as_ref().and_then(|secret| secret.data.as_ref());
        let is_github_app = secret_data.is_some_and(|data| data.contains_key(APP_ID_KEY));

        Ok(match (&self.git_host_forge, kind) {
            (Some(spec), _) => vec![spec.clone()],
            (None, Some(kind)) => vec![ForgeSpec::new(kind)],
            (None, None) if is_github_app => vec![ForgeSpec::new(ForgeKind::GitHub)],
            (None, None) => list_fallback_forge_kinds().into_iter().map(ForgeSpec::new).collect(),
        })
    }
}

/// Returns the forge kinds to try, in order, on a host whose kind is unknown.
fn list_fallback_forge_kinds() -> Vec<ForgeKind> {
    let mut kinds = ForgeKind::ALL.to_vec();
    kinds.sort_by_key(|kind| match kind {
        ForgeKind::Gitea => 0,
        ForgeKind::GitLab => 1,
        ForgeKind::GitHub => 2,
    });
    kinds
}

/// Builds a Repo inside the organization, because the forge client and GitHost matching both operate on a Repo.
fn build_sample_repo(organization_url: &str) -> Repo {
    Repo::new("sample", RepoSpec { url: join_url(organization_url, "name"), ..RepoSpec::default() })
}

fn ignore_forbidden_or_not_found<T>(result: Result<T, kube::Error>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(get_status_code(&error), Some(403 | 404)) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_candidate_kinds(discovery: &RepoDiscovery, organization_url: &str) -> Vec<ForgeKind> {
        let specs = discovery.list_candidate_forges(None, &build_sample_repo(organization_url)).unwrap();
        specs.iter().map(|spec| spec.kind).collect()
    }

    #[test]
    fn unknown_host_tries_every_forge_kind() {
        assert_eq!(
            list_candidate_kinds(&RepoDiscovery::default(), "https://example.com/acme"),
            [ForgeKind::Gitea, ForgeKind::GitLab, ForgeKind::GitHub]
        );
    }

    #[test]
    fn well_known_host_tries_only_its_kind() {
        assert_eq!(list_candidate_kinds(&RepoDiscovery::default(), "https://gitlab.com/acme"), [ForgeKind::GitLab]);
    }

    #[test]
    fn github_app_credential_implies_github() {
        let secret = Secret { data: Some([(APP_ID_KEY.into(), Default::default())].into()), ..Secret::default() };
        let discovery = RepoDiscovery { secret: Some(secret), ..RepoDiscovery::default() };

        assert_eq!(list_candidate_kinds(&discovery, "https://example.com/acme"), [ForgeKind::GitHub]);
    }
}
