//! Receives an asset's stream. The content is written to a temporary file in a git-ignored directory, and moved to its
//! destination after its SHA-256 is verified.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
};

use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
use rustix::{
    fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags},
    io::Errno,
};

use super::{
    directory::{
        IfMissing, NOFOLLOW_FLAGS, describe_file_type, get_file_type, list_entries, open_directory, open_subdirectory,
        remove_tree,
    },
    header::{CopyResult, GIT_IGNORED_DIR, Header, add_path_context},
};
use crate::util::{hash::encode_hex, text::escape_path};

const TEMP_FILE_PREFIX: &str = ".incoming-";
const MAX_HEADER_BYTES: u64 = 64 << 10;
const BUFFER_BYTES: usize = 1 << 20;

/// Reads one asset from `stream`, and writes it below `work_dir`.
pub fn receive_asset(work_dir: &Path, stream: impl Read) -> io::Result<CopyResult> {
    let mut stream = BufReader::with_capacity(BUFFER_BYTES, stream);
    let header = read_header(&mut stream)?;
    let path = header.destination.path();
    let (parent_path, file_name) = path.parent().zip(path.file_name()).expect("a destination ends in a file name");
    let work_dir = open_directory(fs::CWD, work_dir.as_os_str()).map_err(add_path_context(work_dir))?;

    // This check only fails early, before a large transfer. `TempFile::link_to` makes the atomic check.
    match open_subdirectory(&work_dir, parent_path, IfMissing::Fail) {
        Ok(parent) if !header.replace && get_file_type(&parent, file_name).is_some() => {
            return Err(build_already_exists_error(&parent, file_name, path));
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        Ok(_) | Err(_) => {}
    }

    let temp_dir = open_subdirectory(&work_dir, GIT_IGNORED_DIR.as_ref(), IfMissing::Create)?;
    let mode = Mode::from_raw_mode(if header.executable { 0o777 } else { 0o666 });
    let mut temp_file = TempFile::create(temp_dir, mode).map_err(add_path_context(GIT_IGNORED_DIR))?;
    let sha256 = copy_and_verify(&mut stream, &mut temp_file.file, header.bytes).map_err(add_path_context(path))?;

    let parent = open_subdirectory(&work_dir, parent_path, IfMissing::Create)?;
    let result =
        if header.replace { temp_file.rename_to(&parent, file_name) } else { temp_file.link_to(&parent, file_name) };
    match result {
        Ok(()) => Ok(CopyResult { path: escape_path(path), bytes: header.bytes, sha256 }),
        Err(Errno::EXIST) => Err(build_already_exists_error(&parent, file_name, path)),
        Err(error) => Err(add_path_context(path)(error)),
    }
}

fn read_header(stream: impl BufRead) -> io::Result<Header> {
    let mut line = Vec::new();
    stream.take(MAX_HEADER_BYTES).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

/// Copies `size_bytes` from `stream` to `output`, and verifies the SHA-256 that follows. Returns the SHA-256 in hex.
fn copy_and_verify(stream: &mut impl BufRead, output: &mut impl Write, size_bytes: u64) -> io::Result<String> {
    let mut hasher = Context::new(&SHA256);
    let mut content = stream.take(size_bytes);
    while let chunk @ [_, ..] = content.fill_buf()? {
        hasher.update(chunk);
        output.write_all(chunk)?;
        let length = chunk.len();
        content.consume(length);
    }

    let mut expected_digest = Vec::new();
    stream.take(SHA256_OUTPUT_LEN as u64).read_to_end(&mut expected_digest)?;
    if expected_digest.len() < SHA256_OUTPUT_LEN {
        return Err(io::Error::other("the copy was interrupted; nothing was added"));
    }
    if expected_digest != hasher.finish().as_ref() {
        return Err(io::Error::other("the received bytes do not match their SHA-256; nothing was added"));
    }
    Ok(encode_hex(&expected_digest))
}

fn build_already_exists_error(parent: &OwnedFd, file_name: &OsStr, path: &Path) -> io::Error {
    let file_type = get_file_type(parent, file_name);
    let directory_hint = if file_type == Some(FileType::Directory) { "end it with / to copy into it, " } else { "" };

    let path = escape_path(path);
    let description = describe_file_type(file_type);
    io::Error::other(format!(
        "{path} is already {description}; {directory_hint}choose another destination, or pass --replace"
    ))
}

/// A temporary file that is removed when dropped. Its `flock` shows other receivers that it is still in use.
struct TempFile {
    directory: OwnedFd,
    name: String,
    file: File,
}

impl TempFile {
    fn create(directory: OwnedFd, mode: Mode) -> Result<Self, Errno> {
        // Without the directory's lock, another receiver could remove the new file before it is locked.
        fs::flock(&directory, FlockOperation::LockExclusive)?;
        remove_stale_temp_files(&directory)?;

        let name = format!("{TEMP_FILE_PREFIX}{:016x}", rand::random::<u64>());
        let file =
            fs::openat(&directory, &name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | NOFOLLOW_FLAGS, mode)?;
        fs::flock(&file, FlockOperation::LockExclusive)?;

        fs::flock(&directory, FlockOperation::Unlock)?;
        Ok(Self { directory, name, file: file.into() })
    }

    /// Links the file as `name` in `parent`, and fails if `name` exists. Unlike `RENAME_NOREPLACE`, this works on NFS.
    fn link_to(&self, parent: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
        fs::linkat(&self.directory, &self.name, parent, name, AtFlags::empty())
    }

    /// Moves the file to `name` in `parent`, and replaces any existing file or directory.
    fn rename_to(&self, parent: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
        if get_file_type(parent, name) == Some(FileType::Directory) {
            remove_tree(parent, name)?;
        }
        fs::renameat(&self.directory, &self.name, parent, name)
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        let _ = fs::unlinkat(&self.directory, &self.name, AtFlags::empty());
    }
}

/// Removes the temporary files of receivers that were killed.
fn remove_stale_temp_files(directory: &OwnedFd) -> Result<(), Errno> {
    for name in list_entries(directory)? {
        if name.as_bytes().starts_with(TEMP_FILE_PREFIX.as_bytes()) && is_unlocked(directory, &name) {
            let _ = fs::unlinkat(directory, &name, AtFlags::empty());
        }
    }
    Ok(())
}

fn is_unlocked(directory: &OwnedFd, name: &OsStr) -> bool {
    let result = fs::openat(directory, name, OFlags::WRONLY | OFlags::NONBLOCK | NOFOLLOW_FLAGS, Mode::empty());
    result.is_ok_and(|file| fs::flock(file, FlockOperation::NonBlockingLockExclusive).is_ok())
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::digest::digest;

    use super::*;

    /// Calls [`copy_and_verify`] on the 3-byte `content`, followed by `trailer`.
    fn verify_stream(content: &[u8; 3], trailer: &[u8]) -> io::Result<String> {
        let stream = [content, trailer].concat();
        copy_and_verify(&mut &stream[..], &mut io::sink(), 3)
    }

    #[test]
    fn content_with_matching_digest_is_accepted() {
        let sha256 = verify_stream(b"abc", digest(&SHA256, b"abc").as_ref()).unwrap();
        assert_eq!(sha256, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    }

    #[test]
    fn content_with_other_digest_is_rejected() {
        assert!(verify_stream(b"xyz", digest(&SHA256, b"abc").as_ref()).is_err());
    }

    #[test]
    fn content_without_digest_is_rejected() {
        assert!(verify_stream(b"abc", &[]).is_err());
    }
}
