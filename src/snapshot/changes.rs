//! The files that a refresh adds, modifies or removes.
//!
//! A refresh can change a million files, so the full list is written to a file and only a summary stays in memory.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use serde::{Deserialize, Serialize};

/// The maximum number of changes that the refresh report lists for one import.
const MAX_SUMMARY_CHANGES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ChangeKind {
    Added,
    Modified,
    Removed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Change {
    /// Relative to the snapshot, and escaped with [`crate::util::text::escape`].
    pub path: String,
    pub change: ChangeKind,
}

/// The number of changed files of each kind, and the first changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangeSummary {
    pub added: usize,
    pub modified: usize,
    pub removed: usize,
    /// Sorted by path. Limited to [`MAX_SUMMARY_CHANGES`], unless the client has loaded the full list into it.
    pub changes: Vec<Change>,
}

impl ChangeSummary {
    pub fn count_changes(&self) -> usize {
        self.added + self.modified + self.removed
    }

    fn add_change(&mut self, change: Change) {
        match change.change {
            ChangeKind::Added => self.added += 1,
            ChangeKind::Modified => self.modified += 1,
            ChangeKind::Removed => self.removed += 1,
        }

        let index = self.changes.partition_point(|existing| *existing < change);
        self.changes.insert(index, change);
        self.changes.truncate(MAX_SUMMARY_CHANGES);
    }
}

/// Appends each change to a file as one line of JSON, and maintains a [`ChangeSummary`].
pub struct ChangeLog {
    file: BufWriter<File>,
    summary: ChangeSummary,
}

impl ChangeLog {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { file: BufWriter::new(File::create(path)?), summary: ChangeSummary::default() })
    }

    pub fn append_change(&mut self, change: Change) -> io::Result<()> {
        serde_json::to_writer(&mut self.file, &change)?;
        self.file.write_all(b"\n")?;
        self.summary.add_change(change);
        Ok(())
    }

    /// Flushes the file and returns the summary.
    pub fn finish(mut self) -> io::Result<ChangeSummary> {
        self.file.flush()?;
        Ok(self.summary)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summary_counts_all_changes_and_lists_lowest_paths() {
        let mut summary = ChangeSummary::default();
        for index in (0..30).rev() {
            summary.add_change(Change { path: format!("{index:02}"), change: ChangeKind::Modified });
        }

        let paths: Vec<_> = summary.changes.iter().map(|change| change.path.clone()).collect();
        let expected_paths: Vec<_> = (0..MAX_SUMMARY_CHANGES).map(|index| format!("{index:02}")).collect();
        assert_eq!(summary.modified, 30);
        assert_eq!(paths, expected_paths);
    }

    #[test]
    fn change_log_writes_one_json_line_per_change() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut log = ChangeLog::create(file.path()).unwrap();

        log.append_change(Change { path: "a".into(), change: ChangeKind::Added }).unwrap();
        log.finish().unwrap();

        assert_eq!(std::fs::read_to_string(file.path()).unwrap(), "{\"path\":\"a\",\"change\":\"added\"}\n");
    }
}
