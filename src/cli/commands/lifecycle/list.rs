//! `vitrine list`: prints the Runs of a namespace.

use anyhow::Result;
use kube::{ResourceExt, api::ListParams};

use crate::{
    api::{ConditionStatus, Run},
    cli::{
        binary_name::get_binary_name,
        k8s::Cluster,
        output::{self, OutputArgs, print_note},
    },
    util::{Name, text::escape},
};

/// List Runs, oldest first
#[derive(clap::Args)]
pub struct ListArgs {
    /// List only the Runs of this Repo
    repo: Option<Name>,
    /// List only the Runs that match this label selector, such as team=shop
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
}

impl ListArgs {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let params = ListParams {
            label_selector: self.selector,
            field_selector: self.repo.map(|repo| format!("spec.repoRef.name={repo}")),
            ..ListParams::default()
        };
        let mut runs = cluster.list_with_params::<Run>(&params).await?;
        runs.sort_by_key(ResourceExt::creation_timestamp);

        if let Some(format) = self.output.format {
            return format.print_list(&runs);
        }
        if runs.is_empty() {
            let namespace = &cluster.namespace;
            print_note(format_args!(
                "no Runs found in namespace {namespace}; start one with `{} run`",
                get_binary_name()
            ));
            return Ok(());
        }

        let header = ["NAME", "REPO", "PHASE", "REASON", "UNPUSHED", "AGE", "PULL REQUEST"];
        output::write_stdout(output::format_table(header, runs.into_iter().map(format_run_row)))
    }
}

fn format_run_row(run: Run) -> [String; 7] {
    let name = run.name_any();
    let status = run.status.unwrap_or_default();
    let unpushed_work = status.unpushed_work.filter(|work| work.get_condition_status() == ConditionStatus::True);

    [
        name,
        run.spec.repo_ref.name.to_string(),
        status.phase.to_string(),
        format_optional_cell(status.failure.map(|failure| failure.reason.to_string())),
        format_optional_cell(unpushed_work.map(|work| work.format_counts())),
        format_optional_cell(run.metadata.creation_timestamp.map(|time| output::format_age(time.0))),
        format_optional_cell(status.pull_request.map(|pull_request| escape(pull_request.url))),
    ]
}

fn format_optional_cell(value: Option<String>) -> String {
    value.unwrap_or_else(|| "-".into())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn row_shows_unpushed_work_and_dashes_for_unset_fields() {
        let mut run = Run::new("fix", from_value(json!({"repoRef": {"name": "app"}, "template": {}})).unwrap());
        run.status = from_value(json!({"phase": "Running", "unpushedWork": {"commits": 2}})).unwrap();

        assert_eq!(format_run_row(run), ["fix", "app", "Running", "-", "2 commits", "-", "-"]);
    }
}
