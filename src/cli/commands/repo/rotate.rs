//! `vitrine repo rotate`: replaces the credential in a Repo's Secret, and probes every Repo that uses the Secret.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use kube::ResourceExt;

use super::readiness::{MAX_CONCURRENT_WRITES, request_probe, wait_until_all_ready};
use crate::{
    api::Repo,
    cli::{
        binary_name::get_binary_name,
        credential::{CredentialArgs, CredentialTarget},
        k8s::{Cluster, secret},
        value_parsers::parse_timeout,
    },
    util::Name,
};

/// Replace the token or key in a Repo's Secret, and verify every Repo that uses the Secret
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  vitrine repo rotate lib --token-stdin < token
  vitrine repo rotate app --ssh-key id_ed25519")]
pub struct RotateArgs {
    /// Name of any Repo that uses the Secret
    name: Name,
    /// Time to wait for the Repos to become ready; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_timeout)]
    timeout: Duration,
    #[command(flatten)]
    credential: CredentialArgs,
}

impl RotateArgs {
    pub async fn run(&self, cluster: &Cluster) -> Result<()> {
        let repo = cluster.get::<Repo>(&self.name).await?;
        let secret_ref = repo.spec.secret_ref.as_ref().with_context(|| {
            format!(
                "Repo {} has no secretRef; for a GitHost's credential, see `{} host rotate`",
                self.name,
                get_binary_name()
            )
        })?;

        let target = CredentialTarget { url: repo.spec.url.parse()?, allows_insecure_http: repo.spec.insecure_http };
        let credential = self.credential.read_secret_data(&target)?;
        secret::rotate_credential(cluster, &secret_ref.name, credential).await?;

        let mut affected_repos = cluster.list::<Repo>().await?;
        affected_repos.retain(|other| other.spec.secret_ref == repo.spec.secret_ref);
        let patched_repos: Vec<_> = futures::stream::iter(affected_repos)
            .map(async |repo| request_probe(cluster, &repo.name_any()).await)
            .buffered(MAX_CONCURRENT_WRITES)
            .try_collect()
            .await?;

        wait_until_all_ready(cluster, &patched_repos, self.timeout).await
    }
}
