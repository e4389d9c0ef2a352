//! The journal of an import's staged update. Writing it commits the update, which is from then on only rolled forward.

use std::{io, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{layout::read_json, state::ImportState, writer::RunDirWriter};
use crate::{
    git::Commit,
    snapshot::{Change, ChangeSummary, SnapshotUpdate},
    util::fs::remove_all,
};

/// The content of `journal.json`. A parked Run may keep this file across releases, so a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct RefreshJournal {
    #[serde(rename = "from")]
    pub old_commit: Option<Commit>,
    #[serde(rename = "next")]
    pub new_state: ImportState,
    #[serde(default)]
    pub summary: ChangeSummary,
    #[serde(default, rename = "update", skip_serializing)]
    legacy_lists: Option<LegacyChangeLists>,
}

/// Format version 1 stores these lists in the journal. Later versions store them in files in the staging directory.
#[derive(Deserialize)]
struct LegacyChangeLists {
    removed: Vec<Vec<u8>>,
    changes: Vec<Change>,
}

impl RefreshJournal {
    pub fn new(old_commit: Option<Commit>, new_state: ImportState, summary: ChangeSummary) -> Self {
        Self { old_commit, new_state, summary, legacy_lists: None }
    }
}

impl<B> RunDirWriter<B> {
    /// Returns `None` if the import has no committed update. Migrates an update in format version 1.
    pub(super) fn read_journal(&self, import_name: &str) -> io::Result<Option<RefreshJournal>> {
        let Some(mut journal) = read_json::<RefreshJournal>(&self.get_journal_path(import_name))? else {
            return Ok(None);
        };

        if let Some(LegacyChangeLists { removed, changes }) = journal.legacy_lists.take() {
            journal.summary = self.build_update(import_name).migrate_v1_journal(&removed, changes)?;
        }
        Ok(Some(journal))
    }

    pub(super) fn write_journal(&self, journal: &RefreshJournal) -> io::Result<()> {
        self.write_atomically(&self.get_journal_path(&journal.new_state.name), &serde_json::to_vec(journal)?)
    }

    pub(super) fn remove_staged_update(&self, import_name: &str) -> io::Result<()> {
        // The journal is removed first, so that a crash cannot leave a journal without its staged files.
        remove_all(&self.get_journal_path(import_name))?;
        remove_all(&self.get_staging_dir(import_name))
    }

    pub(super) fn build_update(&self, import_name: &str) -> SnapshotUpdate {
        SnapshotUpdate {
            staging_dir: self.get_staging_dir(import_name),
            snapshot_dir: self.run_dir.get_snapshot_dir(import_name),
        }
    }

    fn get_staging_dir(&self, import_name: &str) -> PathBuf {
        self.run_dir.get_private_dir().join("staging").join(import_name)
    }

    fn get_journal_path(&self, import_name: &str) -> PathBuf {
        self.get_staging_dir(import_name).join("journal.json")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_str, to_value};

    use super::*;

    #[test]
    fn journal_of_version_2_round_trips() {
        let stored = include_str!("../../tests/fixtures/v2/refresh-journal.json");

        let journal: RefreshJournal = from_str(stored).unwrap();

        assert_eq!(to_value(journal).unwrap(), from_str::<Value>(stored).unwrap());
    }

    #[test]
    fn journal_of_version_1_has_inline_lists() {
        let journal: RefreshJournal = from_str(include_str!("../../tests/fixtures/v1/refresh-journal.json")).unwrap();

        let lists = journal.legacy_lists.unwrap();
        assert_eq!(lists.removed, [b"removed"]);
        assert_eq!(lists.changes.len(), 3);
    }
}
