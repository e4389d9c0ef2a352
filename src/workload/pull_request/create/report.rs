//! Formats the report of `pr create --report-file`, and records the bodies to which a later report can be appended.

use std::{fmt::Write, fs, io, path::PathBuf, time::SystemTime};

use serde::{Deserialize, Serialize};

use crate::{
    run_dir::{ImportState, RunDir},
    util::text,
};

/// In `work/`. Has one file for each pull request whose body this Run wrote, named by its number.
const BODIES_DIR: &str = ".git/vitrine/pull-requests";

/// A body with a report stays below the operator's limit on outgoing text, which would cut the report.
const MAX_DESCRIPTION_BYTES: usize = 20_000;
const MAX_REPORT_TEXT_BYTES: usize = 12_000;
const MAX_LISTED_IMPORTS: usize = 50;

/// Returns the Run's name, the commit of each import, and then the workload's `report_text`. That text comes last,
/// because an unclosed code block in it would include everything that follows.
pub fn format_report(run_name: &str, imports: &[ImportState], report_text: &str) -> String {
    let mut report = format!("Report of Run `{run_name}`");
    let versions: Vec<_> =
        imports.iter().filter_map(|import| Some(format!("`{}` at `{}`", import.name, import.commit?))).collect();
    if !versions.is_empty() {
        let _ = write!(report, ", which imported {}", text::format_list(versions, MAX_LISTED_IMPORTS));
    }

    let report_text = text::truncate(report_text.trim().into(), MAX_REPORT_TEXT_BYTES);
    format!("{report}.\n\n{report_text}").trim_end().into()
}

pub fn append_report(description: &str, report: &str) -> String {
    match description.trim() {
        "" => report.into(),
        description => format!("{}\n\n---\n\n{report}", text::truncate(description.into(), MAX_DESCRIPTION_BYTES)),
    }
}

/// The body that this Run last wrote for a pull request.
#[derive(Serialize, Deserialize)]
pub struct BodyRecord {
    /// The part of `body` that precedes any report.
    pub description: String,
    pub body: String,
}

impl BodyRecord {
    /// Returns `None` if this Run did not write the body of pull request `number`.
    pub fn read_record(run_dir: &RunDir, number: u64) -> Option<Self> {
        serde_json::from_slice(&fs::read(get_record_path(run_dir, number)).ok()?).ok()
    }

    pub fn write_record(&self, run_dir: &RunDir, number: u64) -> io::Result<()> {
        fs::create_dir_all(run_dir.get_work_dir().join(BODIES_DIR))?;
        fs::write(get_record_path(run_dir, number), serde_json::to_vec(self)?)
    }
}

/// Returns the time at which this Run last opened a pull request or replaced a pull request's body.
pub fn find_last_body_write_time(run_dir: &RunDir) -> Option<SystemTime> {
    let records = fs::read_dir(run_dir.get_work_dir().join(BODIES_DIR)).ok()?;
    records.filter_map(|record| record.ok()?.metadata().ok()?.modified().ok()).max()
}

fn get_record_path(run_dir: &RunDir, number: u64) -> PathBuf {
    run_dir.get_work_dir().join(BODIES_DIR).join(number.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn report_without_imports_has_run_name_and_text() {
        assert_eq!(format_report("run-1", &[], "Done.\n"), "Report of Run `run-1`.\n\nDone.");
    }

    #[test]
    fn long_description_is_truncated_before_report() {
        let body = append_report(&"x".repeat(2 * MAX_DESCRIPTION_BYTES), "Done.");
        assert_eq!(&body[MAX_DESCRIPTION_BYTES - 3..], "...\n\n---\n\nDone.");
    }
}
