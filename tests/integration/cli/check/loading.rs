//! The file formats, encodings and sources that the manifest loader accepts.

use serde_json::{Value, json};
use vitrine::manifests::ManifestSet;

use super::fixture::{VALID_SUMMARY, build_app_and_lib_manifests, build_repo_with_secret, run_check};
use crate::{
    cli::fixture::{
        CliEnvironment, build_import_manifest, build_repo_manifest, build_repo_manifest_with_url, run_vitrine,
    },
    harness::CommandOutput,
    support::assert_contains,
};

/// YAML documents that the loader must skip: an empty one, Helm values, a patch, another API's `Run`, an unused Secret.
const UNRELATED_DOCUMENTS: &str = "---
# nothing
---
replicas: 3
---
- op: add
---
apiVersion: tekton.dev/v1alpha1
kind: Run
---
apiVersion: v1
kind: Secret
metadata: {name: unused}
data: {key: '${SUBSTITUTED}'}
";

/// Returns `list` as `kubectl get -o yaml` would print it, with status and server-generated metadata.
fn format_as_kubectl_output(mut list: Value) -> String {
    for item in list["items"].as_array_mut().unwrap() {
        item["status"] = json!({"observedGeneration": 1, "fromALaterRelease": true});
        item["metadata"]["creationTimestamp"] = json!("2025-01-01T00:00:00Z");
        item["metadata"]["resourceVersion"] = json!("42");
        item["metadata"]["namespace"] = json!("team");
        item["metadata"]["finalizers"] = json!(["vitrine.dev/importers"]);
    }
    serde_saphyr::to_string(&list).unwrap()
}

#[test]
fn check_accepts_each_manifest_format_and_encoding() {
    let yaml = build_app_and_lib_manifests();
    let yaml_with_bom = format!("\u{feff}{yaml}");
    let objects: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});

    let cases: [(&str, Vec<u8>); 10] = [
        ("YAML documents", yaml.clone().into()),
        ("CRLF", yaml.replace('\n', "\r\n").into()),
        ("byte order mark", yaml_with_bom.clone().into()),
        ("UTF-16", yaml_with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("unrelated documents", format!("{yaml}{UNRELATED_DOCUMENTS}").into()),
        ("null field", yaml.replace("  url:", "  push:\n  url:").into()),
        ("identical duplicates", yaml.repeat(2).into()),
        ("JSON list", list.to_string().into()),
        ("JSON with tabs", format!("{list:#}").replace("  ", "\t").into()),
        ("kubectl get -o yaml", format_as_kubectl_output(list).into()),
    ];

    for (label, content) in cases {
        let output = run_check(content);
        assert_eq!(output.exit_code, 0, "{label}: {}", output.join_streams());
        assert_eq!(output.stdout, VALID_SUMMARY, "{label}");
    }
}

#[test]
fn check_reads_directories_recursively_and_stdin() {
    let cli = CliEnvironment::new();
    cli.write_file("tree/a/app.yml", build_repo_manifest("app"));
    cli.write_file("tree/b/c/lib.YAML", build_repo_manifest("lib"));
    // The loader must skip these files, which are not valid YAML.
    cli.write_file("tree/README.md", "a: b: c");
    cli.write_file("tree/.github/broken.yaml", "a: b: c");

    let output = cli.run_vitrine_with_stdin("check -f tree -f -", &build_import_manifest("app", "lib"));

    assert_eq!(output.expect_success(), VALID_SUMMARY);
}

#[test]
fn check_fails_for_empty_file() {
    assert_contains(&run_check("").expect_exit_code(1), &["no Repo, RepoImport or Run"]);
}

#[test]
fn check_fails_for_missing_file() {
    assert_contains(&run_vitrine("check -f absent.yaml").expect_exit_code(1), &["cannot read absent.yaml"]);
}

#[test]
fn loader_decodes_secret_data_and_prefers_string_data() {
    let cli = CliEnvironment::new();
    let secret_fields = "data: {username: b2xk, password: \"dG9r\\nZW4=\"}\nstringData: {username: new}";
    let path = cli.write_file("m.yaml", build_repo_with_secret(secret_fields));

    let manifests = ManifestSet::read(&[path], None).unwrap().into_namespaces().remove("default").unwrap();

    let secret = &manifests.cluster_wide.secrets[&(manifests.namespace.clone(), "git".to_owned())];
    let data = secret.get_current().data.unwrap();
    assert_eq!(data["username"].0, b"new");
    assert_eq!(data["password"].0, b"token");
}

#[test]
fn loader_resolves_local_url_relative_to_manifest_file() {
    let cli = CliEnvironment::new();
    let path = cli.write_file("deep/m.yaml", build_repo_manifest_with_url("lib", "./lib.git"));

    let manifests = ManifestSet::read(&[path], None).unwrap().into_namespaces().remove("default").unwrap();

    assert_eq!(manifests.repos["lib"].spec.url, cli.get_path("deep/lib.git").to_str().unwrap());
}

#[test]
fn check_with_host_flag_accepts_local_url() {
    let cli = CliEnvironment::new();
    let app = build_repo_with_secret("data: {password: \"dG9r\\nZW4=\"}");
    cli.write_file("deep/m.yaml", app + &build_repo_manifest_with_url("lib", "./lib.git"));

    assert_eq!(cli.run_vitrine("check --host -f deep").expect_success(), "valid: 2 Repos, 0 RepoImports, 0 Runs");
}

#[test]
fn check_accepts_1000_repos_and_5000_imports_in_one_file() {
    let mut manifests = String::new();
    for index in 0..1000 {
        let name = format!("r{index}");
        for offset in 1..=5 {
            manifests += &build_import_manifest(&name, &format!("r{}", (index + offset) % 1000));
        }
        manifests += &build_repo_manifest(&name);
    }

    assert_eq!(run_check(manifests).expect_success(), "valid: 1000 Repos, 5000 RepoImports, 0 Runs");
}

#[test]
fn sample_manifests_are_valid() {
    let cli = CliEnvironment::new();
    let mut command = cli.build_command("check -f config/samples");
    command.current_dir(env!("CARGO_MANIFEST_DIR"));

    assert_contains(&CommandOutput::capture(&mut command).expect_success(), &["valid: "]);
}
