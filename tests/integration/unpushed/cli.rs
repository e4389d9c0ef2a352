//! `vitrine diff` and `vitrine fetch`, against a mock of the Kubernetes API that serves one Run and its Secret.

use std::{
    fs,
    net::SocketAddr,
    path::Path,
    process::Command,
    sync::{Arc, Mutex},
};

use aws_lc_rs::digest::{SHA256, digest};
use axum::{
    Router,
    http::{StatusCode, Uri},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;
use vitrine::{unpushed::WorkBundle, util::hash::encode_hex};

use super::{
    fixture::{Checkpoint, Fixture, PlainClone, create_runner},
    scenarios::{CORRUPTION_SETUP_SCRIPT, create_legacy_bundle, start_with_lfs, start_with_submodule},
};
use crate::{
    harness::{CommandOutput, VITRINE_BINARY},
    support::{
        LOOPBACK, LfsUser, ReservedPort, ServerHandle, assert_contains, assert_not_contains, build_git_command,
        decode_output, isolate_git_env, run_checked,
    },
};

#[derive(Default)]
struct MockObjects {
    /// The Run's status for each request in turn. The last one is repeated.
    statuses: Vec<Value>,
    secret_content: Vec<u8>,
}

struct MockApi {
    objects: Arc<Mutex<MockObjects>>,
    home: TempDir,
    _server: ServerHandle,
    _port: ReservedPort,
}

fn serve_object(objects: &mut MockObjects, path: &str) -> (StatusCode, String) {
    let object = if path.ends_with("/runs/r") {
        let status = if objects.statuses.len() > 1 { objects.statuses.remove(0) } else { objects.statuses[0].clone() };
        let spec = json!({"repoRef": {"name": "app"}, "template": {}});
        json!({
            "apiVersion": "vitrine.dev/v1alpha1",
            "kind": "Run",
            "metadata": {"name": "r"},
            "spec": spec,
            "status": status,
        })
    } else if path.ends_with("/secrets/current") {
        let data = json!({"part": BASE64_STANDARD.encode(&objects.secret_content)});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "current"}, "data": data})
    } else {
        let status = json!({"status": "Failure", "reason": "NotFound", "message": "not found", "code": 404});
        return (StatusCode::NOT_FOUND, status.to_string());
    };
    (StatusCode::OK, object.to_string())
}

impl MockApi {
    fn start() -> Self {
        let objects =
            Arc::new(Mutex::new(MockObjects { statuses: vec![json!({"phase": "Running"})], ..MockObjects::default() }));
        let shared_objects = objects.clone();
        let router = Router::new().fallback(move |uri: Uri| {
            let response = serve_object(&mut shared_objects.lock().unwrap(), uri.path());
            async move { response }
        });
        let port = ReservedPort::reserve(SocketAddr::new(LOOPBACK, 0));

        let home = TempDir::new().unwrap();
        let kubeconfig = json!({
            "current-context": "mock",
            "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
            "clusters": [{"name": "mock", "cluster": {"server": format!("http://{}", port.address())}}],
        });
        fs::write(home.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();

        Self { objects, home, _server: ServerHandle::start(&port, None, router), _port: port }
    }

    fn from_checkpoint(checkpoint: &Checkpoint) -> Self {
        let api = Self::start();
        api.store_checkpoint(checkpoint);
        api
    }

    /// Makes `checkpoint` the latest checkpoint of the running Run `r`.
    fn store_checkpoint(&self, checkpoint: &Checkpoint) {
        let WorkBundle { bundle, patch, base } = checkpoint.work_bundle.as_ref().unwrap();
        let secret_content = [bundle.as_slice(), patch].concat();
        let mut summary = json!(checkpoint.summary);
        summary["kept"] = json!({
            "secrets": ["current"],
            "bundleBytes": bundle.len(),
            "patchBytes": patch.len(),
            "base": base,
            "sha256": encode_hex(digest(&SHA256, &secret_content).as_ref()),
            "time": "2030-01-02T03:04:05Z",
        });

        let statuses = vec![json!({"phase": "Running", "unpushedWork": summary})];
        *self.objects.lock().unwrap() = MockObjects { statuses, secret_content };
    }

    fn run_in_directory(&self, directory: &Path, arguments: &str) -> CommandOutput {
        let mut command = Command::new(VITRINE_BINARY);
        isolate_git_env(&mut command).args(arguments.split(' ')).current_dir(directory).env("HOME", self.home.path());
        for variable in ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"] {
            command.env_remove(variable);
        }
        CommandOutput::capture(command.arg("--kubeconfig").arg(self.home.path().join("kubeconfig")))
    }

    fn run_without_clone(&self, arguments: &str) -> CommandOutput {
        self.run_in_directory(self.home.path(), arguments)
    }
}

#[test]
fn diff_reports_missing_checkpoint_of_running_run() {
    assert_contains(&MockApi::start().run_without_clone("diff r").expect_failure(), &["no checkpoint has been taken"]);
}

#[test]
fn diff_shows_time_of_checkpoint() {
    let api = MockApi::from_checkpoint(&Fixture::from_script("echo edit >README").take_checkpoint());
    assert_contains(&api.run_without_clone("diff r").stderr, &["stored at 2030-01-02T03:04:05Z"]);
}

/// Returns the Run's current status, edited to name a Secret that does not exist.
fn build_outdated_status(api: &MockApi) -> Value {
    let mut status = api.objects.lock().unwrap().statuses[0].clone();
    status["unpushedWork"]["kept"]["secrets"] = json!(["deleted"]);
    status
}

#[test]
fn diff_reads_run_again_if_secrets_were_replaced() {
    let api = MockApi::from_checkpoint(&Fixture::from_script("echo edit >README").take_checkpoint());
    let outdated_status = build_outdated_status(&api);
    api.objects.lock().unwrap().statuses.insert(0, outdated_status);

    assert_contains(&api.run_without_clone("diff r").expect_success(), &["+edit"]);
}

#[test]
fn diff_fails_if_secrets_are_missing() {
    let api = MockApi::from_checkpoint(&Fixture::from_script("echo edit >README").take_checkpoint());
    let outdated_status = build_outdated_status(&api);
    api.objects.lock().unwrap().statuses = vec![outdated_status];

    assert_contains(&api.run_without_clone("diff r").expect_failure(), &["do not exist"]);
}

#[test]
fn diff_prints_binary_content_only_with_flag() {
    let fixture = Fixture::from_script("printf 'a\\0b' >binary; echo edit >src/a");
    let api = MockApi::from_checkpoint(&fixture.take_checkpoint());
    let patch = api.run_without_clone("diff r").expect_success();
    assert_contains(&patch, &["Binary files a/binary b/binary differ", "+edit"]);
    assert_not_contains(&patch, &["GIT binary patch", "literal"]);

    let clone = PlainClone::new(&fixture.runner.app_upstream);
    let binary_patch = api.run_without_clone("diff r --binary").expect_success() + "\n";
    run_checked(build_git_command(clone.path()).arg("apply"), binary_patch.as_bytes());
    assert_eq!(fs::read(clone.path().join("binary")).unwrap(), b"a\0b");
}

#[test]
fn diff_needs_clone_only_for_large_binary_content() {
    let fixture = Fixture::from_script("write_random binary 1500000; echo edit >src/a");
    let api = MockApi::from_checkpoint(&fixture.take_checkpoint());
    assert_contains(&api.run_without_clone("diff r").expect_success(), &["+edit"]);
    assert_contains(&api.run_without_clone("diff r --binary").expect_failure(), &["in a clone"]);

    let clone = PlainClone::new(&fixture.runner.app_upstream);
    assert_contains(&api.run_in_directory(clone.path(), "diff r --binary").expect_success(), &["GIT binary patch"]);
}

#[test]
fn diff_stat_counts_lines_of_each_file() {
    let fixture = Fixture::from_script(
        "printf 'a\\0b' >binary; printf -- '-- x\\n++ y\\n' >README; git mv src/a src/c; echo x >\"$(printf 'a b\\033')\"",
    );
    let stat = MockApi::from_checkpoint(&fixture.take_checkpoint()).run_without_clone("diff r --stat").expect_success();
    let expected = [
        "README         | 3 ++-",
        "\"a b\\033\"      | 1 +",
        "binary         | Bin",
        "src/a => src/c | 0",
        "4 files changed, 3 insertions(+), 1 deletion(-)",
    ];
    assert_eq!(stat.lines().map(str::trim).collect::<Vec<_>>(), expected);
}

#[test]
fn fetch_replaces_uncommitted_changes_of_earlier_checkpoint() {
    let fixture = Fixture::from_script("commit_file one; echo first >README");
    let api = MockApi::from_checkpoint(&fixture.take_checkpoint());
    let clone = PlainClone::new(&fixture.runner.app_upstream);
    api.run_in_directory(clone.path(), "fetch r").expect_success();

    fixture.run_script("commit_file two; echo second >README");
    api.store_checkpoint(&fixture.take_checkpoint());
    assert_eq!(api.run_in_directory(clone.path(), "fetch r").expect_success(), "vitrine/r");
    assert_eq!(clone.run_git(&["show", "vitrine/r:README"]), "second");
}

#[test]
fn fetch_drops_commit_of_user_only_with_force() {
    let fixture = Fixture::from_script("echo edit >README");
    let api = MockApi::from_checkpoint(&fixture.take_checkpoint());
    let clone = PlainClone::new(&fixture.runner.app_upstream);
    clone.run_git(&["commit", "--allow-empty", "-m", "Uncommitted changes"]);
    clone.run_git(&["branch", "vitrine/r"]);
    assert_contains(&api.run_in_directory(clone.path(), "fetch r").expect_failure(), &["--force"]);
    api.run_in_directory(clone.path(), "fetch r --force").expect_success();
}

#[test]
fn fetched_lfs_files_check_out_clean() {
    let lfs_user = LfsUser::default();
    let fixture = start_with_lfs(&lfs_user);
    fixture.run_script("commit_file committed.bin; echo untracked >untracked.bin");
    let clone = PlainClone::new(&fixture.runner.app_upstream);
    MockApi::from_checkpoint(&fixture.take_checkpoint()).run_in_directory(clone.path(), "fetch r").expect_success();

    let run_git = |arguments: &[&str]| {
        decode_output(&run_checked(build_git_command(clone.path()).envs(lfs_user.get_env_vars()).args(arguments), b""))
    };
    run_git(&["switch", "vitrine/r"]);
    let contents = ["committed.bin", "untracked.bin"].map(|name| fs::read_to_string(clone.path().join(name)).unwrap());
    assert_eq!(contents, ["committed.bin\n", "untracked\n"]);
    assert_eq!(run_git(&["status", "--short"]), "");
    run_git(&["switch", "main"]);
}

#[test]
fn fetch_puts_submodule_commit_in_submodule_once_it_is_checked_out() {
    let fixture = start_with_submodule();
    let commit =
        fixture.run_script("(cd lib; commit_file fix); git commit -qam bump; push_head; git rev-parse HEAD:lib");
    let api = MockApi::from_checkpoint(&fixture.take_checkpoint());
    let clone = PlainClone::new(&fixture.runner.app_upstream);
    assert_contains(&api.run_in_directory(clone.path(), "fetch r").stderr, &["not fetched: the work in `lib`"]);

    clone.run_git(&["-c", "protocol.file.allow=always", "submodule", "update", "--init"]);
    assert_eq!(api.run_in_directory(&clone.path().join("src"), "fetch r").expect_success(), "vitrine/r (in lib)");
    assert_eq!(clone.run_git(&["-C", "lib", "rev-parse", "vitrine/r"]), commit);
}

#[test]
fn fetch_creates_branch_for_new_nested_repository() {
    let fixture = Fixture::from_script("git init -q tool; cd tool; commit_file main.c");
    let api = MockApi::from_checkpoint(&fixture.take_checkpoint());
    assert_contains(&api.run_without_clone("diff r").stderr, &["also kept: repository `tool`"]);

    let clone = PlainClone::new(&fixture.runner.app_upstream);
    assert_eq!(api.run_in_directory(clone.path(), "fetch r").expect_success(), "vitrine/r+repository-tool");
    assert_eq!(clone.run_git(&["show", "vitrine/r+repository-tool:main.c"]), "main.c");
}

#[test]
fn diff_and_fetch_read_work_of_version_0_2_0() {
    let fixture = Fixture::start(create_runner());
    let bundle = create_legacy_bundle(&fixture);
    let patch = fixture.run_script("git diff --binary origin/main") + "\n";
    let work_bundle =
        WorkBundle { bundle, patch: lz4_flex::block::compress_prepend_size(patch.as_bytes()), base: None };
    let api = MockApi::from_checkpoint(&Checkpoint { summary: fixture.scan().summary, work_bundle: Some(work_bundle) });
    assert_eq!(api.run_without_clone("diff r").expect_success(), patch.trim());

    let clone = PlainClone::new(&fixture.runner.app_upstream);
    let branches = api.run_in_directory(clone.path(), "fetch r").expect_success();
    assert_eq!(branches, "vitrine/r\nvitrine/r+side\nvitrine/r+tags-v1\nvitrine/r+stash-0");
}

#[test]
fn fetch_creates_branches_for_checkpoint_before_corruption() {
    for script in [
        "rm -f .git/objects/$(git rev-parse side:on-side | sed 's|..|&/|')",
        "rm -f .git/objects/$(git rev-parse side | sed 's|..|&/|')",
        ": >.git/refs/heads/side",
        "rm -rf .git/objects/*",
    ] {
        let fixture = Fixture::from_script(CORRUPTION_SETUP_SCRIPT);
        let intact = fixture.take_checkpoint();
        fixture.run_script(&format!("echo later >README; {script}"));
        let api = MockApi::from_checkpoint(&fixture.take_next_checkpoint(&intact));

        let clone = PlainClone::new(&fixture.runner.app_upstream);
        api.run_in_directory(clone.path(), "fetch r").expect_success();
        assert_eq!(clone.run_git(&["show", "vitrine/r:README"]), "later", "{script}");
        assert_eq!(clone.run_git(&["show", "vitrine/r+before-damage-1+side:on-side"]), "on-side", "{script}");
    }
}

#[test]
fn fetch_creates_branches_for_checkpoint_before_each_corruption() {
    let fixture = Fixture::from_script(CORRUPTION_SETUP_SCRIPT);
    let mut checkpoint = fixture.take_checkpoint();
    for script in [
        ": >.git/refs/heads/side; git checkout -qb other; commit_file on-other; git checkout -q main",
        ": >.git/refs/heads/other",
    ] {
        fixture.run_script(script);
        checkpoint = fixture.take_next_checkpoint(&checkpoint);
    }

    let clone = PlainClone::new(&fixture.runner.app_upstream);
    MockApi::from_checkpoint(&checkpoint).run_in_directory(clone.path(), "fetch r").expect_success();
    assert_eq!(clone.run_git(&["show", "vitrine/r+before-damage-1+other:on-other"]), "on-other");
    assert_eq!(clone.run_git(&["show", "vitrine/r+before-damage-2+side:on-side"]), "on-side");
}
