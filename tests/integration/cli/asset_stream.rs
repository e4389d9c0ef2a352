//! The receiving side of `vitrine asset add`, called directly with streams that are truncated, corrupt or delayed.

use std::{
    fs,
    io::{self, Read, Write},
    path::Path,
    thread,
};

use tempfile::TempDir;
use vitrine::workload::asset::{AssetSource, Destination, receive_asset};

use super::fixture::{CliEnvironment, list_files};
use crate::support::{assert_contains, generate_random_bytes, wait_until};

fn open_asset_stream(source: &Path, destination: &str) -> impl Read + use<> {
    let destination = Destination::resolve(Some(destination.as_ref()), "unused".as_ref()).unwrap();
    AssetSource::from_path(source).unwrap().open(destination, false).unwrap()
}

/// Returns the whole stream that copies `content` to `destination`.
fn encode_asset_stream(content: &[u8], destination: &str) -> Vec<u8> {
    let cli = CliEnvironment::new();
    let mut stream = Vec::new();
    open_asset_stream(&cli.write_file("source", content), destination).read_to_end(&mut stream).unwrap();
    stream
}

#[test]
fn truncated_or_corrupt_stream_adds_no_file() {
    let work_dir = TempDir::new().unwrap();
    let stream = encode_asset_stream(&generate_random_bytes(1, 100), "a/b");

    let mut invalid_streams: Vec<_> = (0..stream.len()).map(|length| stream[..length].to_vec()).collect();
    // The stream ends with the content's 32-byte SHA-256. Corrupt the checksum, and then the content.
    for offset_from_end in [1, 40] {
        let mut corrupted = stream.clone();
        corrupted[stream.len() - offset_from_end] ^= 1;
        invalid_streams.push(corrupted);
    }

    for invalid_stream in invalid_streams {
        assert!(receive_asset(work_dir.path(), &invalid_stream[..]).is_err());
        assert_eq!(list_files(work_dir.path()), [""; 0]);
        assert!(!work_dir.path().join("a").exists());
    }
    assert_eq!(receive_asset(work_dir.path(), &stream[..]).unwrap().bytes, 100);
}

#[test]
fn source_modified_during_copy_adds_no_file() {
    let cli = CliEnvironment::new();
    let work_dir = TempDir::new().unwrap();

    for new_content in ["short", "longer than the original"] {
        let stream = open_asset_stream(&cli.write_file("source", "as approved"), "a");
        cli.write_file("source", new_content);

        let error = receive_asset(work_dir.path(), stream).unwrap_err();

        assert_contains(&error.to_string(), &["changed after it was shown"]);
        assert_eq!(list_files(work_dir.path()), [""; 0]);
    }
}

#[test]
fn destination_created_during_copy_is_not_overwritten() {
    let work_dir = TempDir::new().unwrap();
    let destination = work_dir.path().join("a");
    let stream = encode_asset_stream(b"copied", "a");
    let (stream_start, last_byte) = stream.split_at(stream.len() - 1);
    let (reader, mut writer) = io::pipe().unwrap();

    let result = thread::scope(|scope| {
        let receiver = scope.spawn(|| receive_asset(work_dir.path(), reader));
        writer.write_all(stream_start).unwrap();
        wait_until("the temporary file", || list_files(work_dir.path()).len() == 1);

        fs::write(&destination, "created by the workload").unwrap();
        writer.write_all(last_byte).unwrap();
        receiver.join().unwrap()
    });

    assert_contains(&result.unwrap_err().to_string(), &["a is already a file"]);
    assert_eq!(list_files(work_dir.path()), ["a"]);
    assert_eq!(fs::read_to_string(destination).unwrap(), "created by the workload");
}
