//! Parses Git LFS pointer files, and verifies an object's content against its pointer.

use std::io::{self, Write};

use aws_lc_rs::digest;
use gix::bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::util::hash::encode_hex;

/// The first line of a pointer file. Pre-release versions of Git LFS were named hawser.
const VERSION_LINES: [&str; 2] =
    ["version https://git-lfs.github.com/spec/v1", "version https://hawser.github.com/spec/v1"];

/// The id of an LFS object: a SHA-256 digest in lowercase hexadecimal, which is safe to use as a file name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct LfsOid(String);

impl TryFrom<String> for LfsOid {
    type Error = &'static str;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        let is_valid = hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if is_valid { Ok(Self(hex)) } else { Err("an LFS object id must be 64 lowercase hexadecimal digits") }
    }
}

impl LfsOid {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LfsPointer {
    pub oid: LfsOid,
    pub size: u64,
}

impl LfsPointer {
    /// The maximum size of a pointer file.
    pub const MAX_BYTES: u64 = 1023;

    /// Returns true if `content` has the size and the first line of a pointer file. Unlike [`Self::parse`], this also
    /// accepts a pointer that uses Git LFS extensions.
    pub fn is_pointer_file(content: &[u8]) -> bool {
        content.len() as u64 <= Self::MAX_BYTES && VERSION_LINES.iter().any(|line| content.starts_with(line.as_bytes()))
    }

    /// Parses the first [`Self::MAX_BYTES`] of a file's `content`. Returns `None` if the file is not a pointer.
    pub fn parse(content: &[u8]) -> Option<Self> {
        let prefix = &content[..content.len().min(Self::MAX_BYTES as usize)];
        let mut lines = prefix.to_str().ok()?.lines();
        if !VERSION_LINES.contains(&lines.next()?) {
            return None;
        }

        let oid = lines.next()?.strip_prefix("oid sha256:")?.to_owned().try_into().ok()?;
        let size = lines.next()?.strip_prefix("size ")?.parse().ok()?;
        Some(Self { oid, size })
    }
}

/// A writer that hashes and counts the bytes that it forwards to `inner`.
pub struct VerifyingWriter<W> {
    pub inner: W,
    hasher: digest::Context,
    bytes_written: u64,
}

impl<W> VerifyingWriter<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, hasher: digest::Context::new(&digest::SHA256), bytes_written: 0 }
    }

    /// Returns true if the bytes written so far have the size and the SHA-256 digest that `pointer` specifies.
    pub fn matches_pointer(&self, pointer: &LfsPointer) -> bool {
        self.bytes_written == pointer.size && encode_hex(self.hasher.clone().finish().as_ref()) == pointer.oid.as_str()
    }
}

impl<W: Write> Write for VerifyingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..length]);
        self.bytes_written += length as u64;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The SHA-256 digest of `abc`.
    const OID: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    fn parse_pointer(version_line: &str, oid: &str) -> Option<LfsPointer> {
        LfsPointer::parse(format!("{version_line}\noid sha256:{oid}\nsize 3\n").as_bytes())
    }

    #[test]
    fn parse_accepts_each_version_line() {
        for version_line in VERSION_LINES {
            assert_eq!(parse_pointer(version_line, OID), Some(LfsPointer { oid: LfsOid(OID.into()), size: 3 }));
        }
    }

    #[test]
    fn is_pointer_file_accepts_each_version_with_extension_line() {
        for version_line in VERSION_LINES {
            let content = format!("{version_line}\next-0-crypt sha256:{OID}\noid sha256:{OID}\nsize 3\n");
            assert!(LfsPointer::is_pointer_file(content.as_bytes()), "{version_line}");
        }
    }

    #[test]
    fn is_pointer_file_rejects_large_file() {
        let content = format!("{}\n{}", VERSION_LINES[0], "text\n".repeat(300));

        assert!(!LfsPointer::is_pointer_file(content.as_bytes()));
    }

    #[test]
    fn parse_rejects_unknown_version() {
        assert_eq!(parse_pointer("version https://git-lfs.github.com/spec/v2", OID), None);
    }

    #[test]
    fn parse_rejects_oid_that_is_not_lowercase_sha256() {
        for oid in [&OID[1..], &OID.to_uppercase(), &format!("../{}", &OID[3..])] {
            assert_eq!(parse_pointer(VERSION_LINES[0], oid), None, "{oid}");
        }
    }

    #[test]
    fn verifying_writer_matches_only_exact_content() {
        let pointer = LfsPointer { oid: LfsOid(OID.into()), size: 3 };

        for (content, expected) in [("abc", true), ("abd", false), ("ab", false)] {
            let mut writer = VerifyingWriter::new(io::sink());
            writer.write_all(content.as_bytes()).unwrap();
            assert_eq!(writer.matches_pointer(&pointer), expected, "{content}");
        }
    }
}
