//! `vitrine import remove`: deletes the RepoImports of each pair of importer and target.

use anyhow::{Result, bail};
use kube::ResourceExt;

use super::pair::ImportPair;
use crate::{
    api::RepoImport,
    cli::{k8s::Cluster, output},
    manifests::suggest_similar_names,
    policy::import_graph::ImportGraph,
    util::text::format_list,
};

/// Deletes nothing unless every one of `pairs` is granted.
pub async fn remove_imports(cluster: &Cluster, pairs: &[ImportPair]) -> Result<()> {
    let grants = cluster.list::<RepoImport>().await?;
    for pair in pairs {
        if !grants.iter().any(|grant| pair.is_declared_by(grant)) {
            let hint = format_missing_import_hint(&grants, pair);
            bail!("{} does not import {} in namespace {}; {hint}", pair.repo, pair.target, cluster.namespace);
        }
    }

    // Duplicates are deleted too, because any remaining RepoImport would still grant the import.
    for grant in &grants {
        if pairs.iter().any(|pair| pair.is_declared_by(grant)) {
            cluster.delete(grant).await?;
            output::print_resource_action::<RepoImport>(&grant.name_any(), "deleted")?;
        }
    }
    Ok(())
}

/// Suggests a similar target name, or else lists the targets that `pair.repo` does import.
fn format_missing_import_hint(grants: &[RepoImport], pair: &ImportPair) -> String {
    let graph = ImportGraph::from_iter(grants);
    let targets: Vec<&str> = graph.iter_imports(&pair.repo).map(|name| &**name).collect();

    match suggest_similar_names(&pair.target, &targets) {
        Some(suggestion) => suggestion,
        None if targets.is_empty() => "it imports nothing".into(),
        None => format!("it imports {}", format_list(&targets, 8)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::import_graph::build_test_graph;

    #[test]
    fn hint_lists_imports_if_no_name_is_similar() {
        let graph = build_test_graph(&[], &[("app", "proto"), ("app", "lib")]);
        let pair = ImportPair { repo: "app".parse().unwrap(), target: "billing".parse().unwrap() };

        assert_eq!(format_missing_import_hint(&graph.grants, &pair), "it imports lib, proto");
    }
}
