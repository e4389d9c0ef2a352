//! Backward compatibility: the current operator reads the Runs, volumes and kept work of each format version, which
//! are stored in `tests/fixtures`.

use std::{fs, process::Command};

use serde_json::{Value, json};
use vitrine::api::Phase;

use crate::{
    harness::{Namespace, Run, Volume, expect_str},
    support::{Upstream, assert_only_adds_fields, get_fixture_path, run_checked},
};

/// The Repos and upstream repositories of one format version's fixtures, recreated in a test's namespace.
struct StoredVersion<'a> {
    namespace: &'a Namespace,
    version: &'a str,
    app: Upstream,
    lib: Upstream,
    substitutions: Vec<Substitution>,
}

/// A string that differs between the fixtures and this cluster: the namespace, the git server's origin, or a UID.
struct Substitution {
    fixture_value: String,
    cluster_value: String,
}

impl<'a> StoredVersion<'a> {
    fn load(namespace: &'a Namespace, version: &'a str) -> Self {
        let [app, lib] = ["app", "lib"].map(|name| {
            let upstream = namespace.git_server.get_or_create_repo(name);
            let bundle_path = get_fixture_path(&format!("{version}/remotes/{name}.bundle"));
            upstream.run_git(&["fetch", "--quiet", bundle_path.to_str().unwrap(), "+refs/heads/*:refs/heads/*"]);
            upstream
        });
        let mut stored = Self { namespace, version, app, lib, substitutions: Vec::new() };

        let repo = stored.read_json("resources/repo-app.json");
        let (fixture_origin, _) = expect_str(&repo["spec"]["url"]).rsplit_once('/').unwrap();
        stored.add_substitution(fixture_origin, &namespace.git_server.get_origin());
        stored.add_substitution(expect_str(&repo["metadata"]["namespace"]), &namespace.name);

        for file_stem in ["repo-app", "repo-lib", "repoimport"] {
            stored.create_object(stored.read_json(&format!("resources/{file_stem}.json")));
        }
        stored
    }

    fn add_substitution(&mut self, fixture_value: &str, cluster_value: &str) {
        let substitution = Substitution { fixture_value: fixture_value.into(), cluster_value: cluster_value.into() };
        self.substitutions.push(substitution);
    }

    fn apply_substitutions(&self, fixture_text: &str) -> String {
        let mut text = fixture_text.to_owned();
        for substitution in &self.substitutions {
            text = text.replace(&substitution.fixture_value, &substitution.cluster_value);
        }
        text
    }

    /// Reads the fixture at `relative_path` in this version's directory, and applies the substitutions.
    fn read_json(&self, relative_path: &str) -> Value {
        let text = fs::read_to_string(get_fixture_path(self.version).join(relative_path)).unwrap();
        serde_json::from_str(&self.apply_substitutions(&text)).unwrap()
    }

    /// Creates `object` with no other metadata than its name, and adds a substitution for its UID.
    fn create_object(&mut self, mut object: Value) {
        let fixture_uid = expect_str(&object["metadata"]["uid"]).to_owned();
        object["metadata"] = json!({"name": object["metadata"]["name"]});

        let cluster_uid = self
            .namespace
            .run_kubectl_with_objects(&["create", "--output=jsonpath={.metadata.uid}"], &[object])
            .expect_success();
        self.add_substitution(&fixture_uid, &cluster_uid);
    }

    /// Creates the Run `name` with the status of its fixture. Returns the Run and that status.
    fn create_run(&mut self, name: &str, volume: Option<&Volume>) -> (Run<'a>, Value) {
        // A create request cannot set the status, so the Run must not launch before the status is patched. A parked Run
        // has `suspend`. Any other Run is blocked by an import that does not exist.
        let mut object = self.read_json(&format!("resources/run-{name}.json"));
        let initial_phase = if let Some(volume) = volume {
            object["spec"]["volume"]["claim"]["storageClassName"] = json!(volume.storage_class);
            Phase::Suspended
        } else {
            object["spec"]["expectImports"] = json!(["absent"]);
            Phase::Blocked
        };
        self.create_object(object);

        let run = self.namespace.get_run(name);
        run.wait_for_phase(initial_phase);

        let status = self.read_json(&format!("resources/run-{name}.json"))["status"].take();
        let patch = json!([{"op": "replace", "path": "/status", "value": status}]).to_string();
        self.namespace
            .run_kubectl(&["patch", "run", name, "--subresource=status", "--type=json", "-p", &patch])
            .expect_success();
        (run, status)
    }

    /// Returns a volume with the parked Run's files, with the substitutions applied to each text file.
    fn extract_volume(&self) -> Volume {
        let volume = Volume::new_local(self.namespace);
        let archive_path = get_fixture_path(self.version).join("parked-volume.tar.gz");
        let mut tar = Command::new("tar");
        tar.args(["-x", "--numeric-owner", "-f"]).arg(archive_path).arg("-C").arg(volume.path());
        run_checked(&mut tar, b"");

        for entry in walkdir::WalkDir::new(volume.path()).into_iter().map(Result::unwrap) {
            if entry.file_type().is_file()
                && let Ok(fixture_text) = fs::read_to_string(entry.path())
            {
                let text = self.apply_substitutions(&fixture_text);
                if text != fixture_text {
                    fs::write(entry.path(), text).unwrap();
                }
            }
        }
        volume
    }
}

fn assert_parked_run_resumes(version: &str) {
    let ns = Namespace::new_shared();
    let mut stored = StoredVersion::load(&ns, version);
    let volume = stored.extract_volume();
    let (run, _) = stored.create_run("parked", Some(&volume));
    let stored_commit = stored.lib.get_head_commit();
    let next_commit = stored.lib.commit_files(&[("later", "after the upgrade")]);

    run.resume();
    assert_eq!(run.run_shell("git log -1 --format=%s; git status --porcelain; cat draft"), "Work\n?? draft\ndraft");
    run.assert_import_at_commit("lib", &stored.lib, &stored_commit);

    run.run_shell("vitrine pull-base; git fetch");
    run.assert_import_at_commit("lib", &stored.lib, &next_commit);

    run.finish_workload();
    let work = run.wait_for_unpushed_work();
    assert_eq!(work.commits, 1);
    assert_eq!(work.files, 1);
    assert_eq!(run.fetch_kept_file(&stored.app, "draft"), "draft");
}

#[test]
fn parked_run_of_version_1_resumes() {
    assert_parked_run_resumes("v1");
}

#[test]
fn parked_run_of_version_2_resumes() {
    assert_parked_run_resumes("v2");
}

#[test]
fn finished_run_of_version_1_keeps_its_status() {
    let ns = Namespace::new_shared();
    let (run, mut stored_status) = StoredVersion::load(&ns, "v1").create_run("finished", None);
    stored_status.as_object_mut().unwrap().remove("conditions");

    assert_eq!(run.get_status().phase, Phase::Failed);
    assert_only_adds_fields(&stored_status, &run.get_object()["status"]);
}

#[test]
fn kept_work_of_version_2_can_be_fetched() {
    let ns = Namespace::new_shared();
    let mut stored = StoredVersion::load(&ns, "v2");
    stored.create_object(stored.read_json("kept-work-secret.json"));
    let (run, _) = stored.create_run("finished", None);

    assert_eq!(run.fetch_kept_file(&stored.app, "draft"), "draft");
}
