//! The messages of an asset transfer: the sender's header, with a validated destination, and the receiver's result.

use std::{
    ffi::{OsStr, OsString},
    io,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::util::text::escape_path;

/// A directory in `work/` that the clone's `info/exclude` hides from git.
pub const GIT_IGNORED_DIR: &str = ".vitrine";

/// A non-empty path relative to `work/` that has no `..` or `.git` component. The receiver checks for symlinks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "OsString", into = "OsString")]
pub struct Destination(PathBuf);

impl Destination {
    /// Returns the destination for the source `file_name`. As with `cp`, a `requested_path` that ends in a slash is the
    /// directory to copy into. The default directory is `.vitrine/assets`.
    pub fn resolve(requested_path: Option<&Path>, file_name: &OsStr) -> io::Result<Self> {
        let path = match requested_path {
            None => Path::new(GIT_IGNORED_DIR).join("assets").join(file_name),
            Some(directory) if has_directory_syntax(directory) => directory.join(file_name),
            Some(path) => path.into(),
        };
        path.into_os_string().try_into()
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

fn has_directory_syntax(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes == b"." || bytes.ends_with(b"/") || bytes.ends_with(b"/.")
}

impl TryFrom<OsString> for Destination {
    type Error = io::Error;

    fn try_from(requested_path: OsString) -> io::Result<Self> {
        match normalize_destination(Path::new(&requested_path)) {
            Ok(path) => Ok(Self(path)),
            Err(cause) => {
                Err(io::Error::other(format!("the destination \"{}\" {cause}", escape_path(&requested_path))))
            }
        }
    }
}

/// Removes the `.` components of `requested_path`. An error is the end of a sentence about the path.
fn normalize_destination(requested_path: &Path) -> Result<PathBuf, &'static str> {
    let mut path = PathBuf::new();
    for component in requested_path.components() {
        match component {
            Component::CurDir => {}
            Component::Normal(name) if name.eq_ignore_ascii_case(".git") => {
                return Err("is inside a git directory; choose another path");
            }
            Component::Normal(name) => path.push(name),
            _ => return Err("could lead outside work/; pass a path relative to work/, without '..'"),
        }
    }

    if path.is_empty() {
        return Err("names no file");
    }
    Ok(path)
}

impl From<Destination> for OsString {
    fn from(destination: Destination) -> Self {
        destination.0.into()
    }
}

/// The first line of an asset's stream.
#[derive(Serialize, Deserialize)]
pub struct Header {
    pub destination: Destination,
    /// If true, an existing file or directory at `destination` is replaced.
    pub replace: bool,
    /// The size of the content.
    pub bytes: u64,
    pub executable: bool,
}

/// Describes the file that the receiver wrote.
#[derive(Debug, Serialize, Deserialize)]
pub struct CopyResult {
    /// The path relative to `work/`, escaped with [`escape_path`].
    pub path: String,
    pub bytes: u64,
    pub sha256: String,
}

/// Returns a function for `map_err` that prefixes the error's message with `path`.
pub fn add_path_context<E: Into<io::Error>>(path: impl AsRef<OsStr>) -> impl FnOnce(E) -> io::Error {
    move |error| io::Error::other(format!("{}: {}", escape_path(path), error.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Resolves the destination of a source file named `logo.png`.
    fn resolve_destination(requested_path: Option<&str>) -> io::Result<PathBuf> {
        Destination::resolve(requested_path.map(Path::new), "logo.png".as_ref()).map(|destination| destination.0)
    }

    #[test]
    fn default_destination_is_in_git_ignored_directory() {
        assert_eq!(resolve_destination(None).unwrap(), Path::new(".vitrine/assets/logo.png"));
    }

    #[test]
    fn trailing_slash_appends_file_name() {
        assert_eq!(resolve_destination(Some("./images/")).unwrap(), Path::new("images/logo.png"));
    }

    #[test]
    fn destination_outside_work_dir_is_rejected() {
        for path in ["../logo.png", "images/../../logo.png", "/logo.png"] {
            assert!(resolve_destination(Some(path)).is_err(), "{path}");
        }
    }

    #[test]
    fn git_directory_is_rejected_in_any_case() {
        assert!(resolve_destination(Some("lib/.GIT/config")).is_err());
    }

    #[test]
    fn empty_destination_is_rejected() {
        assert!(resolve_destination(Some("")).is_err());
    }
}
