//! Creates Repos and RepoImports in a test's namespace, and their upstream repositories on its git server.

use serde_json::{Value, json};
use vitrine::api::{REPO_FINALIZER, REQUESTED_AT_ANNOTATION};

use super::{
    Namespace, get_array_items,
    manifests::{build_manifest, build_repo_import_manifest},
    merge_json,
};
use crate::support::Upstream;

impl Namespace {
    /// Creates a repository on `git_server`, but no Repo. Its only commit has a `README.md` that contains `name`.
    pub fn create_upstream(&self, name: &str) -> Upstream {
        let upstream = self.git_server.get_or_create_repo(name);
        upstream.commit_files(&[("README.md", name)]);
        upstream
    }

    /// Creates a repository with [`Self::create_upstream`], and a Repo for that repository.
    pub fn create_repo(&self, name: &str) -> Upstream {
        self.create_repo_with_spec(name, json!({}))
    }

    /// Like [`Self::create_repo`], but merges `spec_patch` into the Repo's spec.
    pub fn create_repo_with_spec(&self, name: &str, spec_patch: Value) -> Upstream {
        let upstream = self.create_upstream(name);
        self.apply_repo(name, spec_patch);
        upstream
    }

    /// Creates the Repo `importer`, which may push to `agent/*`, and a Repo and a RepoImport for each of `targets`.
    /// Returns the upstream repositories of `importer` and of `targets`.
    pub fn create_repo_with_imports<const N: usize>(
        &self,
        importer: &str,
        targets: [&str; N],
    ) -> (Upstream, [Upstream; N]) {
        let importer_upstream = self.create_upstream(importer);
        let target_upstreams = targets.map(|target| self.create_upstream(target));

        let mut manifests = vec![self.build_repo_manifest(importer, json!({"push": {"branches": ["agent/*"]}}))];
        for target in targets {
            manifests.push(self.build_repo_manifest(target, json!({})));
            manifests.push(build_repo_import_manifest(importer, target));
        }
        self.apply_objects(&manifests);

        (importer_upstream, target_upstreams)
    }

    /// Returns a Repo for the repository `name` on `git_server`, with `spec_patch` merged into its spec.
    pub fn build_repo_manifest(&self, name: &str, spec_patch: Value) -> Value {
        let mut spec = json!({"url": self.git_server.get_repo_url(name), "secretRef": {"name": "git"}});
        merge_json(&mut spec, spec_patch);
        build_manifest("Repo", name, spec)
    }

    /// Creates or updates the Repo that [`Self::build_repo_manifest`] returns.
    #[track_caller]
    pub fn apply_repo(&self, name: &str, spec_patch: Value) {
        self.apply_objects(&[self.build_repo_manifest(name, spec_patch)]);
    }

    /// Creates the RepoImport `<importer>-<target>`.
    pub fn create_repo_import(&self, importer: &str, target: &str) {
        self.apply_objects(&[build_repo_import_manifest(importer, target)]);
    }

    /// Allows the pods of `service_accounts` to read the imports of the Repo `repo_name`.
    pub fn set_service_accounts(&self, repo_name: &str, service_accounts: &[&str]) {
        self.patch_object(&format!("repo/{repo_name}"), json!({"spec": {"serviceAccounts": service_accounts}}));
    }

    /// Makes the operator query the remote of the Repo `repo_name` immediately.
    pub fn request_probe(&self, repo_name: &str) {
        let annotation = format!("{REQUESTED_AT_ANNOTATION}={}", rand::random::<u64>());
        self.run_kubectl(&["annotate", "--overwrite", "repo", repo_name, &annotation]).expect_success();
    }

    /// Waits until the Repo `repo_name` has its finalizer, and `expected_count` entries in `status.importers`.
    #[track_caller]
    pub fn wait_for_importer_count(&self, repo_name: &str, expected_count: usize) {
        self.wait_for_object("repos", repo_name, |repo| {
            let has_finalizer = repo["metadata"]["finalizers"][0] == REPO_FINALIZER;
            has_finalizer && get_array_items(&repo["status"]["importers"]).len() == expected_count
        });
    }
}
