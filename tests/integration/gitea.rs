//! Submodules, git dependencies and Git LFS, with the real tools against a real Gitea, over HTTPS and SSH.

use serde_json::json;

use crate::{
    fixtures::build_add_submodule_script,
    harness::{HostRunner, RunningRun, Transport},
    support::{Gitea, LOOPBACK, LfsUser, assert_contains, wait_until},
};

/// Creates the package `pinned` for npm, pip and cargo. Each version prints `first`, and has no dependencies.
const CREATE_PACKAGE_SCRIPT: &str = r#"
    echo '{"name": "pinned", "version": "1.0.0"}' >package.json; echo 'console.log("first")' >index.js
    printf '[package]\nname = "pinned"\nversion = "1.0.0"\nedition = "2021"\n' >Cargo.toml
    mkdir src; echo 'pub const WORD: &str = "first";' >src/lib.rs
    printf '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n' >pyproject.toml
    cat >backend.py <<END
import zipfile
def build_wheel(directory, *_):
    with zipfile.ZipFile(directory + "/pinned-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("pinned.py", "print('first')")
        wheel.writestr("pinned-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: pinned\nVersion: 1.0\n")
        wheel.writestr("pinned-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("pinned-1.0.dist-info/RECORD", "")
    return "pinned-1.0-py3-none-any.whl"
END"#;

const TRACK_LFS_SCRIPT: &str = "git lfs track '*.bin' >/dev/null";

/// A Gitea with these private repositories:
///
/// - `app` has the LFS file `model.bin`, and the submodules `absolute` (`lib`) and `scp` (`package`).
/// - `lib` has the submodule `nested` (`inner`), with a relative URL.
/// - `inner` has the LFS file `inner.bin`.
/// - `package` has a package for each package manager.
/// - `secret` is imported without history.
struct GiteaFixture {
    gitea: Gitea,
    /// The commit of `package` that prints `first`. Its HEAD prints `second`.
    pinned_commit: String,
    secret_commit: String,
}

impl GiteaFixture {
    fn start() -> Self {
        let gitea = Gitea::start(LOOPBACK);
        let pinned_commit = gitea.create_repo("package", CREATE_PACKAGE_SCRIPT);
        gitea.commit_with_script("package", "sed -i s/first/second/ index.js backend.py src/lib.rs");

        let inner_commit = gitea.create_repo("inner", &format!("{TRACK_LFS_SCRIPT}; printf inner >inner.bin"));
        let lib_commit = gitea.create_repo("lib", &build_add_submodule_script("nested", "../inner.git", &inner_commit));
        let secret_commit = gitea.create_repo("secret", "echo secret >file");

        let app_script = [
            build_add_submodule_script("absolute", &gitea.get_repo_url("lib"), &lib_commit),
            build_add_submodule_script("scp", "git@127.0.0.1:acme/package", &pinned_commit),
            format!("{TRACK_LFS_SCRIPT}; printf model >model.bin"),
        ];
        gitea.create_repo("app", &app_script.concat());
        Self { gitea, pinned_commit, secret_commit }
    }

    fn register_repo(&self, runner: &HostRunner, name: &str, transport: Transport) {
        let url = transport.get_repo_url(&self.gitea, name);
        runner.write_private_repo(name, &url, self.gitea.build_secret(&url));
    }

    /// Returns a runner on which every repository is registered, and `app` imports all the others.
    fn create_runner(&self, transport: Transport, lfs_user: &LfsUser) -> HostRunner {
        let mut runner = HostRunner::new();
        runner.env.extend(lfs_user.get_env_vars());

        for name in ["app", "inner", "lib", "secret"] {
            self.register_repo(&runner, name, transport);
        }
        // The submodule's scp-style URL means SSH port 22. That matches an HTTPS Repo, but no SSH Repo on another port.
        self.register_repo(&runner, "package", Transport::Https);

        for name in ["package", "inner", "lib"] {
            runner.grant_import_with_history("app", name);
        }
        runner.grant_import("app", "secret");
        runner
    }
}

/// The scenarios share one Gitea, and run in order.
#[test]
fn private_submodules_dependencies_and_lfs_need_no_credential_in_run() {
    let fixture = GiteaFixture::start();

    for transport in Transport::ALL {
        eprintln!("--- transport {}", transport.scheme());
        let lfs_user = LfsUser::default();
        let runner = fixture.create_runner(transport, &lfs_user);
        let run = runner.start_run();

        assert_submodules_can_be_checked_out(&run);
        assert_package_managers_install_pinned_commit(&fixture, transport, &runner, &run);
        assert_import_without_history_cannot_be_fetched(&fixture, &run);
        assert_submodule_cannot_be_pushed(&run);
        assert_lfs_files_can_be_pulled_and_pushed(&fixture, transport, &run);
        assert_submodules_and_lfs_files_are_not_unpushed_work(&runner, run);
        assert_later_run_downloads_no_lfs_object(&fixture, transport, &runner);
    }

    assert_ref_flag_checks_out_pull_request_ref(&fixture);
}

fn assert_submodules_can_be_checked_out(run: &RunningRun) {
    assert_contains(&run.read_file("AGENTS.md"), &["`absolute`: can be fetched", "`scp`: can be fetched"]);

    run.run_shell("git submodule -q update --init --recursive").expect_success();

    assert_eq!(run.read_file("work/absolute/nested/inner.bin"), "inner");
    assert_eq!(run.read_file("work/scp/index.js"), "console.log(\"first\")\n");
}

fn assert_package_managers_install_pinned_commit(
    fixture: &GiteaFixture,
    transport: Transport,
    runner: &HostRunner,
    run: &RunningRun,
) {
    let url = transport.get_repo_url(&fixture.gitea, "package");
    let commit = &fixture.pinned_commit;
    let npm_script = format!(
        "echo {{}} >package.json
        npm install --silent --no-audit --cache cache git+{url}#{commit}
        node node_modules/pinned"
    );
    let pip_script = format!(
        "python3 -m pip install -q --no-index --no-cache-dir --target . git+{url}@{commit}
        python3 pinned.py"
    );
    let cargo_script = format!(
        r#"export CARGO_HOME=$PWD/home
        cargo init -q --vcs none --name user
        cargo add -q --git {url} --rev {commit} pinned
        echo 'fn main() {{ println!("{{}}", pinned::WORD) }}' >src/main.rs
        cargo run -q --target-dir target"#
    );

    let projects_directory = runner.get_path("projects").display().to_string();
    for script in [npm_script, pip_script, cargo_script] {
        let enter_new_project = format!("mkdir -p {projects_directory}; cd $(mktemp -dp {projects_directory})");
        assert_eq!(run.run_shell(&format!("{enter_new_project}; {script}")).expect_success(), "first", "{script}");
    }
}

fn assert_import_without_history_cannot_be_fetched(fixture: &GiteaFixture, run: &RunningRun) {
    let commit = &fixture.secret_commit;
    for transport in Transport::ALL {
        let url = transport.get_repo_url(&fixture.gitea, "secret");
        let output = run.run_shell(&format!("git fetch {url} {commit}")).expect_failure();
        assert_contains(&output, &["vitrine import add app secret --history"]);
    }

    run.run_shell(&format!("git fetch origin {commit}")).expect_failure();
}

fn assert_submodule_cannot_be_pushed(run: &RunningRun) {
    let output = run.run_shell("git -C absolute push origin HEAD:refs/heads/agent/x").expect_failure();
    assert_contains(&output, &["only to its own Repo"]);
}

/// Creates the branch `agent/<scheme>`.
fn assert_lfs_files_can_be_pulled_and_pushed(fixture: &GiteaFixture, transport: Transport, run: &RunningRun) {
    run.run_shell("git lfs pull").expect_success();
    assert_eq!(run.read_file("work/model.bin"), "model");

    let scheme = transport.scheme();
    run.run_shell(&format!("printf {scheme} >new.bin; git add new.bin; git commit -qm new")).expect_success();
    run.run_shell(&format!("git push -q origin HEAD:refs/heads/agent/{scheme}")).expect_success();
    assert_eq!(fixture.gitea.run_in_clone("app", &format!("git checkout -q agent/{scheme}; cat new.bin")), scheme);
}

fn assert_submodules_and_lfs_files_are_not_unpushed_work(runner: &HostRunner, run: RunningRun) {
    // A new mtime makes the scanner read the files.
    run.run_shell("touch model.bin absolute/nested/inner.bin").expect_success();

    drop(run);

    assert!(!runner.get_run_dir().exists(), "the clone was retained although it has no unpushed work");
}

fn assert_later_run_downloads_no_lfs_object(fixture: &GiteaFixture, transport: Transport, runner: &HostRunner) {
    let download_count = fixture.gitea.count_lfs_downloads();
    assert_ne!(download_count, 0);
    let url = transport.get_repo_url(&fixture.gitea, "app");
    runner.write_repo_manifest("app", json!({"url": url, "secretRef": {"name": "app-git"}, "lfs": true}));

    assert_eq!(runner.run_workload("cat model.bin").expect_success(), "model");

    assert_eq!(fixture.gitea.count_lfs_downloads(), download_count);
}

fn assert_ref_flag_checks_out_pull_request_ref(fixture: &GiteaFixture) {
    let mut runner = HostRunner::new();
    fixture.register_repo(&runner, "app", Transport::Https);
    let pull_request = json!({"head": "agent/ssh", "base": "main", "title": "Change"});
    fixture.gitea.post_as_owner("repos/acme/app/pulls", pull_request);
    let head_commit = fixture.gitea.run_in_clone("app", "git rev-parse origin/agent/ssh");
    wait_until("Gitea to create the pull request's ref", || {
        runner.run_workload("git ls-remote origin").expect_success().contains("refs/pull/1/head")
    });

    runner.add_flag("--ref=refs/pull/1/head");

    assert_eq!(runner.run_workload("git rev-parse HEAD").expect_success(), head_commit);
}
