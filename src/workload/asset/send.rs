//! Builds an asset's stream from a local file. Inspecting the file and opening it are separate steps, so that the user
//! can approve the copy in between.

use std::{
    fs::{File, Metadata},
    io::{self, Cursor, Read, Take},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use aws_lc_rs::digest::{Context, SHA256};
use rustix::fs::{Mode, OFlags};

use super::header::{Destination, Header, add_path_context};
use crate::util::text::escape_path;

const OWNER_EXECUTE_BIT: u32 = 0o100;

pub struct AssetSource {
    /// The absolute path of the file to send, with symlinks resolved.
    pub path: PathBuf,
    /// The file's metadata at the time of [`Self::from_path`].
    metadata: Metadata,
}

impl AssetSource {
    /// Reads the metadata of `path` without opening the file.
    pub fn from_path(path: &Path) -> io::Result<Self> {
        let resolved_path = path.canonicalize().map_err(add_path_context(path))?;
        let metadata = resolved_path.metadata().map_err(add_path_context(path))?;

        if !metadata.is_file() {
            let path = escape_path(path);
            return Err(io::Error::other(format!("{path} is not a regular file; an asset must be a single file")));
        }
        Ok(Self { path: resolved_path, metadata })
    }

    pub fn get_size_bytes(&self) -> u64 {
        self.metadata.len()
    }

    /// Opens the stream for [`super::receive_asset`]. If the file has changed since [`Self::from_path`], the stream fails
    /// before it yields the SHA-256, so the receiver discards the content.
    pub fn open(self, destination: Destination, replace: bool) -> io::Result<impl Read + Send> {
        // Without `O_NONBLOCK`, the open would block if the file has been replaced with a FIFO.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file =
            File::from(rustix::fs::open(&self.path, flags, Mode::empty()).map_err(add_path_context(&self.path))?);
        self.verify_unchanged(&file)?;

        let size_bytes = self.get_size_bytes();
        let executable = self.metadata.mode() & OWNER_EXECUTE_BIT != 0;
        let header_line =
            serde_json::to_string(&Header { destination, replace, bytes: size_bytes, executable })? + "\n";

        let content = file.take(size_bytes);
        let body = BodyReader { source: self, content, hasher: Context::new(&SHA256), digest: None };
        Ok(Cursor::new(header_line).chain(body))
    }

    /// Fails if the device, inode, size or mtime of `file` differs from the recorded metadata.
    fn verify_unchanged(&self, file: &File) -> io::Result<()> {
        let expected = &self.metadata;
        let actual = file.metadata()?;

        let is_unchanged = actual.dev() == expected.dev()
            && actual.ino() == expected.ino()
            && actual.len() == expected.len()
            && actual.mtime() == expected.mtime()
            && actual.mtime_nsec() == expected.mtime_nsec();
        if is_unchanged { Ok(()) } else { Err(self.build_modified_error()) }
    }

    fn build_modified_error(&self) -> io::Error {
        let path = escape_path(&self.path);
        io::Error::other(format!("{path} changed after it was shown; nothing was added, so try again"))
    }
}

/// Yields the file's content, and then its SHA-256.
struct BodyReader {
    source: AssetSource,
    content: Take<File>,
    hasher: Context,
    /// `Some` after all of the content has been read and verified.
    digest: Option<Cursor<Vec<u8>>>,
}

impl BodyReader {
    /// Fails if the file changed while it was read, or if its length differs from the size in the header.
    fn verify_complete(&mut self) -> io::Result<()> {
        self.source.verify_unchanged(self.content.get_ref())?;

        let is_shorter = self.content.limit() > 0;
        if is_shorter || self.content.get_mut().read(&mut [0])? > 0 {
            return Err(self.source.build_modified_error());
        }
        Ok(())
    }
}

impl Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(digest) = &mut self.digest {
            return digest.read(buffer);
        }

        let length = self.content.read(buffer).map_err(add_path_context(&self.source.path))?;
        if length > 0 || buffer.is_empty() {
            self.hasher.update(&buffer[..length]);
            return Ok(length);
        }

        self.verify_complete()?;
        let digest = self.hasher.clone().finish().as_ref().to_vec();
        self.digest.insert(Cursor::new(digest)).read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use aws_lc_rs::digest::digest;

    use super::*;

    /// Writes `abc` to `path`, and opens its stream.
    fn open_stream(path: &Path) -> impl Read {
        fs::write(path, "abc").unwrap();
        let destination = Destination::resolve(None, "file".as_ref()).unwrap();
        AssetSource::from_path(path).unwrap().open(destination, false).unwrap()
    }

    #[test]
    fn directory_is_rejected_as_source() {
        let dir = tempfile::tempdir().unwrap();
        assert!(AssetSource::from_path(dir.path()).is_err());
    }

    #[test]
    fn stream_ends_with_content_and_digest() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut bytes = Vec::new();
        open_stream(file.path()).read_to_end(&mut bytes).unwrap();

        assert!(bytes.ends_with(&[b"\nabc", digest(&SHA256, b"abc").as_ref()].concat()));
    }

    #[test]
    fn stream_fails_if_file_grows_after_open() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut stream = open_stream(file.path());
        fs::write(file.path(), "abcdef").unwrap();

        assert!(stream.read_to_end(&mut Vec::new()).is_err());
    }
}
