//! Git LFS with the real git-lfs client. The server is a mock, because Gitea cannot be made to return these errors.

use std::fs;

use serde_json::json;

use crate::{
    harness::{HostRunner, PrivateApp},
    support::{
        BatchError, GitServer, LOOPBACK, LfsStore, LfsUser, Upstream, assert_contains, assert_not_contains,
        generate_random_bytes,
    },
};

const LFS_ATTRIBUTES: &str = "*.bin filter=lfs diff=lfs merge=lfs -text\n";

/// Commits the LFS file `b.bin` with the content `two`, and pushes the commit to `agent/x`.
const PUSH_NEW_OBJECT_SCRIPT: &str =
    "printf two >b.bin; git add .; git commit -qm lfs; git push -q origin HEAD:refs/heads/agent/x";

/// The Repo `app` has the LFS file `a.bin`, with the content `one`. The objects are on a separate host, `store`.
struct LfsFixture {
    runner: HostRunner,
    server: GitServer,
    app_upstream: Upstream,
    store: LfsStore,
    _lfs_user: LfsUser,
}

impl LfsFixture {
    fn start() -> Self {
        let store = LfsStore::start(LOOPBACK);
        let app = PrivateApp::start();
        let mut secret = app.build_secret(PrivateApp::TOKEN);
        secret["ca.crt"] = json!(app.server.get_ca_pem() + &store.ca_pem);

        let PrivateApp { mut runner, server, upstream: app_upstream } = app;
        server.update_config(|config| config.lfs = Some(store.state.clone()));
        app_upstream.commit_files(&[(".gitattributes", LFS_ATTRIBUTES), ("a.bin", &store.add_object(b"one"))]);
        runner.write_secret_manifest("app-git", secret);

        let lfs_user = LfsUser::default();
        runner.env.extend(lfs_user.get_env_vars());
        Self { runner, server, app_upstream, store, _lfs_user: lfs_user }
    }

    /// Registers the server's repository `name` as a Repo with `lfs: true`.
    fn register_lfs_repo(&self, name: &str) -> Upstream {
        let spec = json!({"url": self.server.get_repo_url(name), "secretRef": {"name": "app-git"}, "lfs": true});
        self.runner.write_repo_manifest(name, spec);
        self.server.get_or_create_repo(name)
    }

    /// Creates the import `lib`, with `lfs: true` and with `LFS_ATTRIBUTES` committed.
    fn create_lfs_import(&self) -> Upstream {
        let lib = self.register_lfs_repo("lib");
        lib.commit_files(&[(".gitattributes", LFS_ATTRIBUTES)]);
        self.runner.grant_import("app", "lib");
        lib
    }

    /// Completes a Run that downloads `a.bin` and uploads `b.bin`. The first link of each transfer has expired.
    fn run_download_and_upload(&self) {
        let run = self.runner.start_run();
        for script in ["git lfs pull", PUSH_NEW_OBJECT_SCRIPT] {
            self.expire_next_link();
            run.run_shell(script).expect_success();
        }
    }

    fn expire_next_link(&self) {
        self.store.state.lock().expired_link_count = 1;
    }

    fn count_object_requests(&self) -> usize {
        self.store.state.lock().requests.len()
    }
}

#[test]
fn launch_leaves_pointers_and_lists_them_in_context_file() {
    let fixture = LfsFixture::start();

    let run = fixture.runner.start_run();

    assert_eq!(run.read_file("work/a.bin"), LfsStore::format_pointer(b"one"));
    assert_eq!(fixture.count_object_requests(), 0);
    assert_contains(&run.read_file("AGENTS.md"), &["`git lfs pull` gets their content: `a.bin`"]);
}

#[test]
fn download_retries_expired_link() {
    let fixture = LfsFixture::start();
    let run = fixture.runner.start_run();
    fixture.expire_next_link();

    run.run_shell("git lfs pull").expect_success();

    assert_eq!(run.read_file("work/a.bin"), "one");
    assert_eq!(run.run_shell("git status --short").expect_success(), "");
}

#[test]
fn upload_retries_expired_link_and_verifies_object() {
    let fixture = LfsFixture::start();
    let run = fixture.runner.start_run();
    fixture.expire_next_link();

    run.run_shell(PUSH_NEW_OBJECT_SCRIPT).expect_success();

    let oid = LfsStore::compute_oid(b"two");
    let store_state = fixture.store.state.lock();
    assert_eq!(store_state.objects[&oid], b"two");
    assert_eq!(store_state.verified_oids, [oid]);
}

#[test]
fn later_run_reads_downloaded_and_uploaded_objects_from_cache() {
    let fixture = LfsFixture::start();
    fixture.run_download_and_upload();
    let request_count = fixture.count_object_requests();

    let contents = fixture.runner.run_workload("git checkout -q agent/x; git lfs pull >&2; cat a.bin b.bin");

    assert_eq!(contents.expect_success(), "onetwo");
    assert_eq!(fixture.count_object_requests(), request_count);
}

#[test]
fn object_host_never_receives_credential_of_repo() {
    let fixture = LfsFixture::start();

    fixture.run_download_and_upload();

    // The Repo uses Basic authentication, and each link has its own bearer token.
    let requests = fixture.store.state.lock().requests.clone();
    assert!(!requests.is_empty());
    for (method, authorization) in requests {
        assert!(authorization.starts_with("Bearer "), "{method} had the header value `{authorization}`");
    }
}

#[test]
fn missing_or_corrupt_object_fails_only_its_own_download() {
    let fixture = LfsFixture::start();
    fixture.app_upstream.commit_files(&[
        ("missing.bin", &LfsStore::format_pointer(b"missing")),
        ("corrupt.bin", &LfsStore::format_pointer(b"right")),
    ]);
    fixture.store.state.lock().objects.insert(LfsStore::compute_oid(b"right"), b"wrong".into());
    let run = fixture.runner.start_run();

    let output = run.run_shell("git lfs pull").expect_failure();

    assert_contains(&output, &["404: Object does not exist", "size and digest"]);
    assert_eq!(run.read_file("work/a.bin"), "one");
    assert_eq!(run.read_file("work/corrupt.bin"), LfsStore::format_pointer(b"right"));
}

#[test]
fn exceeded_lfs_quota_fails_push_with_server_message() {
    let fixture = LfsFixture::start();
    let run = fixture.runner.start_run();
    fixture.store.state.lock().batch_error =
        Some(BatchError { status: 403, message: "This repository exceeded its LFS budget" });

    let output = run.run_shell(PUSH_NEW_OBJECT_SCRIPT).expect_failure();

    assert_contains(&output, &["is used up", "exceeded its LFS budget"]);
    assert_eq!(fixture.app_upstream.resolve_revision("agent/x"), None);
}

#[test]
fn read_only_run_cannot_upload() {
    let mut fixture = LfsFixture::start();
    fixture.runner.add_flag("--read-only");
    let run = fixture.runner.start_run();
    run.run_shell("printf two >b.bin; git add .; git commit -qm b").expect_success();

    let output = run.run_shell("git lfs push origin HEAD").expect_failure();

    assert_contains(&output, &["read-only"]);
    assert_eq!(fixture.count_object_requests(), 0);
}

#[test]
fn url_from_lfsconfig_gets_no_credential() {
    let fixture = LfsFixture::start();
    let other_server = GitServer::start_http(LOOPBACK);
    let run = fixture.runner.start_run();
    let lfs_url = format!("{}/info/lfs", other_server.get_repo_url("app"));

    run.run_shell(&format!("git config -f .lfsconfig lfs.url {lfs_url}; git lfs pull")).expect_failure();

    assert!(other_server.list_requests().iter().all(|request| request.authorization.is_none()));
}

#[test]
fn lfs_enabled_repo_has_content_after_launch() {
    let fixture = LfsFixture::start();
    fixture.register_lfs_repo("app");
    let lib = fixture.create_lfs_import();

    // The server accepts at most 100 objects in one batch request.
    let mut builder = lib.begin_commit();
    for index in 0..150 {
        let pointer = fixture.store.add_object(index.to_string().as_bytes());
        builder = builder.with_file(format!("many/{index}.bin"), pointer);
    }
    let large_content = generate_random_bytes(1, 3_000_000);
    builder.with_file("large.bin", fixture.store.add_object(&large_content)).commit();

    let run = fixture.runner.start_run();

    assert_eq!(run.read_file("work/a.bin"), "one");
    assert_eq!(run.run_shell("git status --short").expect_success(), "");
    assert_eq!(run.read_file("imports/lib/many/149.bin"), "149");
    assert!(fs::read(run.get_import_path("lib").join("large.bin")).unwrap() == large_content);
}

#[test]
fn lfs_enabled_repo_has_new_content_after_refresh() {
    let fixture = LfsFixture::start();
    fixture.register_lfs_repo("app");
    let lib = fixture.create_lfs_import();
    lib.commit_files(&[("data.bin", &fixture.store.add_object(b"old data"))]);
    let run = fixture.runner.start_run();

    fixture.app_upstream.commit_files(&[("a.bin", &fixture.store.add_object(b"two"))]);
    lib.commit_files(&[("data.bin", &fixture.store.add_object(b"new data"))]);
    run.run_pull_base();

    assert_eq!(run.read_file("work/a.bin"), "two");
    assert_eq!(run.read_file("imports/lib/data.bin"), "new data");
}

#[test]
fn pointer_is_replaced_only_after_attributes_assign_lfs_filter() {
    let fixture = LfsFixture::start();
    let lib = fixture.create_lfs_import();
    let pointer = fixture.store.add_object(b"content");
    lib.commit_files(&[("sample", &pointer)]);

    let run = fixture.runner.start_run();
    assert_eq!(run.read_file("imports/lib/sample"), pointer);

    lib.commit_files(&[(".gitattributes", &format!("{LFS_ATTRIBUTES}sample filter=lfs\n"))]);
    run.run_pull_base();
    assert_eq!(run.read_file("imports/lib/sample"), "content");
}

#[test]
fn missing_lfs_object_refuses_run() {
    let fixture = LfsFixture::start();
    fixture.register_lfs_repo("app");
    fixture.app_upstream.commit_files(&[("missing.bin", &LfsStore::format_pointer(b"missing"))]);

    assert_contains(&fixture.runner.run_expecting_refusal(), &["LfsObjectMissing", "`missing.bin`"]);
}

#[test]
fn lfs_object_over_size_limit_refuses_run_without_download() {
    let mut fixture = LfsFixture::start();
    fixture.register_lfs_repo("app");
    // This Run caches `a.bin`, so any later request would be for `large.bin`.
    fixture.runner.run_workload("true").expect_success();
    let request_count = fixture.count_object_requests();
    fixture
        .app_upstream
        .commit_files(&[("large.bin", &fixture.store.add_object(&generate_random_bytes(1, 2_000_000)))]);

    for limit_flag in ["--max-snapshot-bytes", "--max-fetch-bytes"] {
        fixture.runner.flags = vec![format!("{limit_flag}=1Mi")];
        assert_contains(&fixture.runner.run_expecting_refusal(), &["LimitExceeded", limit_flag]);
    }

    assert_eq!(fixture.count_object_requests(), request_count);
}

#[test]
fn pull_base_leaves_lfs_pointers_unresolved() {
    let fixture = LfsFixture::start();
    let run = fixture.runner.start_run();
    let pointer = LfsStore::format_pointer(b"missing");
    fixture.app_upstream.commit_files(&[("a.bin", &pointer), ("text", "new")]);

    assert_eq!(run.run_pull_base()["base"]["state"], "merged");

    assert_eq!(run.read_file("work/a.bin"), pointer);
    assert_eq!(run.run_shell("git status --short").expect_success(), "");
    assert_not_contains(&run.read_file("DIGEST.md"), &["work/ is unchanged"]);
}
