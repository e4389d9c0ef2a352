//! Creates, updates and exports the Secret that holds a git credential.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::PostParams};
use serde::Serialize;

use super::cluster::Cluster;
use crate::cli::{
    output::{ApplyOutcome, OutputArgs, print_note, print_resource_action},
    secret_data::{MergeMode, SecretData, merge_credential},
};

const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
const MANAGER_NAME: &str = "vitrine-cli";

/// Prints the manifest of `secret`, if any, followed by those of the `objects` that reference the Secret.
pub fn export_manifests(output: &OutputArgs, secret: Option<&Secret>, objects: &[impl Serialize]) -> Result<()> {
    let mut manifests = Vec::new();
    if let Some(secret) = secret {
        let name = secret.name_any();
        print_note(format_args!(
            "Secret {name} is not encrypted; encrypt it, for example with SOPS, before committing it"
        ));
        manifests.push(serde_json::to_value(secret)?);
    }
    for object in objects {
        manifests.push(serde_json::to_value(object)?);
    }

    output.print_manifests(&manifests)
}

/// Creates or updates `secret`, and prints the outcome. Returns `Unchanged` if `secret` is `None`.
pub async fn apply_secret(
    cluster: &Cluster,
    secret: Option<Secret>,
    mode: MergeMode,
    output: &OutputArgs,
) -> Result<ApplyOutcome> {
    let Some(secret) = secret else { return Ok(ApplyOutcome::Unchanged) };
    let name = secret.name_any();

    let outcome = upsert_secret(cluster, secret, mode).await?;
    if output.format.is_none() {
        print_resource_action::<Secret>(&name, outcome)?;
    }
    Ok(outcome)
}

/// Creates `secret`, or merges its data into an existing Secret that the CLI created.
async fn upsert_secret(cluster: &Cluster, mut secret: Secret, mode: MergeMode) -> Result<ApplyOutcome> {
    let name = secret.name_any();
    let Some(current) = cluster.build_api::<Secret>().get_opt(&name).await? else {
        secret.labels_mut().insert(MANAGED_BY_LABEL.into(), MANAGER_NAME.into());
        cluster.create(&secret).await?;
        return Ok(ApplyOutcome::Created);
    };

    ensure!(
        current.labels().get(MANAGED_BY_LABEL).is_some_and(|manager| manager == MANAGER_NAME),
        "Secret {name} exists and was not created by this command; to use it unchanged, pass --secret {name} without \
         credential flags, or choose another name"
    );
    update_credential(cluster, current, secret.data.unwrap_or_default(), mode).await
}

/// Replaces the credential in the Secret `name`, whichever tool created that Secret, and prints the outcome.
pub async fn rotate_credential(cluster: &Cluster, name: &str, credential: SecretData) -> Result<()> {
    ensure!(!credential.is_empty(), "pass the new credential with --token-stdin, --ssh-key or --github-app-key");

    let secret = cluster.get::<Secret>(name).await?;
    let outcome = update_credential(cluster, secret, credential, MergeMode::Rotate).await?;
    print_resource_action::<Secret>(name, outcome)
}

/// Merges `credential` into `secret`, and writes the Secret if its data changed.
async fn update_credential(
    cluster: &Cluster,
    mut secret: Secret,
    credential: SecretData,
    mode: MergeMode,
) -> Result<ApplyOutcome> {
    let merged = merge_credential(secret.data.clone().unwrap_or_default(), credential, mode);
    if secret.data.as_ref() == Some(&merged) {
        return Ok(ApplyOutcome::Unchanged);
    }

    secret.data = Some(merged);
    cluster.build_api().replace(&secret.name_any(), &PostParams::default(), &secret).await?;
    Ok(ApplyOutcome::Configured)
}
