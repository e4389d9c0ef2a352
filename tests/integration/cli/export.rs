//! `repo add --export` and `import add --export`, and the arguments that those commands reject before using a cluster.

use serde_json::json;

use super::fixture::{CliEnvironment, list_item_names, run_vitrine};
use crate::support::{assert_contains, assert_not_contains};

fn generate_import_name(repo: &str, target: &str) -> String {
    let import = run_vitrine(&format!("import add {repo} {target} --export -o json")).expect_json();
    import["metadata"]["name"].as_str().unwrap().to_owned()
}

#[test]
fn concatenated_exported_manifests_pass_check() {
    let cli = CliEnvironment::new();
    let commands = [
        "repo add app https://git.example.com/app.git --push agent/* --export",
        "repo add lib git@git.example.com:lib.git --secret lib-git --export",
        "import add app lib --export",
        "run app --image busybox --expect-import lib --export -- true",
    ];

    let manifests = commands.map(|arguments| cli.run_vitrine(arguments).expect_success() + "\n");
    cli.write_file("m.yaml", manifests.concat());

    assert_eq!(cli.run_vitrine("check -f m.yaml").expect_success(), "valid: 2 Repos, 1 RepoImport, 1 Run");
}

#[test]
fn token_on_stdin_is_exported_as_secret_without_trailing_newline() {
    let arguments = "repo add lib https://example.com/lib --token-stdin --username robot -n team --export -o json";

    let output = CliEnvironment::new().run_vitrine_with_stdin(arguments, "token\r\n");

    assert_contains(&output.stderr, &["not encrypted"]);
    let list = output.expect_json();
    let secret = &list["items"][0];
    assert_eq!(secret["data"], json!({"username": "cm9ib3Q=", "password": "dG9rZW4="}));
    assert_eq!(secret["metadata"], json!({"name": "lib-git", "namespace": "team"}));
    assert_eq!(list["items"][1]["spec"]["secretRef"]["name"], "lib-git");
}

#[test]
fn invalid_or_insecure_credential_is_rejected_and_not_printed() {
    let cli = CliEnvironment::new();
    cli.write_file("id.pub", "ssh-ed25519 AAAA");

    for (arguments, stdin, expected_message) in [
        ("lib https://robot:hunter2@example.com/lib", "", "must not hold a password"),
        ("https://robot:hunter2@example.com/lib lib", "", "NAME comes before URL"),
        ("lib http://example.com/lib --token-stdin", "hunter2", "--insecure-http"),
        ("lib git@example.com:lib --token-stdin", "hunter2", "need an https:// URL"),
        ("lib https://example.com/lib --token-stdin", "\n", "on one line"),
        ("lib https://example.com/lib --token-stdin", "robot\nhunter2", "on one line"),
        ("lib git@example.com:lib --ssh-key id.pub", "", ".pub"),
    ] {
        let output = cli.run_vitrine_with_stdin(&format!("repo add {arguments} --export"), stdin).expect_exit_code(1);

        assert_contains(&output, &[expected_message]);
        assert_not_contains(&output, &["hunter2"]);
    }
}

#[test]
fn invalid_repo_name_is_rejected_with_suggestion() {
    let output =
        run_vitrine("repo add Billing_API https://git.example.com/acme/Billing_API.git --export").expect_exit_code(1);

    assert_contains(&output, &["try billing-api"]);
    assert_not_contains(&output, &["comes before"]);
}

#[test]
fn self_import_is_rejected() {
    assert_contains(&run_vitrine("import add app app").expect_exit_code(1), &["cannot import itself"]);
}

#[test]
fn repeated_target_gets_one_import() {
    let list = run_vitrine("import add app lib proto lib --export -o json").expect_json();

    assert_eq!(list_item_names(&list), ["app-lib", "app-proto"]);
}

#[test]
fn import_names_differ_if_hyphen_position_differs() {
    assert_eq!(generate_import_name("a", "b-c"), "a-b-c");
    assert_ne!(generate_import_name("a-b", "c"), "a-b-c");
}

#[test]
fn import_names_differ_after_truncation() {
    let long_repo_name = "x".repeat(250);

    assert_ne!(generate_import_name(&long_repo_name, "one"), generate_import_name(&long_repo_name, "two"));
}
