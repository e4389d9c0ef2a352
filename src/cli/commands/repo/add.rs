//! `vitrine repo add NAME URL`: creates or updates one Repo and its Secret.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{
    flags::AddArgs,
    names::derive_name,
    readiness::{request_probe, wait_until_ready},
};
use crate::{
    api::{Repo, condition_type},
    cli::{
        global_args::GlobalArgs,
        k8s::{Cluster, secret},
        output::{Applied, ApplyOutcome},
        secret_data::MergeMode,
    },
    git::RemoteUrl,
    manifests::validate,
    util::{Name, text::escape},
};

pub fn register_repo(args: &AddArgs, global_args: &GlobalArgs) -> Result<()> {
    // clap requires both arguments unless `--from` is given.
    let url = args.url.as_deref().unwrap_or_default();
    let name = parse_name(args.name.as_deref().unwrap_or_default(), url)?;

    let remote_url: RemoteUrl = url.parse().with_context(|| format!("Repo {name}"))?;
    ensure!(
        args.export || !matches!(remote_url, RemoteUrl::Local(_)),
        "Repo {name}: a local path works on the host runner only; pass a URL, or --export a manifest for \
         `run --host -f`"
    );

    let secret = args.build_secret(remote_url, &name, global_args)?;
    let spec = args.build_spec(url, secret.as_ref())?;
    let repo = Repo { metadata: global_args.build_metadata(&name), spec, status: None };
    validate(&repo)?;

    if args.export {
        return secret::export_manifests(&args.output, secret.as_ref(), &[repo]);
    }
    global_args.with_cluster(async |cluster| apply_repo_and_secret(args, cluster, repo, secret).await)
}

/// With swapped arguments, `name` may be a URL with a token, so the error quotes `name` only if it cannot be a URL.
fn parse_name(name: &str, url: &str) -> Result<Name> {
    if let Ok(name) = name.parse() {
        return Ok(name);
    }

    let may_be_swapped = name.contains([':', '/', '@']) || !url.contains([':', '/']);
    if may_be_swapped {
        bail!("NAME comes before URL, and may contain only lower-case letters, digits, '-' and '.'");
    }
    bail!(
        "invalid Repo name {}: use lower-case letters, digits, '-' and '.', with a letter or digit at each end; try {}",
        escape(name),
        derive_name(name)
    )
}

async fn apply_repo_and_secret(
    args: &AddArgs,
    cluster: &Cluster,
    mut desired: Repo,
    secret: Option<Secret>,
) -> Result<()> {
    let name = desired.name_any();
    let current = cluster.build_api::<Repo>().get_opt(&name).await?;
    if let Some(current) = &current {
        args.preserve_unset_fields(&current.spec, &mut desired.spec);
        ensure!(
            current.metadata.deletion_timestamp.is_none(),
            "Repo {name} is being deleted; add it again after the deletion has completed"
        );
        ensure!(
            args.replace || current.spec == desired.spec,
            "Repo {name} exists with a different spec; pass --replace to change it"
        );
    }

    let current_url = current.as_ref().map(|current| current.spec.url.as_str());
    let merge_mode = MergeMode::from_urls(current_url, &desired.spec.url);
    let secret_outcome = secret::apply_secret(cluster, secret, merge_mode, &args.output).await?;
    let applied = apply_repo(cluster, current, &desired, secret_outcome).await?;
    args.output.print_applied(&applied)?;

    if args.timeout.is_zero() {
        return Ok(());
    }
    wait_until_ready(cluster, &applied.object, args.timeout).await
}

/// Creates or updates a Repo. For an unchanged Repo, requests a probe if the Repo is not ready or its Secret changed.
pub async fn apply_repo(
    cluster: &Cluster,
    current: Option<Repo>,
    desired: &Repo,
    secret_outcome: ApplyOutcome,
) -> Result<Applied<Repo>> {
    let mut applied = cluster.apply_spec(current, desired, |repo| &repo.spec).await?;

    let is_not_ready =
        applied.object.status.as_ref().is_some_and(|status| !status.conditions.is_true(condition_type::READY));
    let has_secret_changed = secret_outcome != ApplyOutcome::Unchanged;
    if applied.outcome == ApplyOutcome::Unchanged && (is_not_ready || has_secret_changed) {
        applied.object = request_probe(cluster, &applied.object.name_any()).await?;
    }
    Ok(applied)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_name_error_omits_url_passed_as_name() {
        let error = parse_name("https://bot:token123@example.com/lib", "lib").unwrap_err();
        assert!(!error.to_string().contains("token123"), "{error}");
    }

    #[test]
    fn parse_name_error_suggests_valid_name() {
        let error = parse_name("Billing_API", "https://example.com/billing").unwrap_err();
        assert!(error.to_string().ends_with("billing-api"), "{error}");
    }
}
