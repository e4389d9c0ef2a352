//! Prints results to stdout as tables, JSON or YAML, and progress and errors to stderr.

use std::{
    fmt::{self, Display, Write as _},
    io::{self, Write},
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use serde::Serialize;
use serde_json::json;

use crate::{
    api::{Conditions, condition_type},
    error::Failure,
    git::Commit,
    util::text::escape,
};

/// The reader of stdout has closed the pipe. The command exits without an error message.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub struct StdoutClosed;

pub fn write_stdout(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(StdoutClosed.into()),
        result => result.context("cannot write to stdout"),
    }
}

/// Prints `text` and a newline to stdout.
pub fn print_line(text: impl Display) -> Result<()> {
    write_stdout(format!("{text}\n"))
}

/// Ignores write errors, because they could only be reported to stderr.
pub fn write_stderr(bytes: impl AsRef<[u8]>) {
    let _ = io::stderr().write_all(bytes.as_ref());
}

/// Prints `text` and a newline to stderr.
pub fn print_note(text: impl Display) {
    write_stderr(format!("{text}\n"));
}

pub fn print_error(text: impl Display) {
    print_note(format_args!("error: {text}"));
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OutputFormat {
    Json,
    Yaml,
}

impl OutputFormat {
    pub fn print(self, value: &impl Serialize) -> Result<()> {
        match self {
            Self::Json => print_line(serde_json::to_string_pretty(value)?),
            Self::Yaml => {
                // Converting to JSON first gives both formats the same data, with keys in kubectl's order.
                let json = serde_json::to_value(value)?;
                write_stdout(serde_saphyr::to_string(&json)?)
            }
        }
    }

    /// Prints `items` as a Kubernetes `List`.
    pub fn print_list(self, items: &[impl Serialize]) -> Result<()> {
        self.print(&json!({"apiVersion": "v1", "kind": "List", "items": items}))
    }
}

/// The effect of a create-or-update on an object, in the terms of `kubectl apply`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ApplyOutcome {
    Created,
    Configured,
    Unchanged,
}

impl Display for ApplyOutcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Created => "created",
            Self::Configured => "configured",
            Self::Unchanged => "unchanged",
        })
    }
}

/// An object as it is stored after a create-or-update.
pub struct Applied<K> {
    pub object: K,
    pub outcome: ApplyOutcome,
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// Print the result in a machine-readable format
    #[arg(short = 'o', long = "output")]
    pub format: Option<OutputFormat>,
}

impl OutputArgs {
    /// Prints `objects` as manifests. Each YAML document starts with `---`, so the output can be appended to a file.
    pub fn print_manifests(&self, objects: &[impl Serialize]) -> Result<()> {
        let manifests = objects.iter().map(serde_json::to_value).collect::<Result<Vec<_>, _>>()?;
        if self.format == Some(OutputFormat::Json) {
            return match &manifests[..] {
                [manifest] => OutputFormat::Json.print(manifest),
                _ => OutputFormat::Json.print_list(&manifests),
            };
        }

        for manifest in &manifests {
            print_line("---")?;
            OutputFormat::Yaml.print(manifest)?;
        }
        Ok(())
    }

    /// Prints the object if `--output` was given, and otherwise a line such as `repo.vitrine.dev/lib created`.
    pub fn print_applied<K: Resource<DynamicType = ()> + Serialize>(&self, applied: &Applied<K>) -> Result<()> {
        let name = applied.object.meta().name.as_deref().unwrap_or_default();
        match self.format {
            Some(format) => format.print(&applied.object),
            None => print_resource_action::<K>(name, applied.outcome),
        }
    }
}

/// Prints a line in kubectl's format, such as `repo.vitrine.dev/lib deleted`.
pub fn print_resource_action<K: Resource<DynamicType = ()>>(name: &str, action: impl Display) -> Result<()> {
    print_line(format_args!("{} {action}", format_resource_name::<K>(name)))
}

fn format_resource_name<K: Resource<DynamicType = ()>>(name: &str) -> String {
    let kind = K::kind(&()).to_lowercase();
    let group = K::group(&());

    if group.is_empty() { format!("{kind}/{name}") } else { format!("{kind}.{group}/{name}") }
}

/// Formats `failure` as `MESSAGE (REASON, origin ORIGIN)`.
pub fn format_failure(failure: &Failure) -> String {
    format!("{failure} ({}, origin {})", failure.reason, failure.origin.as_str())
}

/// Returns `: ` followed by the formatted `failure`, or an empty string for `None`.
pub fn format_failure_suffix(failure: Option<&Failure>) -> String {
    failure.map_or_default(|failure| format!(": {}", format_failure(failure)))
}

/// Formats left-aligned columns that are separated by three spaces, as kubectl does.
pub fn format_table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let column_widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));

    let mut table = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(column_widths) {
            let _ = write!(table, "{cell:width$}   ");
        }
        table.truncate(table.trim_end_matches(' ').len());
        table.push('\n');
    }
    table
}

/// Formats `count` and `noun`, with a plural `s` unless `count` is 1.
pub fn format_count(count: usize, noun: &str) -> String {
    let suffix = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{suffix}")
}

/// Returns `Ready`, the reason of a `Ready` condition that is not true, or `Pending` if the condition is absent.
pub fn format_readiness(conditions: &Conditions) -> String {
    match conditions.get(condition_type::READY) {
        Some(ready) if ready.is_true() => "Ready".into(),
        Some(ready) => escape(&ready.reason),
        None => "Pending".into(),
    }
}

/// Formats a revision such as `main@4f2a91c07d3e`, or `-` if there is no `commit`.
pub fn format_revision(branch: Option<&str>, commit: Option<Commit>) -> String {
    match (branch, commit) {
        (Some(branch), Some(commit)) => format!("{}@{}", escape(branch), commit.to_short_hex()),
        (None, Some(commit)) => commit.to_short_hex(),
        (_, None) => "-".into(),
    }
}

/// Formats the time since `start_time`, such as `90s` or `5m`.
pub fn format_age(start_time: Timestamp) -> String {
    format_elapsed_seconds(Timestamp::now().duration_since(start_time).as_secs())
}

/// Uses the largest unit that gives a value of at least 2.
fn format_elapsed_seconds(seconds: i64) -> String {
    const UNITS: [(i64, char); 3] = [(86_400, 'd'), (3600, 'h'), (60, 'm')];

    for (unit_seconds, suffix) in UNITS {
        if seconds >= 2 * unit_seconds {
            return format!("{}{suffix}", seconds / unit_seconds);
        }
    }
    format!("{}s", seconds.max(0))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;

    use super::*;
    use crate::{api::Repo, error::Reason};

    #[test]
    fn format_table_aligns_columns_without_trailing_spaces() {
        let rows = [["billing", "Ready"], ["é", ""]].map(|row| row.map(String::from));
        assert_eq!(format_table(["NAME", "STATUS"], rows), "NAME      STATUS\nbilling   Ready\né\n");
    }

    #[test]
    fn format_resource_name_includes_api_group() {
        assert_eq!(format_resource_name::<Repo>("lib"), "repo.vitrine.dev/lib");
    }

    #[test]
    fn format_resource_name_omits_core_group() {
        assert_eq!(format_resource_name::<Secret>("lib-git"), "secret/lib-git");
    }

    #[test]
    fn format_failure_appends_reason_and_origin() {
        let failure = Reason::RemoteNotFound.with_message("no repository");
        assert_eq!(format_failure(&failure), "no repository (RemoteNotFound, origin Config)");
    }

    #[test]
    fn format_elapsed_seconds_changes_unit_at_two_units() {
        let formatted = [119, 120, 7199, 7200, 172_799, 172_800].map(format_elapsed_seconds);
        assert_eq!(formatted, ["119s", "2m", "119m", "2h", "47h", "2d"]);
    }

    #[test]
    fn format_elapsed_seconds_clamps_negative_value() {
        assert_eq!(format_elapsed_seconds(-5), "0s");
    }
}
