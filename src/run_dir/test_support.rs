//! Example states for this module's unit tests.

use serde_json::{from_value, json};

use super::state::{ImportState, RunState};
use crate::git::Commit;

pub const OLD_COMMIT: Commit = Commit(gix::ObjectId::Sha1([0x11; 20]));
pub const NEW_COMMIT: Commit = Commit(gix::ObjectId::Sha1([0x22; 20]));

/// Returns an import of `https://git.example/NAME.git` at [`OLD_COMMIT`], without history.
pub fn build_import(name: &str) -> ImportState {
    let path = format!("/run/imports/{name}");
    let url = format!("https://git.example/{name}.git");
    from_value(json!({"name": name, "path": path, "branch": "main", "commit": OLD_COMMIT, "url": url})).unwrap()
}

/// Returns a Run of `https://git.example/app.git` that cannot push and has no forge.
pub fn build_run_state(imports: Vec<ImportState>) -> RunState {
    let url = "https://git.example/app.git";
    let work = json!({"repo": "app", "path": "/run/work", "branch": "main", "commit": OLD_COMMIT, "url": url});
    from_value(json!({"namespace": "team", "run": "example", "work": work, "imports": imports})).unwrap()
}
