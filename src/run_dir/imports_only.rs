//! Writes the context files and `run.json` for a pod that mounts a Repo's imports without being a Run.
//!
//! The volume's mount path is not known, so all paths in these files are relative.

use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::{
    context_file::render_import_list,
    layout::{AGENTS_FILE, CLAUDE_FILE, RunDir, STATE_FILE},
    state::ImportState,
};
use crate::util::Name;

/// The schema of `run.json` for a pod that is not a Run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImportsOnlyState {
    pub namespace: String,
    pub pod: String,
    pub repo: Name,
    pub imports: Vec<ImportState>,
}

impl ImportsOnlyState {
    /// Call this only after all imports have been written to `run_dir`.
    pub fn write_state_files(&self, run_dir: &RunDir) -> io::Result<()> {
        let context = self.render_context_file();
        for file_name in [AGENTS_FILE, CLAUDE_FILE] {
            fs::write(run_dir.root().join(file_name), &context)?;
        }
        fs::write(run_dir.root().join(STATE_FILE), serde_json::to_string_pretty(self)? + "\n")
    }

    fn render_context_file(&self) -> String {
        let imports =
            if self.imports.is_empty() { "There are none.".into() } else { render_import_list(&self.imports) };
        format!(
            "# Read-only imports of {}\n\n\
             These are snapshots of other repositories. Read them instead of guessing at their code. They have no git\n\
             history, you cannot change them, and they do not change. Paths start at this file's directory.\n\n\
             {imports}\n\nThe same facts are in `{STATE_FILE}`, for programs.\n",
            self.repo
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run_dir::test_support::build_import;

    fn render_with_imports(imports: Vec<ImportState>) -> String {
        let repo = "app".parse().unwrap();
        ImportsOnlyState { namespace: "team".into(), pod: "example".into(), repo, imports }.render_context_file()
    }

    #[test]
    fn context_file_lists_each_import() {
        assert!(render_with_imports(vec![build_import("lib")]).contains("\n- **lib**: "));
    }

    #[test]
    fn context_file_says_that_there_are_no_imports() {
        assert!(render_with_imports(vec![]).contains("\nThere are none.\n"));
    }
}
