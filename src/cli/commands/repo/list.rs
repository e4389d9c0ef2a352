//! `vitrine repo list`: prints the Repos of a namespace.

use anyhow::Result;
use kube::ResourceExt;

use crate::{
    api::Repo,
    cli::{
        binary_name::get_binary_name,
        k8s::Cluster,
        output::{self, OutputArgs, print_note},
    },
    util::text::escape,
};

pub async fn list_repos(cluster: &Cluster, output: &OutputArgs) -> Result<()> {
    let repos = cluster.list::<Repo>().await?;
    if let Some(format) = output.format {
        return format.print_list(&repos);
    }
    if repos.is_empty() {
        let namespace = &cluster.namespace;
        print_note(format_args!(
            "no Repos in namespace {namespace}; register one with `{} repo add`",
            get_binary_name()
        ));
        return Ok(());
    }

    let header = ["NAME", "STATUS", "REVISION", "IMPORTS", "IMPORTERS", "AGE", "URL"];
    output::write_stdout(output::format_table(header, repos.into_iter().map(format_repo_row)))
}

fn format_repo_row(repo: Repo) -> [String; 7] {
    let name = repo.name_any();
    let status = repo.status.unwrap_or_default();
    let is_terminating = repo.metadata.deletion_timestamp.is_some();

    [
        name,
        if is_terminating { "Terminating".into() } else { output::format_readiness(&status.conditions) },
        output::format_revision(status.default_branch.as_deref(), status.commit),
        status.imports.len().to_string(),
        status.importers.len().to_string(),
        repo.metadata.creation_timestamp.map_or_default(|time| output::format_age(time.0)),
        escape(repo.spec.url),
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn repo_with_deletion_timestamp_is_terminating() {
        let mut repo = Repo::new("app", from_value(json!({"url": "https://example.com/app"})).unwrap());
        repo.metadata.deletion_timestamp = from_value(json!("2030-01-01T00:00:00Z")).unwrap();

        assert_eq!(format_repo_row(repo), ["app", "Terminating", "-", "0", "0", "", "https://example.com/app"]);
    }
}
