//! The flags of `vitrine repo add`, and their conversion into a Repo's spec and Secret.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::{
    api::{ForgeSpec, PushPolicy, RepoSpec, SnapshotSpec},
    cli::{
        commands::git_host::DEFAULT_OPERATOR_NAMESPACE,
        credential::{CredentialArgs, CredentialTarget},
        forge_kind_arg::{ForgeKindArg, resolve_spec_forge_kind},
        global_args::GlobalArgs,
        output::OutputArgs,
        value_parsers::parse_timeout,
    },
    git::RemoteUrl,
    util::Name,
};

const ORGANIZATION_HEADING: &str = "Registering an organization";

/// Register a git repository, or all repositories of an organization, and verify access
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  vitrine repo add lib https://git.example.com/acme/lib.git --token-stdin < token
  vitrine repo add app git@git.example.com:acme/app.git --ssh-key id_ed25519 --known-hosts hosts --push 'agent/*'
  vitrine repo add lib https://git.example.com/acme/lib.git --secret lib-git --export >> repos.yaml
  vitrine repo add --from https://git.example.com/acme --match 'billing-*'")]
pub struct AddArgs {
    // Not a `Name`: if a URL with a token were passed here by mistake, clap's error message would print the token.
    /// Name of the Repo, which is also its directory under imports/
    #[arg(required_unless_present = "from", conflicts_with = "from")]
    pub name: Option<String>,
    /// URL of the repository: https://, http://, ssh:// or user@host:path
    #[arg(required_unless_present = "from")]
    pub url: Option<String>,
    /// Name of an existing Secret with the credential, or of the Secret to create [default when creating: NAME-git]
    #[arg(long, value_name = "NAME")]
    pub secret: Option<Name>,
    /// Let Runs of the Repo push to branches that match PATTERN; repeatable
    #[arg(long, value_name = "PATTERN")]
    push: Vec<String>,
    /// Also allow force pushes to the branches of --push
    #[arg(long, requires = "push")]
    force_push: bool,
    /// Refuse pushes that change paths that match PATTERN, in addition to the CI configuration and CODEOWNERS;
    /// repeatable
    #[arg(long = "protect", value_name = "PATTERN", requires = "push")]
    additional_protected_paths: Vec<String>,
    /// Forge kind, which lets Runs use issues and pull requests [default: detected for github.com, *.ghe.com,
    /// gitlab.com, codeberg.org and gitea.com]
    #[arg(long, value_name = "KIND", ignore_case = true)]
    pub forge: Option<ForgeKindArg>,
    /// Existing Secret with a token for the forge's API, if the git credential does not work for the API
    #[arg(long, value_name = "NAME")]
    pub forge_secret: Option<Name>,
    /// Populate snapshots and work/ with the content of Git LFS files instead of their pointers
    #[arg(long)]
    lfs: bool,
    /// Limit the snapshots that importers receive to this directory or file; repeatable
    #[arg(long = "snapshot-path", value_name = "PATH")]
    snapshot_paths: Vec<String>,
    /// Let pods with this service account read the Repo's imports without being a Run; repeatable
    #[arg(long = "service-account", value_name = "NAME")]
    service_accounts: Vec<Name>,
    /// Allow the credential to be sent over plain HTTP
    #[arg(long)]
    pub insecure_http: bool,
    /// Replace the spec of an existing Repo if it differs
    #[arg(long)]
    pub replace: bool,
    /// Time to wait for the Repo to become ready; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_timeout)]
    pub timeout: Duration,
    /// Print the manifests instead of applying them
    #[arg(long)]
    pub export: bool,
    #[command(flatten)]
    pub output: OutputArgs,
    /// Register every repository of this organization, group or user, except archived repositories
    #[arg(long, value_name = "URL", help_heading = ORGANIZATION_HEADING)]
    pub from: Option<String>,
    /// Register only repositories whose path relative to --from matches PATTERN, ignoring case; repeatable
    #[arg(long = "match", value_name = "PATTERN", help_heading = ORGANIZATION_HEADING)]
    #[arg(requires = "from", conflicts_with = "name")]
    pub patterns: Vec<String>,
    /// Read a token from stdin that is used only to list the repositories, and is not saved
    #[arg(long, help_heading = ORGANIZATION_HEADING)]
    #[arg(requires = "from", conflicts_with_all = ["name", "token_stdin", "passphrase_stdin"])]
    pub list_token_stdin: bool,
    /// Namespace in which to look for a GitHost whose credential can list the repositories
    #[arg(long, value_name = "NAME", default_value = DEFAULT_OPERATOR_NAMESPACE, help_heading = ORGANIZATION_HEADING)]
    pub host_namespace: Name,
    #[command(flatten)]
    credential: CredentialArgs,
}

impl AddArgs {
    /// Builds the Secret that the credential flags describe, if any. Its default name is `{name_prefix}-git`.
    pub fn build_secret(&self, url: RemoteUrl, name_prefix: &str, global_args: &GlobalArgs) -> Result<Option<Secret>> {
        let name = self.secret.as_ref().map_or_else(|| format!("{name_prefix}-git"), Name::to_string);
        let target = CredentialTarget { url, allows_insecure_http: self.insecure_http };

        self.credential.build_secret(&target, global_args.build_metadata(&name))
    }

    /// `new_secret` is the result of `build_secret`.
    pub fn build_spec(&self, url: &str, new_secret: Option<&Secret>) -> Result<RepoSpec> {
        let secret_name: Option<Name> = match new_secret {
            Some(secret) => Some(secret.name_any().parse()?),
            None => self.secret.clone(),
        };
        let mut spec = RepoSpec {
            url: url.into(),
            secret_ref: secret_name.map(Into::into),
            insecure_http: self.insecure_http,
            lfs: self.lfs,
            snapshot: None,
            push: None,
            forge: self.build_forge_spec(&url.parse()?)?,
            service_accounts: self.service_accounts.clone(),
        };

        if !self.snapshot_paths.is_empty() {
            spec.snapshot = Some(SnapshotSpec { paths: self.snapshot_paths.clone() });
        }
        if !self.push.is_empty() {
            spec.push = Some(PushPolicy {
                branches: self.push.clone(),
                force: self.force_push,
                protected_paths: None,
                additional_protected_paths: self.additional_protected_paths.clone(),
            });
        }
        Ok(spec)
    }

    fn build_forge_spec(&self, url: &RemoteUrl) -> Result<Option<ForgeSpec>> {
        let Some(kind) = resolve_spec_forge_kind(self.forge, url, self.forge_secret.as_ref()) else {
            ensure!(self.forge_secret.is_none(), "--forge-secret needs --forge, to set the forge kind of this host");
            return Ok(None);
        };
        Ok(Some(ForgeSpec { secret_ref: self.forge_secret.clone().map(Into::into), ..ForgeSpec::new(kind) }))
    }

    /// Copies from `current` into `desired` the fields that must not be reset when their flags are omitted.
    pub fn preserve_unset_fields(&self, current: &RepoSpec, desired: &mut RepoSpec) {
        // A forge kind that was only detected from the URL must not make the specs differ.
        if self.forge.is_none() && self.forge_secret.is_none() && current.url == desired.url {
            desired.forge = current.forge.clone();
        }
        // Repeating `repo add` to update a token must not revoke the access of the service accounts.
        if self.service_accounts.is_empty() && !self.replace {
            desired.service_accounts = current.service_accounts.clone();
        }

        // Even `--replace` must not remove the restriction `snapshot`, or the protected paths.
        if desired.snapshot.is_none() {
            desired.snapshot = current.snapshot.clone();
        }
        if let (Some(desired_push), Some(current_push)) = (&mut desired.push, &current.push) {
            desired_push.inherit_protected_paths(current_push);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::cli::test_args::parse_args;

    const URL: &str = "https://example.com/app.git";

    fn parse_flags(flags: &str) -> AddArgs {
        parse_args(&format!("app {URL} {flags}")).unwrap()
    }

    /// Returns the spec that results from running `repo add` with `flags` for an existing, restricted Repo.
    fn update_existing_spec(flags: &str) -> Value {
        let current = json!({
            "url": URL,
            "forge": {"kind": "Gitea"},
            "serviceAccounts": ["ci"],
            "snapshot": {"paths": ["api"]},
            "push": {"branches": ["old/*"], "protectedPaths": ["deploy"], "additionalProtectedPaths": ["keys"]},
        });
        let args = parse_flags(flags);

        let mut desired = args.build_spec(URL, None).unwrap();
        args.preserve_unset_fields(&from_value(current).unwrap(), &mut desired);
        json!(desired)
    }

    #[test]
    fn spec_without_flags_has_only_url() {
        assert_eq!(json!(parse_flags("").build_spec(URL, None).unwrap()), json!({"url": URL}));
    }

    #[test]
    fn forge_secret_without_forge_kind_is_rejected() {
        assert!(parse_flags("--forge-secret api").build_spec(URL, None).is_err());
    }

    #[test]
    fn update_without_flags_keeps_forge_and_service_accounts() {
        let spec = update_existing_spec("");
        assert_eq!(spec["forge"], json!({"kind": "Gitea"}));
        assert_eq!(spec["serviceAccounts"], json!(["ci"]));
    }

    #[test]
    fn replace_drops_service_accounts() {
        assert_eq!(update_existing_spec("--replace")["serviceAccounts"], Value::Null);
    }

    #[test]
    fn replace_keeps_snapshot_paths_and_protected_paths() {
        let spec = update_existing_spec("--replace --push agent/*");
        assert_eq!(spec["snapshot"], json!({"paths": ["api"]}));
        let push = json!({"branches": ["agent/*"], "protectedPaths": ["deploy"], "additionalProtectedPaths": ["keys"]});
        assert_eq!(spec["push"], push);
    }

    #[test]
    fn protect_flag_sets_only_additional_protected_paths() {
        let spec = update_existing_spec("--replace --push agent/* --protect charts");

        assert_eq!(spec["push"]["additionalProtectedPaths"], json!(["charts"]));
        assert_eq!(spec["push"]["protectedPaths"], json!(["deploy"]));
    }
}
