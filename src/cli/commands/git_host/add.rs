//! `vitrine host add`: creates a GitHost and its Secret, or adds an access rule to an existing GitHost.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::{
    api::{AccessRule, ForgeSpec, GitHost, GitHostSpec, PushLimit, PushPolicy, condition_type},
    cli::{
        credential::{CredentialArgs, CredentialTarget},
        forge_kind_arg::{ForgeKindArg, resolve_spec_forge_kind},
        global_args::GlobalArgs,
        k8s::{Cluster, secret},
        output::{ApplyOutcome, OutputArgs, print_note},
        secret_data::MergeMode,
        value_parsers::parse_timeout,
    },
    git::RemoteUrl,
    manifests::validate,
    util::{Name, text::to_single_line},
};

/// Create a GitHost that shares a git credential with namespaces, or add an access rule to a GitHost
///
/// The GitHost is created in the operator's namespace, which is vitrine-system unless you pass -n. Each invocation adds
/// one access rule, or replaces the rule that has the same namespaces.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  vitrine host add acme https://git.example.com --forge gitea --token-stdin --allow team-a --read 'acme/*' < token
  vitrine host add acme https://git.example.com --allow team-b --read acme/lib --push-to acme/shop --push 'agent/*'")]
pub struct AddArgs {
    // Not a `Name`: if a URL with a token were passed here by mistake, clap's error message would print the token.
    /// Name of the GitHost
    name: String,
    /// URL prefix of the host's repositories: https://host, ssh://git@host or git@host:
    url: String,
    /// Namespace to which the access rule applies, where `*` matches any text; repeatable
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',', visible_alias = "namespaces")]
    allow: Vec<String>,
    /// Repositories that the namespaces of --allow may read, as a path relative to URL; repeatable
    #[arg(long, value_name = "PATTERN", requires = "allow")]
    read: Vec<String>,
    /// Repositories to which the namespaces of --allow may push, as a path relative to URL; repeatable
    #[arg(long, value_name = "PATTERN", requires_all = ["allow", "push"])]
    push_to: Vec<String>,
    /// Branches of the --push-to repositories to which a Repo may allow pushes; repeatable
    #[arg(long, value_name = "PATTERN", requires = "push_to")]
    push: Vec<String>,
    /// Let a Repo also allow force pushes to the branches of --push
    #[arg(long, requires = "push")]
    force_push: bool,
    /// Refuse pushes to the --push-to repositories that change paths that match PATTERN, in addition to the CI
    /// configuration and CODEOWNERS; repeatable
    #[arg(long = "protect", value_name = "PATTERN", requires = "push")]
    additional_protected_paths: Vec<String>,
    /// Name of an existing Secret with the credential, or of the Secret to create [default when creating: NAME-git]
    #[arg(long, value_name = "NAME")]
    secret: Option<Name>,
    /// Forge kind, which lets Runs use issues and pull requests [default: detected for github.com, *.ghe.com,
    /// gitlab.com, codeberg.org and gitea.com]
    #[arg(long, value_name = "KIND", ignore_case = true)]
    forge: Option<ForgeKindArg>,
    /// Existing Secret with a token for the forge's API, if the git credential does not work for the API
    #[arg(long, value_name = "NAME", requires = "forge")]
    forge_secret: Option<Name>,
    /// Base URL of the forge's API [default: derived from the GitHost's URL]
    #[arg(long, value_name = "URL", requires = "forge")]
    api_url: Option<String>,
    /// Allow the credential to be sent over plain HTTP
    #[arg(long)]
    insecure_http: bool,
    /// Replace the whole spec of an existing GitHost, including all access rules
    #[arg(long)]
    replace: bool,
    /// Time to wait for the GitHost to become ready; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_timeout)]
    timeout: Duration,
    /// Print the manifests instead of applying them
    #[arg(long)]
    export: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    credential: CredentialArgs,
}

struct DesiredObjects {
    git_host: GitHost,
    /// `None` if no credential flag was given.
    secret: Option<Secret>,
}

impl AddArgs {
    pub fn run(&self, global_args: &GlobalArgs) -> Result<()> {
        if !self.export {
            return global_args.with_cluster(async |cluster| self.apply_git_host(cluster, global_args).await);
        }

        let desired = self.build_objects(&self.parse_name()?, global_args, None)?;
        secret::export_manifests(&self.output, desired.secret.as_ref(), &[desired.git_host])
    }

    fn parse_name(&self) -> Result<Name> {
        // The parse error is dropped, because it would print a URL that was passed as the name.
        self.name
            .parse()
            .ok()
            .context("NAME, the first argument, may contain only lower-case letters, digits, '-' and '.'")
    }

    /// Builds the GitHost and its Secret. A field that no flag sets keeps its value from `current`.
    fn build_objects(
        &self,
        name: &Name,
        global_args: &GlobalArgs,
        current: Option<&GitHostSpec>,
    ) -> Result<DesiredObjects> {
        let secret_name: Name = match (&self.secret, current) {
            (Some(secret_name), _) => secret_name.clone(),
            (None, Some(current)) => current.secret_ref.name.clone(),
            (None, None) => format!("{name}-git").parse()?,
        };
        let spec = GitHostSpec {
            url: self.url.clone(),
            secret_ref: secret_name.clone().into(),
            insecure_http: self.insecure_http || current.is_some_and(|current| current.insecure_http),
            forge: current.and_then(|current| current.forge.clone()),
            access: self.upsert_access_rule(current.map_or_default(|current| current.access.clone()))?,
        };
        let mut git_host = GitHost { metadata: global_args.build_metadata(name), spec, status: None };

        git_host.check_url().with_context(|| format!("GitHost {name}"))?;
        let url: RemoteUrl = git_host.build_sample_url().parse()?;
        if self.forge.is_some() || current.is_none() {
            git_host.spec.forge = self.build_forge_spec(&url, git_host.spec.forge.take());
        }
        validate(&git_host)?;

        let target = CredentialTarget { url, allows_insecure_http: git_host.spec.insecure_http };
        let secret = self.credential.build_secret(&target, global_args.build_metadata(&secret_name))?;
        ensure!(
            secret.is_some() || self.secret.is_some() || current.is_some(),
            "a GitHost needs a credential; pass --token-stdin, --ssh-key, --github-app-id or --secret"
        );
        Ok(DesiredObjects { git_host, secret })
    }

    fn build_forge_spec(&self, url: &RemoteUrl, current: Option<ForgeSpec>) -> Option<ForgeSpec> {
        let kind = resolve_spec_forge_kind(self.forge, url, self.forge_secret.as_ref())?;

        let mut spec = current.unwrap_or(ForgeSpec::new(kind));
        spec.kind = kind;
        if let Some(forge_secret) = &self.forge_secret {
            spec.secret_ref = Some(forge_secret.clone().into());
        }
        if let Some(api_url) = &self.api_url {
            spec.api_url = Some(api_url.clone());
        }
        Some(spec)
    }

    /// Appends the rule that the flags describe to `rules`, or replaces the rule that has the same namespaces.
    fn upsert_access_rule(&self, mut rules: Vec<AccessRule>) -> Result<Vec<AccessRule>> {
        if self.allow.is_empty() {
            return Ok(rules);
        }
        ensure!(!self.read.is_empty() || !self.push_to.is_empty(), "--allow requires --read or --push-to");

        match rules.iter_mut().find(|rule| rule.namespaces == self.allow) {
            Some(rule) => *rule = self.build_access_rule(rule.push.as_ref()),
            None => rules.push(self.build_access_rule(None)),
        }
        Ok(rules)
    }

    /// Keeps the protected paths of `current_limit` that no flag sets.
    fn build_access_rule(&self, current_limit: Option<&PushLimit>) -> AccessRule {
        let mut rule = AccessRule { namespaces: self.allow.clone(), read: self.read.clone(), push: None };
        if !self.push_to.is_empty() {
            let mut policy = PushPolicy {
                branches: self.push.clone(),
                force: self.force_push,
                protected_paths: None,
                additional_protected_paths: self.additional_protected_paths.clone(),
            };
            if let Some(current_limit) = current_limit {
                policy.inherit_protected_paths(&current_limit.policy);
            }
            rule.push = Some(PushLimit { repositories: self.push_to.clone(), policy });
        }
        rule
    }

    async fn apply_git_host(&self, cluster: &Cluster, global_args: &GlobalArgs) -> Result<()> {
        let name = self.parse_name()?;
        let current = cluster.build_api::<GitHost>().get_opt(&name).await?;
        let base_spec = if self.replace { None } else { current.as_ref().map(|current| &current.spec) };
        ensure!(
            base_spec.is_none_or(|spec| spec.url == self.url),
            "GitHost {name} exists with a different URL; pass --replace to change it"
        );
        let desired = self.build_objects(&name, global_args, base_spec)?;

        let current_url = current.as_ref().map(|current| current.spec.url.as_str());
        let merge_mode = MergeMode::from_urls(current_url, &self.url);
        let secret_outcome = secret::apply_secret(cluster, desired.secret, merge_mode, &self.output).await?;
        // The status of an existing GitHost may still describe the previous Secret.
        let is_status_stale = current.is_some() && secret_outcome != ApplyOutcome::Unchanged;

        let applied = cluster.apply_spec(current, &desired.git_host, |git_host| &git_host.spec).await?;
        self.output.print_applied(&applied)?;

        let git_host = applied.object;
        if git_host.spec.access.is_empty() {
            print_note(format_args!(
                "GitHost {name} has no access rules; run this command again with --allow and --read"
            ));
        }
        if self.timeout.is_zero() || is_status_stale {
            return Ok(());
        }
        wait_until_ready(cluster, &git_host, self.timeout).await
    }
}

async fn wait_until_ready(cluster: &Cluster, saved: &GitHost, timeout: Duration) -> Result<()> {
    let result = cluster.wait_until(saved, timeout, |observed| check_readiness(observed, saved)).await?;
    result.with_context(|| {
        format!(
            "GitHost {} is saved, but was not reconciled within {} s; is the operator running in namespace {}?",
            saved.name_any(),
            timeout.as_secs(),
            cluster.namespace
        )
    })?
}

/// Returns `None` until the operator has reported on the generation of `saved`.
fn check_readiness(observed: Option<GitHost>, saved: &GitHost) -> Option<Result<()>> {
    let name = saved.name_any();
    let Some(observed) = observed else { return Some(Err(anyhow!("GitHost {name} was deleted"))) };

    let status = observed.status.filter(|status| status.observed_generation >= saved.metadata.generation)?;
    let ready = status.conditions.get(condition_type::READY)?;
    if ready.is_true() {
        return Some(Ok(()));
    }
    let message = to_single_line(&ready.message);
    Some(Err(anyhow!("GitHost {name} is saved, but is not ready ({}): {message}", ready.reason)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::cli::test_args::parse_args;

    /// Returns the spec that `host add acme https://example.com FLAGS` builds on top of `current`.
    fn build_spec(flags: &str, current: Option<Value>) -> Result<Value> {
        let args: AddArgs = parse_args(&format!("acme https://example.com {flags}"))?;
        let current: Option<GitHostSpec> = current.map(|spec| from_value(spec).unwrap());

        let desired = args.build_objects(&args.parse_name()?, &GlobalArgs::default(), current.as_ref())?;
        Ok(json!(desired.git_host.spec))
    }

    fn build_current_spec() -> Option<Value> {
        let push = json!({"repositories": ["acme/app"], "branches": ["old/*"], "protectedPaths": ["deploy"]});
        let access = json!([{"namespaces": ["team-a"], "push": push}]);
        Some(json!({"url": "https://example.com", "secretRef": {"name": "shared"}, "access": access}))
    }

    #[test]
    fn new_git_host_requires_credential() {
        assert!(build_spec("--secret shared", None).is_ok());
        assert!(build_spec("", None).is_err());
    }

    #[test]
    fn allow_requires_read_or_push_to() {
        assert!(build_spec("--allow team-b", build_current_spec()).is_err());
    }

    #[test]
    fn rule_for_other_namespaces_is_appended() {
        let spec = build_spec("--allow team-b --read acme/lib", build_current_spec()).unwrap();
        assert_eq!(spec["access"][1], json!({"namespaces": ["team-b"], "read": ["acme/lib"]}));
    }

    #[test]
    fn replaced_rule_keeps_protected_paths() {
        let spec = build_spec("--allow team-a --push-to acme/app --push agent/*", build_current_spec()).unwrap();

        let push = json!({"repositories": ["acme/app"], "branches": ["agent/*"], "protectedPaths": ["deploy"]});
        assert_eq!(spec["access"], json!([{"namespaces": ["team-a"], "push": push}]));
    }

    #[test]
    fn protect_flag_sets_additional_protected_paths() {
        let flags = "--secret shared --allow team-a --push-to acme/app --push agent/* --protect charts";

        let spec = build_spec(flags, None).unwrap();
        assert_eq!(spec["access"][0]["push"]["additionalProtectedPaths"], json!(["charts"]));
    }

    #[test]
    fn existing_git_host_keeps_secret_ref() {
        assert_eq!(build_spec("", build_current_spec()).unwrap()["secretRef"], json!({"name": "shared"}));
    }
}
