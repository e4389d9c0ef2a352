//! `vitrine check`: validates manifests without a cluster.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    cli::{
        global_args::GlobalArgs,
        output::{self, OutputArgs, format_count},
    },
    manifests::{ManifestSet, ObjectCounts, TargetEnvironment},
};

/// Validate manifests without a cluster
///
/// Reports objects that the API server would reject, references to Repos that no file declares, and Repos that a
/// GitHost in the files does not allow. Prints each problem as FILE:LINE: MESSAGE, and exits with code 1 if there is a
/// problem. Objects of other kinds are ignored.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  vitrine check -f clusters/prod
  kustomize build overlays/prod | vitrine check -f -")]
pub struct CheckArgs {
    /// Manifest file or directory, or - for stdin; repeatable
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Validate for the host runner, which also accepts a local path as a Repo's URL
    #[arg(long)]
    host: bool,
    #[command(flatten)]
    output: OutputArgs,
}

impl CheckArgs {
    pub fn run(self, global_args: &GlobalArgs) -> Result<()> {
        let manifest_set = ManifestSet::read(&self.files, global_args.namespace.as_deref())?;
        let environment = if self.host { TargetEnvironment::HostRunner } else { TargetEnvironment::Cluster };
        let diagnostics = manifest_set.check(environment);
        let counts = manifest_set.count_objects_by_kind();

        // A mistyped path must not pass in CI.
        ensure!(
            counts != ObjectCounts::default() || !diagnostics.is_empty(),
            "the files contain no Repo, RepoImport or Run, and no RunTemplate or GitHost; check the path"
        );

        match self.output.format {
            Some(format) => format.print(&json!({
                "repos": counts.repos,
                "repoImports": counts.repo_imports,
                "runs": counts.runs,
                "runTemplates": counts.run_templates,
                "gitHosts": counts.git_hosts,
                "problems": diagnostics,
            }))?,
            None if diagnostics.is_empty() => output::print_line(format_args!("valid: {}", format_summary(&counts)))?,
            None => {
                let lines: String = diagnostics.iter().map(|diagnostic| format!("{diagnostic}\n")).collect();
                output::write_stdout(lines)?;
            }
        }

        ensure!(diagnostics.is_empty(), "found {}", format_count(diagnostics.len(), "problem"));
        Ok(())
    }
}

fn format_summary(counts: &ObjectCounts) -> String {
    let mut parts = vec![
        format_count(counts.repos, "Repo"),
        format_count(counts.repo_imports, "RepoImport"),
        format_count(counts.runs, "Run"),
    ];
    if counts.run_templates > 0 {
        parts.push(format_count(counts.run_templates, "RunTemplate"));
    }
    if counts.git_hosts > 0 {
        parts.push(format_count(counts.git_hosts, "GitHost"));
    }
    parts.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summary_omits_optional_kind_with_no_objects() {
        let counts = ObjectCounts { repos: 2, repo_imports: 1, git_hosts: 1, ..ObjectCounts::default() };
        assert_eq!(format_summary(&counts), "2 Repos, 1 RepoImport, 0 Runs, 1 GitHost");
    }
}
