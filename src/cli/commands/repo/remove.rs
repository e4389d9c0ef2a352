//! `vitrine repo remove`: deletes Repos that no other Repo imports, together with their own RepoImports.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::ResourceExt;

use crate::{
    api::{Repo, RepoImport, condition_reason, condition_type},
    cli::{
        import_graph::NamespaceGraph,
        k8s::Cluster,
        output::{print_note, print_resource_action},
        value_parsers::parse_timeout,
    },
    policy::import_graph::DeletionState,
    util::{
        Name,
        text::{format_list, to_single_line},
    },
};

/// Delete Repos and their own RepoImports, unless other Repos import them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  vitrine repo remove app
  vitrine repo remove client server   # two Repos that import each other")]
pub struct RemoveArgs {
    /// Names of the Repos
    #[arg(required = true, value_name = "NAME")]
    names: Vec<Name>,
    /// Time to wait for each Repo to be deleted; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_timeout)]
    timeout: Duration,
}

impl RemoveArgs {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let graph = NamespaceGraph::from_cluster(cluster).await?;
        let repos = self.names.iter().map(|name| graph.get_repo(name)).collect::<Result<Vec<_>>>()?;

        for name in &self.names {
            let importers = self.find_blocking_importers(&graph, name);
            if let Some(first_importer) = importers.first() {
                bail!(
                    "Repo {name} is imported by {}; remove each import first, as in `{}`",
                    format_list(&importers, 20),
                    cluster.format_command(format_args!("import remove {first_importer} {name}"))
                );
            }
        }

        // The Repos are deleted first. Otherwise a Repo could launch a Run after its RepoImports were deleted, and
        // that Run would lack its imports.
        for repo in &repos {
            cluster.delete(*repo).await?;
        }
        for grant in graph.grants.iter().filter(|grant| self.is_selected(&grant.spec.repo_ref.name)) {
            cluster.delete(grant).await?;
            print_resource_action::<RepoImport>(&grant.name_any(), "deleted")?;
        }

        for repo in repos {
            self.wait_for_deletion(cluster, repo).await?;
        }
        Ok(())
    }

    fn is_selected(&self, repo: &str) -> bool {
        self.names.iter().any(|name| **name == *repo)
    }

    /// Returns the importers that would block the deletion of `target`, if all selected Repos were terminating.
    fn find_blocking_importers(&self, graph: &NamespaceGraph, target: &str) -> Vec<Name> {
        graph.index.find_blocking_importers(target, |repo| {
            if self.is_selected(repo) {
                DeletionState::Terminating
            } else {
                DeletionState::from_repo(graph.repos.get(repo))
            }
        })
    }

    async fn wait_for_deletion(&self, cluster: &Cluster, repo: &Repo) -> Result<()> {
        let name = repo.name_any();
        let outcome = if self.timeout.is_zero() {
            "marked for deletion".into()
        } else {
            cluster.wait_until(repo, self.timeout, describe_deletion_outcome).await?.with_context(|| {
                let seconds = self.timeout.as_secs();
                format!(
                    "Repo {name} is marked for deletion, but still exists after {seconds} s; is the operator running?"
                )
            })?
        };

        print_resource_action::<Repo>(&name, outcome)?;
        for secret_name in repo.spec.iter_secret_names() {
            print_note(format_args!("Secret {secret_name} is kept, because other Repos may use it"));
        }
        Ok(())
    }
}

/// Returns `None` while the deletion is still expected to complete.
fn describe_deletion_outcome(observed: Option<Repo>) -> Option<String> {
    let Some(repo) = observed else { return Some("deleted".into()) };

    // Only `InUse` is reported. A blocking importer is also being deleted, so it delays the deletion only briefly.
    let status = repo.status?;
    let held = status.conditions.get(condition_type::HELD).filter(|held| held.reason == condition_reason::IN_USE)?;
    Some(format!("marked for deletion: {}", to_single_line(&held.message)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::{import_graph::build_test_graph, test_args::parse_args};

    /// Returns the importers that block the deletion of `server`, where `client` and `server` import each other.
    fn find_importers_blocking_server(command_line: &str) -> Vec<String> {
        let graph = build_test_graph(&["client", "server"], &[("client", "server"), ("server", "client")]);
        let args: RemoveArgs = parse_args(command_line).unwrap();

        args.find_blocking_importers(&graph, "server").iter().map(Name::to_string).collect()
    }

    #[test]
    fn unselected_importer_blocks_removal() {
        assert_eq!(find_importers_blocking_server("server"), ["client"]);
    }

    #[test]
    fn mutual_importers_can_be_removed_together() {
        assert!(find_importers_blocking_server("client server").is_empty());
    }
}
