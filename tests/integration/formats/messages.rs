//! The messages that each format version sends, and the files that it writes in a run directory.

use std::{fs, os::unix::fs::MetadataExt};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tempfile::TempDir;
use vitrine::{
    api::UnpushedWork,
    error::Failure,
    git::Tip,
    protocol::{
        self, Checks, CommentResponse, ForgeRequest, HistoryResponse, Issue, LfsRequest, OperatorRequest,
        PullRequestDetails, TreeDescriptor, UploadRefusal, UpsertPullRequestResponse, VolumeManifest, sidecar,
    },
    run_dir::{MergeOutcome, MountInfo, RefreshReport, RefreshResponse, RunState},
    snapshot::{WriteMode, unpack},
    workload::asset::{CopyResult, Header},
};

use crate::support::{assert_only_adds_fields, get_fixture_path};

/// Deserializes each line of `messages/NAME.jsonl` in each of `versions` as a `T`, and serializes it again.
#[track_caller]
fn assert_round_trips<T: Serialize + DeserializeOwned>(name: &str, versions: &[&str]) {
    for version in versions {
        let lines = fs::read_to_string(get_fixture_path(version).join(format!("messages/{name}.jsonl"))).unwrap();
        assert_ne!(lines, "");
        for line in lines.lines() {
            let message: T = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
            assert_only_adds_fields(&serde_json::from_str::<Value>(line).unwrap(), &json!(message));
        }
    }
}

#[test]
fn operator_requests_round_trip() {
    assert_round_trips::<protocol::RequestEnvelope<OperatorRequest>>("operator-request", &["v1", "v2", "current"]);
}

#[test]
fn operator_responses_round_trip() {
    assert_round_trips::<Result<(), Failure>>("result", &["v1", "v2"]);
    assert_round_trips::<RunState>("run-state", &["v1", "v2"]);
    assert_round_trips::<RefreshResponse>("refresh-response", &["v1", "v2"]);
    assert_round_trips::<Tip>("branch-tip", &["v1", "v2"]);
    assert_round_trips::<VolumeManifest>("volume-manifest", &["v2"]);
    assert_round_trips::<HistoryResponse>("history-response", &["v2"]);
    assert_round_trips::<UploadRefusal>("upload-refusal", &["current"]);
}

#[test]
fn sidecar_messages_round_trip() {
    // The workload runs its sidecar's binary, so a request from version 1 never reaches a later sidecar.
    assert_round_trips::<sidecar::SidecarRequest>("sidecar-request", &["v2"]);
    assert_round_trips::<MergeOutcome>("merge-outcome", &["v1", "v2"]);
    assert_round_trips::<RefreshReport>("digest", &["v2"]);
    assert_round_trips::<LfsRequest>("lfs-request", &["v2"]);
}

#[test]
fn forge_messages_round_trip() {
    assert_round_trips::<ForgeRequest>("forge-request", &["v2"]);
    assert_round_trips::<Issue>("issue", &["v2"]);
    assert_round_trips::<PullRequestDetails>("pull-request", &["v2"]);
    assert_round_trips::<Checks>("checks", &["v2"]);
    assert_round_trips::<UpsertPullRequestResponse>("upsert-pull-request-response", &["v2"]);
    assert_round_trips::<CommentResponse>("comment-response", &["v2"]);
}

#[test]
fn asset_messages_round_trip() {
    assert_round_trips::<Header>("asset-header", &["v1", "v2"]);
    assert_round_trips::<CopyResult>("asset-result", &["v1", "v2"]);
}

#[test]
fn termination_message_round_trips() {
    assert_round_trips::<UnpushedWork>("termination-message", &["v2"]);
}

#[test]
fn mount_info_round_trips() {
    assert_round_trips::<MountInfo>("mount-info", &["v2"]);
}

/// A tree's JSON is the input of its token's HMAC, so a node's stored tokens depend on every byte.
#[test]
fn tree_serializes_to_identical_bytes() {
    let lines = fs::read_to_string(get_fixture_path("v2/messages/tree.jsonl")).unwrap();
    let trees = lines.lines().map(|line| serde_json::from_str::<TreeDescriptor>(line).unwrap());
    assert_eq!(trees.map(|tree| format!("{}\n", json!(tree))).collect::<String>(), lines);
}

#[test]
fn snapshot_stream_of_version_2_unpacks() {
    let directory = TempDir::new().unwrap();
    let mut stream = fs::File::open(get_fixture_path("v2/snapshot.stream")).unwrap();
    let unpacked = unpack(&mut stream, directory.path(), WriteMode::OwnerWritable).unwrap();

    let read_file = |name| fs::read(directory.path().join(name)).unwrap();
    assert_eq!(read_file("directory/file"), b"file\n");
    assert_eq!(read_file("link"), b"file\n");
    assert_eq!(read_file("large"), vec![b'x'; 600_000]);
    assert!(directory.path().join("link").is_symlink());
    let mode = fs::metadata(directory.path().join("script")).unwrap().mode();
    assert_ne!(mode & 0o100, 0);
    assert_eq!(Vec::from_iter(unpacked.omitted_paths.submodules), ["submodule"]);
}
