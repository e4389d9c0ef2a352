//! `vitrine delete`: deletes Runs, and reports the unpushed work that is deleted with them.

use anyhow::Result;
use futures::future::try_join_all;
use kube::ResourceExt;

use crate::{
    api::{ConditionStatus, Run},
    cli::{
        k8s::Cluster,
        output::{self, print_note},
    },
    util::{Name, text::to_single_line},
};

/// Delete Runs, with their pods, PersistentVolumeClaims and kept work
#[derive(clap::Args)]
pub struct DeleteArgs {
    /// Names of the Runs
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<Name>,
}

impl DeleteArgs {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        // All Runs are read first, so that a misspelled name deletes nothing.
        let runs = try_join_all(self.runs.iter().map(|name| cluster.get::<Run>(name))).await?;

        for run in runs {
            cluster.delete(&run).await?;
            output::print_resource_action::<Run>(&run.name_any(), "deleted")?;

            if let Some(work) = run.status.and_then(|status| status.unpushed_work)
                && work.get_condition_status() == ConditionStatus::True
            {
                print_note(format_args!("also deleted its unpushed work: {}", to_single_line(&work.format_counts())));
            }
        }
        Ok(())
    }
}
