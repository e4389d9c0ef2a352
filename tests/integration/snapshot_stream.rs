//! Unpacking snapshot streams that are truncated, corrupt or malicious.

use std::{fs, os::unix::fs::symlink};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use vitrine::{
    error::{Failure, Reason},
    snapshot::{UnpackResult, WriteMode, unpack},
};

use crate::{
    harness::{SnapshotFixture, read_file_stamps},
    support::generate_random_bytes,
};

// The postcard variant indexes of `EntryType` and `FrameHeader`.
const DIRECTORY: u8 = 0;
const FILE: u8 = 2;
const SYMLINK: u8 = 4;
const BATCH_FRAME: u8 = 0;
const END_FRAME: u8 = 3;

/// A frame starts with four `u32` values: the header length, the stored and the uncompressed body length, and a CRC-32.
const FRAME_PREFIX_BYTES: usize = 16;

/// A path, an entry type, and the file's content or the symlink's target.
type Entry<'a> = (&'a str, u8, &'a str);

struct Frame<'a> {
    /// The prefix, the header and the body.
    encoded: &'a [u8],
    header: &'a [u8],
    body: &'a [u8],
}

/// Returns an uncompressed frame with a valid checksum.
fn encode_frame(header: &[u8], body: &[u8]) -> Vec<u8> {
    let lengths = [header.len(), body.len(), body.len()].map(|length| (length as u32).to_le_bytes()).concat();
    let checksum = crc32fast::hash(&[&lengths, header, body].concat());
    [&lengths[..], &checksum.to_le_bytes(), header, body].concat()
}

/// Returns a well-formed stream, without validating `entries`.
/// Each path, and the sum of the contents, must be under 128 bytes, so that each varint is one byte.
fn encode_stream(entries: &[Entry]) -> Vec<u8> {
    let entry_count = entries.len() as u8;
    let mut header = vec![BATCH_FRAME, entry_count];
    let mut body = Vec::new();
    for (path, entry_type, content) in entries {
        header.push(path.len() as u8);
        header.extend(path.bytes());
        header.extend([*entry_type, content.len() as u8]);
        body.extend(content.bytes());
    }

    let end_header = [END_FRAME, entry_count, body.len() as u8];
    [encode_frame(&header, &body), encode_frame(&end_header, b"")].concat()
}

fn read_length(frame: &[u8], offset: usize) -> usize {
    u32::from_le_bytes(frame[offset..offset + 4].try_into().unwrap()) as usize
}

fn split_frames(mut stream: &[u8]) -> Vec<Frame<'_>> {
    let mut frames = Vec::new();
    while !stream.is_empty() {
        let header_length = read_length(stream, 0);
        let body_length = read_length(stream, 4);
        let encoded = stream.split_off(..FRAME_PREFIX_BYTES + header_length + body_length).unwrap();

        let (header, body) = encoded[FRAME_PREFIX_BYTES..].split_at(header_length);
        frames.push(Frame { encoded, header, body });
    }
    frames
}

fn unpack_into_new_dir(fixture: &SnapshotFixture, name: &str, mut stream: &[u8]) -> Result<UnpackResult, Failure> {
    unpack(&mut stream, &fixture.create_empty_dir(name), WriteMode::OwnerWritable)
}

/// Returns a stream of 7 frames: a batch, a large file with its 3 chunks, a second batch, and the end frame.
fn build_multi_frame_stream(fixture: &SnapshotFixture) -> Vec<u8> {
    let commit = fixture
        .upstream
        .begin_commit()
        .with_file("a", "a")
        .with_file("large", generate_random_bytes(1, 1_200_000))
        .with_file("z", "z")
        .commit();

    let stream = fixture.build_full_stream(&commit).unwrap();
    assert_eq!(split_frames(&stream).len(), 7);
    stream
}

#[test]
fn unpack_rejects_stream_truncated_or_corrupted_at_any_byte() {
    let fixture = SnapshotFixture::new();
    let commit = fixture
        .upstream
        .begin_commit()
        .with_file("a/b", "text ".repeat(50))
        .with_symlink("c", "a")
        .with_file("d", "")
        .commit();
    let stream = fixture.build_full_stream(&commit).unwrap();

    for offset in 0..stream.len() {
        let truncated = &stream[..offset];
        let mut corrupted = stream.clone();
        corrupted[offset] ^= 0x10;

        for invalid_stream in [truncated, &corrupted] {
            let failure = unpack_into_new_dir(&fixture, "output", invalid_stream).unwrap_err();
            assert_eq!(failure.reason, Reason::TransferFailed, "offset {offset}");
        }
    }
}

#[test]
fn unpack_rejects_missing_frame() {
    let fixture = SnapshotFixture::new();
    let stream = build_multi_frame_stream(&fixture);
    let frames: Vec<_> = split_frames(&stream).iter().map(|frame| frame.encoded).collect();

    for index in 0..frames.len() {
        let mut edited_frames = frames.clone();
        edited_frames.remove(index);
        assert!(unpack_into_new_dir(&fixture, "output", &edited_frames.concat()).is_err(), "frame {index}");
    }
}

#[test]
fn unpack_rejects_duplicate_frame() {
    let fixture = SnapshotFixture::new();
    let stream = build_multi_frame_stream(&fixture);
    let frames: Vec<_> = split_frames(&stream).iter().map(|frame| frame.encoded).collect();

    // The reader stops at the first end frame, so it would not see a duplicate of that frame.
    for index in 0..frames.len() - 1 {
        let mut edited_frames = frames.clone();
        edited_frames.insert(index, frames[index]);
        assert!(unpack_into_new_dir(&fixture, "output", &edited_frames.concat()).is_err(), "frame {index}");
    }
}

/// Shows that `encode_stream` is correct, so that the other tests' streams are rejected only for their entries.
#[test]
fn unpack_accepts_symlink_that_points_outside_destination() {
    let stream = encode_stream(&[("a", DIRECTORY, ""), ("a/b", FILE, "b"), ("l", SYMLINK, "../outside")]);

    unpack_into_new_dir(&SnapshotFixture::new(), "output", &stream).unwrap();
}

#[test]
fn malicious_stream_writes_nothing_outside_destination() {
    let fixture = SnapshotFixture::new();
    let outside = fixture.create_empty_dir("outside");
    fs::write(outside.join("file"), "kept").unwrap();
    let stamps_before = read_file_stamps(&outside);

    let absolute_path = outside.join("new");
    let cases: [&[Entry]; 12] = [
        &[("../outside/new", FILE, "x")],
        &[(absolute_path.to_str().unwrap(), FILE, "x")],
        &[("/new", FILE, "x")],
        &[("..", DIRECTORY, ""), ("../new", FILE, "x")],
        &[("l", SYMLINK, "../outside"), ("l/new", FILE, "x")],
        &[("l", SYMLINK, "../outside"), ("l", DIRECTORY, ""), ("l/new", FILE, "x")],
        &[("l", SYMLINK, "../outside/file"), ("l", FILE, "x")],
        &[("ab", DIRECTORY, ""), ("a", SYMLINK, "../outside"), ("a/new", FILE, "x")],
        &[("existing-link", DIRECTORY, ""), ("existing-link/new", FILE, "x")],
        &[("existing-link/new", FILE, "x")],
        &[(".git", DIRECTORY, "")],
        &[("", FILE, "x")],
    ];

    for entries in cases {
        let destination = fixture.create_empty_dir("output");
        symlink(&outside, destination.join("existing-link")).unwrap();

        let result = unpack(&mut &encode_stream(entries)[..], &destination, WriteMode::ReadOnly);

        assert!(result.is_err(), "{entries:?}");
        assert_eq!(read_file_stamps(&outside), stamps_before, "{entries:?}");
    }
}

/// Overwrites up to two bytes of the frame's header, and encodes the frame again with a valid checksum.
fn mutate_frame_header(frame: &Frame, rng: &mut StdRng) -> Vec<u8> {
    let mut header = frame.header.to_vec();
    for _ in 0..rng.random_range(0..3) {
        let offset = rng.random_range(0..header.len());
        let replacements = [b'/', b'.', b'l', b'm', DIRECTORY, FILE, SYMLINK, 0xff, rng.random()];
        header[offset] = replacements[rng.random_range(0..9)];
    }
    encode_frame(&header, frame.body)
}

#[test]
fn fuzzed_frame_headers_never_panic_or_write_outside_destination() {
    const ITERATION_COUNT: usize = 2000;
    let fixture = SnapshotFixture::new();
    let mut rng = StdRng::seed_from_u64(7);
    let outside = fixture.create_empty_dir("outside");
    let parent = fixture.create_empty_dir("parent");
    let stamps_before = read_file_stamps(&outside);

    // Changing one `m` to `l` makes a path go through the symlink.
    let valid_stream = encode_stream(&[
        ("a", DIRECTORY, ""),
        ("a/l", SYMLINK, "../../../outside"),
        ("a/m", DIRECTORY, ""),
        ("a/m/f", FILE, "f"),
    ]);
    let frames = split_frames(&valid_stream);

    let mut accepted_count = 0;
    for _ in 0..ITERATION_COUNT {
        let stream: Vec<u8> = frames.iter().flat_map(|frame| mutate_frame_header(frame, &mut rng)).collect();
        if unpack_into_new_dir(&fixture, "parent/output", &stream).is_ok() {
            accepted_count += 1;
        }

        assert_eq!(read_file_stamps(&outside), stamps_before);
        assert_eq!(fs::read_dir(&parent).unwrap().count(), 1);
    }

    assert!((1..ITERATION_COUNT).contains(&accepted_count), "{accepted_count} streams were accepted");
}
