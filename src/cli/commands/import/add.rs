//! `vitrine import add`: creates RepoImports, or changes `spec.history` of existing RepoImports.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::json;

use super::pair::{ImportPair, ImportPairArgs};
use crate::{
    api::{RepoImport, RepoImportSpec},
    cli::{
        global_args::GlobalArgs,
        import_graph::NamespaceGraph,
        k8s::Cluster,
        output::{Applied, ApplyOutcome, OutputArgs},
    },
    manifests::validate,
    util::Name,
};

/// Let future Runs of REPO read the default branch of each TARGET
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  vitrine import add app lib proto
  vitrine import add app lib --history
  vitrine import add app lib --export >> imports.yaml")]
pub struct AddArgs {
    #[command(flatten)]
    pair_args: ImportPairArgs,
    /// Also let Runs fetch TARGET with git, as submodules and git dependencies require; --history=false revokes that
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    history: Option<bool>,
    /// Name of the RepoImport [default: derived from REPO and TARGET]
    #[arg(long)]
    name: Option<Name>,
    /// Print the manifests instead of applying them
    #[arg(long)]
    export: bool,
    #[command(flatten)]
    output: OutputArgs,
}

impl AddArgs {
    pub fn run(self, global_args: &GlobalArgs) -> Result<()> {
        let pairs = self.pair_args.to_pairs();
        ensure!(self.name.is_none() || pairs.len() == 1, "--name requires exactly one TARGET, but got {}", pairs.len());
        let grants = pairs.iter().map(|pair| self.build_grant(pair, global_args)).collect::<Result<Vec<_>>>()?;

        if self.export {
            return self.output.print_manifests(&grants);
        }
        global_args.with_cluster(async |cluster| self.apply_grants(cluster, &pairs, &grants).await)
    }

    fn build_grant(&self, pair: &ImportPair, global_args: &GlobalArgs) -> Result<RepoImport> {
        let name = self.name.as_ref().map_or_else(|| pair.derive_name(), Name::to_string);
        let spec = RepoImportSpec {
            repo_ref: pair.repo.clone().into(),
            target_ref: pair.target.clone().into(),
            history: self.history.unwrap_or_default(),
        };

        let grant = RepoImport { metadata: global_args.build_metadata(&name), spec, status: None };
        validate(&grant)?;
        Ok(grant)
    }

    /// `grants` has one RepoImport for each of `pairs`, in the same order.
    async fn apply_grants(&self, cluster: &Cluster, pairs: &[ImportPair], grants: &[RepoImport]) -> Result<()> {
        // All targets are checked before the first write, so that one invalid target changes nothing.
        let graph = NamespaceGraph::from_cluster(cluster).await?;
        for (pair, grant) in pairs.iter().zip(grants) {
            check_grant_is_allowed(&graph, pair, grant)?;
        }

        let list_format = if pairs.len() > 1 { self.output.format } else { None };
        let mut saved_grants = Vec::new();
        for (pair, grant) in pairs.iter().zip(grants) {
            for applied in self.apply_grant(cluster, &graph, pair, grant).await? {
                if list_format.is_none() {
                    self.output.print_applied(&applied)?;
                }
                saved_grants.push(applied.object);
            }
        }

        match list_format {
            Some(format) => format.print_list(&saved_grants),
            None => Ok(()),
        }
    }

    /// Creates `grant`, or updates the RepoImports that already declare `pair`.
    async fn apply_grant(
        &self,
        cluster: &Cluster,
        graph: &NamespaceGraph,
        pair: &ImportPair,
        grant: &RepoImport,
    ) -> Result<Vec<Applied<RepoImport>>> {
        let existing_grants: Vec<_> = graph.grants.iter().filter(|existing| pair.is_declared_by(existing)).collect();
        let Some(&first_existing) = existing_grants.first() else {
            return Ok(vec![Applied { object: cluster.create(grant).await?, outcome: ApplyOutcome::Created }]);
        };

        // Duplicates are updated too, because history is granted if any RepoImport of the pair grants it.
        let mut results = Vec::new();
        for existing in &existing_grants {
            if let Some(history) = self.history
                && history != existing.spec.history
            {
                // A null removes the field, whose default is false.
                let patch = json!({"spec": {"history": history.then_some(true)}});
                let object = cluster.merge_patch(&existing.name_any(), patch).await?;
                results.push(Applied { object, outcome: ApplyOutcome::Configured });
            }
        }

        if results.is_empty() {
            results.push(Applied { object: first_existing.clone(), outcome: ApplyOutcome::Unchanged });
        }
        Ok(results)
    }
}

fn check_grant_is_allowed(graph: &NamespaceGraph, pair: &ImportPair, grant: &RepoImport) -> Result<()> {
    for name in [&pair.repo, &pair.target] {
        let is_terminating = graph.get_repo(name)?.metadata.deletion_timestamp.is_some();
        ensure!(!is_terminating, "Repo {name} is being deleted, so it cannot be part of a new import");
    }
    graph.validate_grant(grant)?;

    let name = grant.name_any();
    let is_already_granted = graph.grants.iter().any(|existing| pair.is_declared_by(existing));
    let is_name_taken = graph.grants.iter().any(|existing| existing.name_any() == name);
    ensure!(
        is_already_granted || !is_name_taken,
        "RepoImport {name} exists and grants a different import; choose another name with --name"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::{import_graph::build_test_graph, test_args::parse_args};

    /// Checks `import add COMMAND_LINE` in a namespace in which `app` imports `lib`, and `proto` also exists.
    fn check_command(command_line: &str) -> Result<()> {
        let graph = build_test_graph(&["app", "lib", "proto"], &[("app", "lib")]);
        let args: AddArgs = parse_args(command_line).unwrap();
        let pair = &args.pair_args.to_pairs()[0];

        check_grant_is_allowed(&graph, pair, &args.build_grant(pair, &GlobalArgs::default()).unwrap())
    }

    #[test]
    fn existing_import_can_be_added_again() {
        assert!(check_command("app lib").is_ok());
    }

    #[test]
    fn missing_target_is_rejected() {
        assert!(check_command("app absent").is_err());
    }

    #[test]
    fn name_of_different_import_is_rejected() {
        assert!(check_command("app proto").is_ok());
        assert!(check_command("app proto --name app-lib").is_err());
    }
}
