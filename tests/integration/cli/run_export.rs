//! `run --export`: how the flags and `--template` become a Run manifest.

use serde_json::{Value, json};

use super::fixture::{CliEnvironment, run_vitrine};
use crate::support::assert_contains;

#[track_caller]
fn export_run(cli: &CliEnvironment, flags: &str) -> Value {
    cli.run_vitrine(&format!("run app --export -o json {flags}")).expect_json()
}

#[test]
fn run_flags_set_spec_fields() {
    let flags = "--image i --name n --ref fix --start-timeout 90 --deadline 1h30m --ttl 0s \
        --size-limit 2Gi --claim --storage-class fast";

    let mut run = export_run(&CliEnvironment::new(), flags);

    run["spec"].as_object_mut().unwrap().remove("template");
    let expected_spec = json!({
        "repoRef": {"name": "app"},
        "work": {"ref": "fix"},
        "startTimeoutSeconds": 90,
        "activeDeadlineSeconds": 5400,
        "ttlSecondsAfterFinished": 0,
        "volume": {"sizeLimit": "2Gi", "claim": {"storageClassName": "fast"}},
    });
    assert_eq!(run["metadata"], json!({"name": "n"}));
    assert_eq!(run["spec"], expected_spec);
}

#[test]
fn size_flag_with_invalid_unit_is_rejected_with_suggestion() {
    for flag in ["--image i --size-limit 2GB", "--image i --memory 2gi", "--host -f m.yaml --max-snapshot-bytes 2g"] {
        let output = run_vitrine(&format!("run app {flag} -- true")).expect_exit_code(2);

        assert_contains(&output, &["did you mean 2Gi?"]);
    }
}

#[test]
fn template_with_invalid_quantity_is_rejected() {
    let cli = CliEnvironment::new();
    cli.write_file("t.yaml", "containers: [{name: a, image: i, resources: {limits: {memory: 4gi}}}]");

    let output = cli.run_vitrine("run app --template t.yaml --export").expect_exit_code(1);

    assert_contains(&output, &["spec.template.spec.containers.0.resources.limits.memory", "did you mean 4Gi?"]);
}

#[test]
fn template_integer_with_leading_zero_is_octal() {
    let cli = CliEnvironment::new();
    cli.write_file("t.yaml", "containers: [{name: a, image: i}]\nvolumes: [{name: k, secret: {defaultMode: 0400}}]");

    let run = export_run(&cli, "--template t.yaml");

    assert_eq!(run["spec"]["template"]["spec"]["volumes"][0]["secret"]["defaultMode"], 0o400);
}

#[test]
fn exported_yaml_keeps_strings_that_resemble_other_types() {
    let cli = CliEnvironment::new();
    let arguments = ["0400", "08", "0x1F", "0X1f", "0b1", "1_000", "1_", "+_1", "1e3", "1_0.5", "y", "Off", "~", "<<"];
    let yaml = cli.run_vitrine(&format!("run app --image i --export -- {}", arguments.join(" "))).expect_success();
    cli.write_file("run.yaml", yaml);

    let run = export_run(&cli, "--template run.yaml");

    assert_eq!(run["spec"]["template"]["spec"]["containers"][0]["command"], json!(arguments));
}

#[test]
fn run_template_used_as_template_provides_run_spec() {
    let cli = CliEnvironment::new();
    let run_spec = json!({"ttlSecondsAfterFinished": 9, "template": {"spec": {"containers": [{"image": "i"}]}}});
    let spec = json!({"whenChanged": {"name": "lib"}, "run": run_spec});
    cli.write_file("t.json", json!({"kind": "RunTemplate", "metadata": {"name": "tests"}, "spec": spec}).to_string());

    let run = export_run(&cli, "--template t.json");

    let mut expected_spec = run_spec;
    expected_spec["repoRef"] = json!({"name": "app"});
    assert_eq!(run["spec"], expected_spec);
}

#[test]
fn run_template_used_as_template_with_unknown_field_is_rejected() {
    let cli = CliEnvironment::new();
    cli.write_file("t.yaml", "kind: RunTemplate\nmetadata: {name: tests}\nspec: {run: {templat: {}}}");

    let output = cli.run_vitrine("run app --template t.yaml --export").expect_exit_code(1);

    assert_contains(&output, &["t.yaml", "spec.run.templat is not a known field"]);
}

#[test]
fn template_is_read_from_any_kind_and_flags_override_first_container() {
    let cli = CliEnvironment::new();
    let pod_spec = json!({"containers": [
        {"name": "a", "image": "old", "args": ["x"], "env": [{"name": "A", "value": "0"}]},
        {"name": "b"},
    ]});
    let expected_containers = json!([
        {
            "name": "a",
            "image": "new",
            "command": ["make"],
            "env": [{"name": "A", "value": "1=2"}],
            "envFrom": [{"secretRef": {"name": "keys"}}],
        },
        {"name": "b"},
    ]);

    for template_file in [
        pod_spec.clone(),
        json!({"spec": pod_spec}),
        json!({"kind": "Pod", "metadata": {"name": "p"}, "spec": pod_spec}),
        json!({"kind": "Job", "spec": {"template": {"spec": pod_spec}}}),
    ] {
        cli.write_file("t.json", template_file.to_string());

        let run = export_run(&cli, "--template t.json --image new -e A=1=2 --env-from keys -- make");

        assert_eq!(run["spec"]["template"], json!({"spec": {"containers": expected_containers}}));
    }
}

#[test]
fn template_file_without_pod_template_is_rejected() {
    let cli = CliEnvironment::new();
    cli.write_file("t.json", r#"{"spec": 7}"#);

    let output = cli.run_vitrine("run app --template t.json --export").expect_exit_code(1);

    assert_contains(&output, &["t.json holds no pod template"]);
}

#[test]
fn user_flag_sets_or_omits_run_as_user() {
    for (user_flag, expected_uid, expected_non_root) in
        [("", Some(1000), true), ("--user 0", Some(0), false), ("--user image", None, true)]
    {
        let run = export_run(&CliEnvironment::new(), &format!("--image i {user_flag}"));

        let security_context = &run["spec"]["template"]["spec"]["containers"][0]["securityContext"];
        assert_eq!(security_context["runAsUser"], json!(expected_uid), "{user_flag}");
        assert_eq!(security_context["runAsNonRoot"], expected_non_root, "{user_flag}");
    }
}

#[test]
fn run_used_as_template_keeps_spec_except_flag_overrides() {
    let cli = CliEnvironment::new();
    let original_spec = json!({
        "repoRef": {"name": "other"},
        "template": {"spec": {"containers": [{"name": "a", "image": "i"}]}},
        "activeDeadlineSeconds": 60,
        "startTimeoutSeconds": 5,
        "ttlSecondsAfterFinished": 1,
        "expectImports": ["lib"],
        "work": {"ref": "fix", "keep": false},
        "volume": {"claim": {"storageClassName": "fast"}},
        "suspend": true,
    });
    let original = json!({
        "apiVersion": "vitrine.dev/v1alpha1",
        "kind": "Run",
        "metadata": {"name": "old", "uid": "1", "labels": {"queue": "a"}},
        "spec": original_spec,
    });
    cli.write_file("run.json", original.to_string());

    let flags = "--template run.json --name new --ttl 9 --claim --expect-import proto --cpu 500m --memory 1Gi";
    let run = export_run(&cli, flags);

    let quantities = json!({"cpu": "500m", "memory": "1Gi"});
    let mut expected_spec = original_spec;
    expected_spec.as_object_mut().unwrap().remove("suspend");
    expected_spec["repoRef"]["name"] = json!("app");
    expected_spec["ttlSecondsAfterFinished"] = json!(9);
    expected_spec["expectImports"] = json!(["lib", "proto"]);
    expected_spec["template"]["spec"]["containers"][0]["resources"] =
        json!({"requests": quantities, "limits": quantities});
    assert_eq!(run["spec"], expected_spec);
    assert_eq!(run["metadata"], json!({"name": "new", "labels": {"queue": "a"}}));
}

#[test]
fn run_used_as_template_with_unknown_field_is_rejected() {
    let cli = CliEnvironment::new();
    let template = json!({"spec": {"containers": [{"name": "a", "image": "i"}]}});
    let spec = json!({"repoRef": {"name": "app"}, "template": template, "volumes": {}});
    cli.write_file("run.json", json!({"kind": "Run", "spec": spec}).to_string());

    let output = cli.run_vitrine("run app --template run.json --export").expect_exit_code(1);

    assert_contains(&output, &["spec.volumes is not a known field"]);
}
