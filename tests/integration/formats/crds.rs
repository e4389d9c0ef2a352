//! The CRD schemas, and the resources that each format version has stored.

use std::fs;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use vitrine::api::{GitHost, Repo, RepoImport, Run, RunTemplate, build_crds};

use super::snapshot_file::assert_matches_snapshot;
use crate::support::{assert_only_adds_fields, get_fixture_path};

/// Appends one line for each scalar in `value`, except descriptions and validation messages.
fn list_scalars(path: &str, value: &Value, lines: &mut Vec<String>) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (key, value) in fields {
                let is_prose = matches!(key.as_str(), "description" | "message") && value.is_string();
                if !is_prose {
                    list_scalars(&format!("{path}.{key}"), value, lines);
                }
            }
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            for (index, item) in items.iter().enumerate() {
                list_scalars(&format!("{path}[{index}]"), item, lines);
            }
        }
        scalar => lines.push(format!("{path} = {scalar}")),
    }
}

#[test]
fn schemas_match_snapshot() {
    let mut lines = Vec::new();
    for crd in build_crds() {
        list_scalars(&crd.spec.names.kind, &json!(crd.spec), &mut lines);
    }
    lines.sort();
    let snapshot = lines.join("\n").replace(".versions[0]", "").replace(".schema.openAPIV3Schema", "");
    assert_matches_snapshot("crd-schemas.txt", &snapshot.replace(".properties.", "/"));
}

fn round_trip<K: Serialize + DeserializeOwned>(object: &Value) -> Value {
    json!(serde_json::from_value::<K>(object.clone()).unwrap())
}

#[test]
fn stored_resources_round_trip() {
    for (version, expected_count) in [("v1", 5), ("v2", 7)] {
        let entries = fs::read_dir(get_fixture_path(version).join("resources")).unwrap();
        let paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        assert_eq!(paths.len(), expected_count);
        for path in paths {
            let stored: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            let written = match stored["kind"].as_str().unwrap() {
                "Repo" => round_trip::<Repo>(&stored),
                "RepoImport" => round_trip::<RepoImport>(&stored),
                "Run" => round_trip::<Run>(&stored),
                "RunTemplate" => round_trip::<RunTemplate>(&stored),
                "GitHost" => round_trip::<GitHost>(&stored),
                kind => panic!("{}: unknown kind {kind}", path.display()),
            };
            assert_only_adds_fields(&stored, &written);
        }
    }
}
