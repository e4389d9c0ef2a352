//! `vitrine operator-release` and `vitrine node-cache-release`: the chart's uninstall hooks, which can also be run
//! manually.

use anyhow::{Result, ensure};

use crate::{
    cli::{
        global_args::GlobalArgs,
        output::{format_count, print_note},
    },
    operator::{self, UninstallTarget},
    util::text,
};

#[derive(clap::Args)]
struct NamespaceArgs {
    /// Act only on this namespace; unlike --namespace, repeatable [default: all namespaces]
    #[arg(long = "watch-namespace", value_name = "NAMESPACE")]
    namespaces: Vec<String>,
}

impl NamespaceArgs {
    /// Returns the namespaces of `--watch-namespace` and `--namespace`. An empty list means all namespaces.
    fn list_namespaces(&self, global_args: &GlobalArgs) -> Vec<String> {
        self.namespaces.iter().chain(&global_args.namespace).cloned().collect()
    }
}

/// Remove Vitrine's finalizer from Repos after the operator has been uninstalled
#[derive(clap::Args)]
pub struct OperatorReleaseArgs {
    #[command(flatten)]
    namespace_args: NamespaceArgs,
    /// First wait until no pod in NAMESPACE matches the label selector SELECTOR
    #[arg(long, num_args = 2, value_names = ["NAMESPACE", "SELECTOR"])]
    after: Vec<String>,
    /// Do nothing if this Deployment, in the namespace of --after, exists and is not being deleted
    #[arg(long, value_name = "NAME", requires = "after")]
    unless_deployment: Option<String>,
}

impl OperatorReleaseArgs {
    pub fn run(self, global_args: &GlobalArgs) -> Result<()> {
        let namespaces = self.namespace_args.list_namespaces(global_args);
        let target = match &self.after[..] {
            [namespace, .., pod_selector] => {
                Some(UninstallTarget { namespace, pod_selector, deployment_name: self.unless_deployment.as_deref() })
            }
            _ => None,
        };

        let released_count = global_args.with_cluster(async |cluster| {
            operator::remove_repo_finalizers(&cluster.client, &namespaces, target).await
        })?;
        match released_count {
            Some(count) => print_note(format_args!("removed the finalizer from {}", format_count(count, "Repo"))),
            None => print_note("the operator is still installed, so no finalizer was removed"),
        }
        Ok(())
    }
}

/// Fail if any pod has a node cache volume, because such a pod cannot be deleted without the CSI driver
#[derive(clap::Args)]
pub struct NodeCacheReleaseArgs {
    #[command(flatten)]
    namespace_args: NamespaceArgs,
}

impl NodeCacheReleaseArgs {
    pub fn run(self, global_args: &GlobalArgs) -> Result<()> {
        let namespaces = self.namespace_args.list_namespaces(global_args);
        let pods = global_args
            .with_cluster(async |cluster| operator::list_node_cache_pods(&cluster.client, &namespaces).await)?;

        ensure!(
            pods.is_empty(),
            "without the node cache's driver, {} would be stuck in Terminating: {}; delete those pods first",
            format_count(pods.len(), "pod"),
            text::format_list(&pods, 50)
        );
        print_note("no pod uses the node cache");
        Ok(())
    }
}
