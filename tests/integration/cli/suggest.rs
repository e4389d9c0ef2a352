//! `vitrine import suggest`, which finds git dependencies in a clone and prints the imports that they need.

use super::fixture::{
    CliEnvironment, build_history_import_manifest, build_import_manifest, build_repo_manifest_with_url,
};
use crate::support::{assert_contains, assert_not_contains, build_git_command, run_checked};

const GITMODULES: &str = "[submodule \"a\"]\n\tpath = a\n\turl = ../submodule.git\n";

const PACKAGE_JSON: &str = r#"{
    "dependencies": {
        "a": "git+ssh://git@git.example.com:acme/npm.git#v1",
        "b": "^1.2",
        "c": "file:../c",
        "d": "git+https://bot:hunter2@git.example.com/acme/unregistered.git"
    },
    "devDependencies": {"e": "acme/short#main"}
}"#;

/// Has a byte order mark and CRLF line endings.
const REQUIREMENTS_TXT: &str = "\u{feff}\
    -e git+https://git.example.com/acme/pip.git@v2#egg=pip\r\n\
    # git+https://git.example.com/acme/unused\r\n";

const PYPROJECT_TOML: &str = r#"[project]
dependencies = ["a @ git+ssh://git@git.example.com/acme/pep.git@main ; python_version > '3'"]
[tool.uv.sources]
b = {git = "git@git.example.com:acme/granted"}
"#;

const CARGO_TOML: &str = r#"[package]
repository = "https://git.example.com/acme/unused"
[target.'cfg(unix)'.dependencies]
a = {git = "https://git.example.com/acme/cargo", rev = "1"}
"#;

const GO_MOD: &str = "module git.example.com/acme/app
require (
\tgit.example.com/acme/go/v2 v2.0.0 // indirect
\tgolang.org/x/net v0.1.0
\tgit.example.com/acme/unused-too v1.0.0
)
replace golang.org/x/net => git.example.com/acme/fork.git v0.1.1
";

/// The path and content of one file in each supported format, and of one malformed file.
const DEPENDENCY_FILES: [(&str, &str); 7] = [
    (".gitmodules", GITMODULES),
    ("web/package.json", PACKAGE_JSON),
    ("requirements-dev.txt", REQUIREMENTS_TXT),
    ("pyproject.toml", PYPROJECT_TOML),
    ("Cargo.toml", CARGO_TOML),
    ("go.mod", GO_MOD),
    ("broken/package.json", "{"),
];

/// Writes `DEPENDENCY_FILES` to the directory `clone`, and Repos for most of the dependencies to `m.yaml`.
/// `app` already imports `granted` with history, and `npm` without history.
fn create_project() -> CliEnvironment {
    let cli = CliEnvironment::new();
    for (path, content) in DEPENDENCY_FILES {
        cli.write_file(format!("clone/{path}"), content);
    }

    let mut manifests = String::new();
    for name in ["app", "submodule", "npm", "pip", "pep", "granted", "cargo", "go", "fork", "unused"] {
        manifests += &build_repo_manifest_with_url(name, &format!("https://git.example.com/acme/{name}.git"));
    }
    manifests += &build_repo_manifest_with_url("short", "git@github.com:acme/short.git");
    manifests += &build_import_manifest("app", "npm");
    manifests += &build_history_import_manifest("app", "granted");
    cli.write_file("m.yaml", manifests);
    cli
}

#[test]
fn suggest_outside_git_clone_fails() {
    let output = create_project().run_vitrine("import suggest app -C clone -f m.yaml").expect_exit_code(1);

    assert_contains(&output, &["is not a git clone"]);
}

#[test]
fn suggest_prints_command_for_each_registered_dependency_without_history_import() {
    let cli = create_project();
    run_checked(build_git_command(&cli.get_path("clone")).arg("init"), b"");

    let output = cli.run_vitrine("import suggest app -C clone/web -f m.yaml");

    let expected_notes = [
        "npm is named in web/package.json",
        "no Repo provides the full repository https://git.example.com/acme/unregistered.git",
        "warning: broken/package.json: cannot be parsed as JSON (line 1)",
        "the suggestions may be incomplete",
    ];
    assert_contains(&output.stderr, &expected_notes);
    assert_not_contains(&output.stderr, &["hunter2", "golang.org"]);

    let expected_targets = ["cargo", "fork", "go", "npm", "pep", "pip", "short", "submodule"];
    let expected_commands = expected_targets.map(|target| format!("vitrine import add app {target} --history"));
    assert_eq!(output.expect_success(), expected_commands.join("\n"));
}
