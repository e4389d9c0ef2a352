//! Runs `vitrine check` on one file, and builds the manifests that several test modules use.

use crate::{
    cli::fixture::{CliEnvironment, build_import_manifest, build_repo_manifest},
    harness::CommandOutput,
};

/// The output of `vitrine check` for the objects of `build_app_and_lib_manifests`.
pub const VALID_SUMMARY: &str = "valid: 2 Repos, 1 RepoImport, 0 Runs";

/// Writes `content` to `m.yaml`, and checks that file.
pub fn run_check(content: impl AsRef<[u8]>) -> CommandOutput {
    let cli = CliEnvironment::new();
    cli.write_file("m.yaml", content);
    cli.run_vitrine("check -f m.yaml")
}

/// Returns 19 lines, in which the Repo `app` imports `lib`.
pub fn build_app_and_lib_manifests() -> String {
    build_repo_manifest("app") + &build_repo_manifest("lib") + &build_import_manifest("app", "lib")
}

/// Returns the Repo `app` and its Secret `git`. `secret_fields` starts on line 12.
pub fn build_repo_with_secret(secret_fields: &str) -> String {
    let repo = build_repo_manifest("app") + "  secretRef: {name: git}\n";
    format!("{repo}---\napiVersion: v1\nkind: Secret\nmetadata: {{name: git}}\n{secret_fields}\n")
}
