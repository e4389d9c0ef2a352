//! Loads the import graph from the cluster or, with `-f`, from manifests.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::{
    cli::{
        global_args::GlobalArgs, import_graph::NamespaceGraph, manifest_namespace::select_namespace, output::print_note,
    },
    manifests::ManifestSet,
    util::Name,
};

#[derive(clap::Args)]
pub struct GraphSourceArgs {
    /// Read this manifest file or directory, or - for stdin, instead of the cluster; repeatable
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
}

impl GraphSourceArgs {
    /// Loads the graph and passes it to `print_result`. If a manifest is invalid, fails after printing the result.
    /// `requested_repos` are the Repos that the user named on the command line.
    pub fn with_graph(
        &self,
        global_args: &GlobalArgs,
        requested_repos: &[&Name],
        print_result: impl FnOnce(&NamespaceGraph) -> Result<()>,
    ) -> Result<()> {
        let mut diagnostics = Vec::new();
        let graph = if self.files.is_empty() {
            global_args.with_cluster(NamespaceGraph::from_cluster)?
        } else {
            let manifest_set = ManifestSet::read(&self.files, global_args.namespace.as_deref())?;
            diagnostics.extend_from_slice(manifest_set.diagnostics());

            let first_repo = requested_repos.first().map(|name| &***name);
            let manifests = select_namespace(manifest_set, global_args, first_repo)?;
            NamespaceGraph::new(manifests.namespace, manifests.repos, manifests.repo_imports)
        };
        diagnostics.iter().for_each(print_note);

        check_repos_are_known(&graph, requested_repos)?;
        print_result(&graph)?;
        ensure!(diagnostics.is_empty(), "invalid objects were left out of the result");
        Ok(())
    }
}

/// A name that no Repo has and no RepoImport references is probably a typo, so it is an error and not an empty result.
fn check_repos_are_known(graph: &NamespaceGraph, names: &[&Name]) -> Result<()> {
    for name in names {
        if graph.index.iter_repo_imports_referencing(name).next().is_none() {
            graph.get_repo(name)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::import_graph::build_test_graph;

    #[test]
    fn missing_repo_that_grant_references_is_known() {
        let graph = build_test_graph(&["app"], &[("app", "lib")]);
        assert!(check_repos_are_known(&graph, &[&"lib".parse().unwrap()]).is_ok());
    }

    #[test]
    fn unreferenced_missing_repo_is_unknown() {
        let graph = build_test_graph(&["app"], &[]);
        assert!(check_repos_are_known(&graph, &[&"lib".parse().unwrap()]).is_err());
    }
}
