//! `vitrine import list`: prints the RepoImports of a namespace.

use anyhow::Result;
use kube::ResourceExt;

use super::graph_source::GraphSourceArgs;
use crate::{
    api::{RepoImport, condition_reason},
    cli::{
        global_args::GlobalArgs,
        import_graph::NamespaceGraph,
        output::{self, OutputArgs, print_note},
    },
    util::Name,
};

/// List all imports, the imports of one Repo, or the importers of one Repo
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  vitrine import list app            # what can app read?
  vitrine import list --target lib   # who reads lib?")]
pub struct ListArgs {
    /// List only the imports of this Repo
    repo: Option<Name>,
    /// List only the importers of this Repo
    #[arg(long, value_name = "REPO")]
    target: Option<Name>,
    #[command(flatten)]
    source: GraphSourceArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl ListArgs {
    pub fn run(self, global_args: &GlobalArgs) -> Result<()> {
        let requested_repos: Vec<_> = self.repo.iter().chain(&self.target).collect();
        self.source.with_graph(global_args, &requested_repos, |graph| self.print_grants(graph))
    }

    fn print_grants(&self, graph: &NamespaceGraph) -> Result<()> {
        let grants: Vec<_> = graph.grants.iter().filter(|grant| self.matches_grant(grant)).collect();
        if let Some(format) = self.output.format {
            return format.print_list(&grants);
        }
        if grants.is_empty() {
            print_note(self.describe_empty_result(&graph.namespace));
            return Ok(());
        }

        let rows = grants.into_iter().map(|grant| format_grant_row(graph, grant));
        output::write_stdout(output::format_table(["REPO", "TARGET", "STATUS", "NAME"], rows))
    }

    fn matches_grant(&self, grant: &RepoImport) -> bool {
        self.repo.as_ref().is_none_or(|repo| grant.spec.repo_ref.name == *repo)
            && self.target.as_ref().is_none_or(|target| grant.spec.target_ref.name == *target)
    }

    fn describe_empty_result(&self, namespace: &str) -> String {
        match (&self.repo, &self.target) {
            (Some(repo), Some(target)) => format!("{repo} does not import {target}"),
            (Some(repo), None) => format!("{repo} imports nothing"),
            (None, Some(target)) => format!("nothing imports {target}"),
            (None, None) => format!("no imports in namespace {namespace}"),
        }
    }
}

fn format_grant_row(graph: &NamespaceGraph, grant: &RepoImport) -> [String; 4] {
    let repo = &grant.spec.repo_ref.name;
    let target = &grant.spec.target_ref.name;
    let status = match graph.find_broken_grant_reason(grant) {
        Some(reason) => reason.as_str(),
        None if graph.index.iter_repo_imports_between(repo, target).count() > 1 => condition_reason::DUPLICATE,
        None => condition_reason::GRANTED,
    };

    [repo.to_string(), target.to_string(), status.into(), grant.name_any()]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::SnapshotSpec, cli::import_graph::build_test_graph};

    #[test]
    fn row_of_valid_grant_is_granted() {
        let graph = build_test_graph(&["app", "lib"], &[("app", "lib")]);
        assert_eq!(format_grant_row(&graph, &graph.grants[0]), ["app", "lib", "Granted", "app-lib"]);
    }

    #[test]
    fn row_of_history_grant_for_path_restricted_target_is_refused() {
        let mut graph = build_test_graph(&["app", "lib"], &[("app", "lib")]);
        graph.grants[0].spec.history = true;
        graph.repos.get_mut("lib").unwrap().spec.snapshot = Some(SnapshotSpec { paths: vec!["docs".into()] });

        assert_eq!(format_grant_row(&graph, &graph.grants[0]), ["app", "lib", "HistoryRefused", "app-lib"]);
    }

    #[test]
    fn row_of_second_grant_for_same_pair_is_duplicate() {
        let mut graph = build_test_graph(&["app", "lib"], &[("app", "lib")]);
        let duplicate = RepoImport::new("copy", graph.grants[0].spec.clone());
        graph.index.insert(&duplicate);

        assert_eq!(format_grant_row(&graph, &duplicate), ["app", "lib", "Duplicate", "copy"]);
    }
}
